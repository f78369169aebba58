"""Refuses rows that would get their worker killed, which no restart could mend."""

from distributed import Client

from gpuhist_dist.backend.host_memory import dask_kill_share
from gpuhist_dist.dask.cluster.futures import ask_scheduler, run_on_workers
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
    for address, worker in ask_scheduler(client, "identity", n_workers=-1)["workers"].items():
        if not (share := shares.get(address)):
            continue
        on_host, killed_at = OWN_BYTES + share * host_bytes, 0
        memory_limit = worker["nanny"] and worker["memory_limit"]
        if memory_limit and on_host > dask_kill_share() * memory_limit > 0:
            # The worker's own setting counts, which may differ from the client's.
            kill_share = run_on_workers(client, dask_kill_share, [address])[address]
            killed_at = int(kill_share * memory_limit)
        limits = {
            "its memory_limit has it killed at": (on_host, killed_at),
            "its GPU has": (share * gpu_bytes, worker.get("gpu", {}).get("memory-total")),
        }
        for name, (needed, limit) in limits.items():
            if limit and needed > limit:
                raise DeviceError(
                    f"worker {address} needs at least {int(needed):,} bytes of memory with its "
                    f"{share:.0%} of the rows, and {name} {limit:,}; use more or larger workers, "
                    "or fewer rows or columns"
                )
