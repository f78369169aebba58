"""Refuses rows that would get their worker killed, which no restart could mend."""

import dask.config
from distributed import Client

from gpuhist_dist.dask.cluster.futures import ask_scheduler
from gpuhist_dist.errors import DeviceError

MIN_BYTES = 128 << 20  # less than any worker needs for itself, and not worth asking about


def require_worker_bytes(
    client: Client, shares: dict[str, float], host_bytes: int, gpu_bytes: int
) -> None:
    """Dask loads all of a task's inputs before it runs it, so spilling does not help a shard.

    Each worker is to get its share of rows that take these bytes in all.
    """
    if max(shares.values()) * max(host_bytes, gpu_bytes) < MIN_BYTES:
        return
    terminates = dask.config.get("distributed.worker.memory.terminate")
    for address, worker in ask_scheduler(client, "identity", n_workers=-1)["workers"].items():
        is_killed = terminates and worker["nanny"]
        limits = {
            "its memory_limit is": (host_bytes, is_killed and worker["memory_limit"]),
            "its GPU has": (gpu_bytes, worker.get("gpu", {}).get("memory-total")),
        }
        for name, (total, limit) in limits.items():
            if limit and (needed := int(shares.get(address, 0) * total)) > limit:
                raise DeviceError(
                    f"worker {address} needs at least {needed:,} bytes of memory for its share of "
                    f"the rows, and {name} {limit:,}; use more or larger workers, or fewer rows or "
                    "columns"
                )
