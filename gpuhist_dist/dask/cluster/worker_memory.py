"""Refuses rows that would get their worker killed, which no restart could mend."""

import dask.config
from distributed import Client

from gpuhist_dist.dask.cluster.futures import ask_scheduler
from gpuhist_dist.errors import DeviceError

OWN_BYTES = 128 << 20  # less than any worker needs for itself
MIN_BYTES = 64 << 20  # smaller shares are not worth asking about


def require_worker_bytes(
    client: Client, shares: dict[str, float], host_bytes: int, gpu_bytes: int
) -> None:
    """Dask loads all of a task's inputs before it runs it, so spilling does not help a shard.

    Each worker is to get its share of rows that take these bytes in all.
    """
    if max(shares.values()) * max(host_bytes, gpu_bytes) < MIN_BYTES:
        return
    kill_share = dask.config.get("distributed.worker.memory.terminate") or 0
    for address, worker in ask_scheduler(client, "identity", n_workers=-1)["workers"].items():
        if not (share := shares.get(address)):
            continue
        killed_at = worker["nanny"] and int(kill_share * (worker["memory_limit"] or 0))
        limits = {
            "its memory_limit has it killed at": (OWN_BYTES + share * host_bytes, killed_at),
            "its GPU has": (share * gpu_bytes, worker.get("gpu", {}).get("memory-total")),
        }
        for name, (needed, limit) in limits.items():
            if limit and needed > limit:
                raise DeviceError(
                    f"worker {address} needs at least {int(needed):,} bytes of memory with its "
                    f"share of the rows, and {name} {limit:,}; use more or larger workers, or "
                    "fewer rows or columns"
                )
