"""Refuses rows that would get their worker killed or paused for good, which no restart mends."""

import dask.config
from distributed import Client

from gpuhist_dist.dask.cluster.futures import ask_scheduler, run_on_workers
from gpuhist_dist.errors import DeviceError
from gpuhist_dist.host_memory import dask_kill_share

OWN_BYTES = 128 << 20  # less than any worker needs for itself
MIN_BYTES = 64 << 20  # smaller shares are not worth asking about


def require_worker_bytes(
    client: Client, shares: dict[str, float], peak_bytes: int, kept_bytes: int, gpu_bytes: int
) -> None:
    """Each worker is to get its share of rows that take these bytes in all.

    Dask loads all of a task's inputs before it runs it, so on the host they take `peak_bytes`
    while they become shards. Dask cannot spill the shards, which take `kept_bytes`.
    """
    if max(shares.values()) * max(peak_bytes, gpu_bytes) < MIN_BYTES:
        return
    for address, worker in ask_scheduler(client, "identity", n_workers=-1)["workers"].items():
        if not (share := shares.get(address)):
            continue
        peak, kept = OWN_BYTES + share * peak_bytes, OWN_BYTES + share * kept_bytes
        memory_limit, fractions = worker["memory_limit"] or 0, _kill_and_pause_shares()
        if any(peak > fraction * memory_limit > 0 for fraction in fractions):
            # The worker's own settings count, which may differ from the client's.
            fractions = run_on_workers(client, _kill_and_pause_shares, [address])[address]
        killed_at, paused_at = (int(fraction * memory_limit) for fraction in fractions)
        limits = {
            "its memory_limit has it killed at": (peak, worker["nanny"] and killed_at),
            "its memory_limit has it paused at": (kept, paused_at),
            "its GPU has": (share * gpu_bytes, worker.get("gpu", {}).get("memory-total")),
        }
        for name, (needed, limit) in limits.items():
            if limit and needed > limit:
                raise DeviceError(
                    f"worker {address} needs at least {int(needed):,} bytes of memory with its "
                    f"{share:.0%} of the rows, and {name} {limit:,}; use more or larger workers, "
                    "or fewer rows or columns"
                )


def _kill_and_pause_shares() -> tuple[float, float]:
    return dask_kill_share(), float(dask.config.get("distributed.worker.memory.pause") or 0)
