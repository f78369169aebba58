"""A worker's share of its host's cores. Dask-CUDA gives a worker one thread, however many idle."""

from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager

from dask.system import CPU_COUNT
from distributed import Client, get_worker
from distributed.comm import get_address_host

from gpuhist_dist.dask.cluster.futures import ask_scheduler
from gpuhist_dist.threads import core_count, thread_limit


def workers_per_host(client: Client) -> dict[str, int]:
    return count_by_host(ask_scheduler(client, "ncores"))


def count_by_host(addresses: Iterable[str]) -> dict[str, int]:
    return dict(Counter(map(get_address_host, addresses)))


def core_share(workers: dict[str, int]) -> AbstractContextManager[None]:
    """In a task, limits `parallel_map` to this worker's share. `workers` is by host."""
    sharing = workers.get(get_address_host(get_worker().address), 1)
    return thread_limit(max(1, min(CPU_COUNT // sharing, core_count())))
