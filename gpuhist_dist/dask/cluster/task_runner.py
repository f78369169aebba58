"""Tasks on a Dask cluster. Dask knows how each result was made, and recomputes a lost one."""

import asyncio
import collections
import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker
from distributed.utils import set_thread_state, thread_state

from gpuhist_dist.dask.cluster import early_results
from gpuhist_dist.dask.cluster.cores import core_share, count_by_host
from gpuhist_dist.dask.cluster.futures import ask_scheduler, broadcast
from gpuhist_dist.dask.cluster.lease import watched_result
from gpuhist_dist.dask.cluster.polling import naming_lost_client, on_loop
from gpuhist_dist.dask.cluster.releases import check_releases
from gpuhist_dist.dask.cluster.tasks import WarnOnce, worker_task
from gpuhist_dist.errors import CollectiveError
from gpuhist_dist.executor import Handle, TaskRunner
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.params import Params
from gpuhist_dist.pipeline import Calls, run_in_order
from gpuhist_dist.threads import MAX_THREADS, thread_count
from gpuhist_dist.version import __version__

TASKS_AHEAD_PER_WORKER = 2
MAX_ITEMS_PER_TASK = 64  # enough to keep a worker's cores busy, and few enough to show progress


class TaskResult(NamedTuple):
    values: dict[int, Any]  # by position; those that the client took early may be left out
    warnings: list[str]
    threads: int


class WorkerValue(NamedTuple):
    future: Future
    worker: str | None = None  # where the tasks that use it should run


def _run_task(
    version: str,
    workers_by_host: dict[str, int],
    max_threads: int,
    function: Callable[..., Calls],
    items: list[Any],
    previous: Any,
    *shared: Any,
) -> TaskResult:
    state = thread_state.execution_state

    def calls(item: Any) -> Calls:
        with set_thread_state(execution_state=state):  # so that an error can name the worker
            yield from function(item, *shared)

    with (
        worker_task(version) as warnings,
        core_share(workers_by_host),
        early_results.task_outbox() as outbox,
    ):
        for position, value in enumerate(run_in_order(map(calls, items), max_threads=max_threads)):
            outbox.put(position, value)
        return TaskResult(outbox.since(0), warnings, thread_count())


class DaskTaskRunner(TaskRunner):
    """A task takes several items, and runs them on its worker's share of the cores: a GPU worker
    has only one Dask thread. A wait ends if Dask stalls for `timeout`."""

    def __init__(
        self,
        client: Client,
        monitor: Monitor | None = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__(monitor)
        self.client, self._timeout = client, timeout or Params.model_fields["timeout"].default
        self._warn_once = WarnOnce()
        self._threads = 1  # of a worker, as the last task told

    def stream(
        self,
        function: Callable[..., Calls],
        items: Sequence[Any],
        shared: Sequence[Handle] | None = None,
        *,
        lazy: bool = False,
        max_threads: int = MAX_THREADS,
    ) -> Generator[Any, None, None]:
        self.monitor.check()
        workers = self._workers()
        size = min(MAX_ITEMS_PER_TASK, -(-len(items) // max(len(workers), 1)))
        task = functools.partial(
            _run_task, __version__, count_by_host(workers), max_threads, function
        )
        tasks = self._submit(task, items, shared, min(size, self._threads) if lazy else size)
        ahead = TASKS_AHEAD_PER_WORKER * max(len(workers), 1) if lazy else None
        running = collections.deque(itertools.islice(tasks, ahead))
        while running:
            first, taken = running.popleft(), 0
            while not isinstance(result := self._wait(first, taken), TaskResult):
                yield from result.values()
                taken += len(result)
            running += itertools.islice(tasks, 1)
            self._threads = result.threads
            for text in result.warnings:
                self._warn_once(text)
            yield from (value for position, value in result.values.items() if position >= taken)

    def broadcast(self, value: Any) -> Handle:
        return WorkerValue(broadcast(self.client, value))

    def per_worker(self, make: Callable[[], Any], sizes: Sequence[int]) -> list[Handle]:
        workers: Sequence[str | None] = sorted(self._workers()) or [None]
        values = [WorkerValue(self._submit_to(worker, make), worker) for worker in workers]
        ends, total = itertools.accumulate(sizes), sum(sizes) + 1
        middles = (end - size // 2 for end, size in zip(ends, sizes, strict=True))
        return [values[middle * len(values) // total] for middle in middles]

    def _submit(
        self, task: Any, items: Sequence[Any], shared: Sequence[Handle] | None, size: int
    ) -> Iterator[Future]:
        pairs = zip(items, shared or [None] * len(items), strict=True)
        for value, group in itertools.groupby(pairs, operator.itemgetter(1)):
            worker, previous = value.worker if value else None, None
            while some := [item for item, _ in itertools.islice(group, size)]:
                arguments = (previous, value.future) if value else (previous,)
                future = self._submit_to(worker, functools.partial(task, some), *arguments)
                # Waiting for the worker's previous task keeps an idle one from stealing this.
                previous = future if worker else None
                yield future

    def _submit_to(self, worker: str | None, function: Any, *arguments: Any) -> Future:
        where = {"workers": [worker], "allow_other_workers": True} if worker else {}
        key = ("gpuhist-job", uuid.uuid4().hex)
        with naming_lost_client(self.client):
            return self.client.submit(function, *arguments, key=key, **where)

    def _workers(self) -> list[str]:
        check_releases(self.client)
        return list(ask_scheduler(self.client, "ncores"))

    async def _fetch(self, handle: Future, taken: int) -> TaskResult | dict[int, Any]:
        polling = asyncio.ensure_future(early_results.poll(self.client, handle, taken))
        ending = asyncio.ensure_future(handle._state.wait())  # type: ignore[union-attr]
        try:
            await asyncio.wait([polling, ending], return_when=asyncio.FIRST_COMPLETED)
            if not ending.done():
                return polling.result()
        finally:
            polling.cancel()
            ending.cancel()
        # Not `handle.result(timeout)`, which abandons a transfer that takes longer than that.
        return await handle._result()

    def _wait(self, handle: Future, taken: int) -> TaskResult | dict[int, Any]:
        """The task's result or, while it runs, the values after those that were taken."""
        self.monitor.check()
        fetching = on_loop(self.client, self._fetch(handle, taken))
        try:
            check = self.monitor.check
            return watched_result(self.client, fetching, [handle], self._timeout, "job", check)
        except KilledWorker:
            raise CollectiveError(
                "workers died each time they read one piece of the data, probably for lack of "
                "memory; use larger workers, or fewer on each host"
            ) from None
        except (OSError, AttributeError):
            if handle.status == "error":
                raise
            raise CollectiveError("the client is closed, or the scheduler is gone") from None
        finally:
            fetching.cancel()
