"""Refuses rows that would get their worker killed, which no restart could mend."""

import dask.config
from distributed import Client

from gpuhist_dist.dask.cluster.futures import ask_scheduler
from gpuhist_dist.errors import DeviceError

MIN_BYTES = 128 << 20  # less than any worker needs for itself, and not worth asking about


def require_worker_bytes(client: Client, needed: dict[str, int]) -> None:
    """Dask loads all of a task's inputs before it runs it, so spilling does not help a shard."""
    if max(needed.values()) < MIN_BYTES or not dask.config.get(
        "distributed.worker.memory.terminate"
    ):
        return
    for address, worker in ask_scheduler(client, "identity", n_workers=-1)["workers"].items():
        if worker["nanny"] and needed.get(address, 0) > (limit := worker["memory_limit"] or 0) > 0:
            raise DeviceError(
                f"worker {address} needs at least {needed[address]:,} bytes of memory for its "
                f"share of the rows, and its memory_limit is {limit:,}; use more or larger "
                "workers, or fewer rows or columns"
            )
