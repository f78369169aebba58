"""Tasks on a Dask cluster. Dask knows how each result was made, and recomputes a lost one."""

import collections
import concurrent.futures
import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker

from gpuhist_dist.dask.cluster.calling import ask_scheduler, broadcast, check_releases
from gpuhist_dist.dask.cluster.lease import watched_result
from gpuhist_dist.dask.cluster.polling import on_loop
from gpuhist_dist.dask.cluster.tasks import WarnOnce, worker_task
from gpuhist_dist.errors import CollectiveError
from gpuhist_dist.executor import Handle, TaskRunner
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.params import Params
from gpuhist_dist.version import __version__

CALLS_AHEAD_PER_THREAD = 2


class TaskResult(NamedTuple):
    value: Any
    warnings: list[str]


def _run_task(version: str, function: Callable[..., Any], *arguments: Any) -> TaskResult:
    with worker_task(version) as warnings:
        value = function(*(one.value if isinstance(one, TaskResult) else one for one in arguments))
    return TaskResult(value, warnings)


class DaskTaskRunner(TaskRunner):
    """A handle is the future of a `TaskResult`. A wait ends if Dask stalls for `timeout`."""

    def __init__(
        self,
        client: Client,
        monitor: Monitor | None = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__(monitor)
        self.client, self._timeout = client, timeout or Params.model_fields["timeout"].default
        self._warn_once = WarnOnce()

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        self.monitor.check()
        return self._submit(functools.partial(_run_task, __version__, function), *arguments)

    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        for handle in handles:
            result = self._wait(handle)
            for text in result.warnings:
                self._warn_once(text)
            yield result.value

    def stream(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> Iterator[Any]:
        ahead = CALLS_AHEAD_PER_THREAD * max(1, sum(ask_scheduler(self.client, "ncores").values()))
        running: collections.deque[Handle] = collections.deque()
        for call in zip(*arguments, strict=True):
            running += self.map(function, *([argument] for argument in call))
            if len(running) == ahead:
                yield from self.results([running.popleft()])
        yield from self.results(running)

    def broadcast(self, value: Any) -> Handle:
        return broadcast(self.client, value)

    def _submit(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Future]:
        check_releases(self.client)
        token = uuid.uuid4().hex
        keys = [("gpuhist-job", token, index) for index in range(len(arguments[0]))]
        return self.client.map(function, *arguments, key=keys)

    def _wait(self, handle: Future) -> TaskResult:
        self.monitor.check()
        # Not `handle.result(timeout)`, which abandons a transfer that takes longer than that.
        fetching = on_loop(self.client, handle._result())
        try:
            check = self.monitor.check
            return watched_result(self.client, fetching, [handle], self._timeout, "job", check)
        except KilledWorker:
            raise CollectiveError(
                "workers died each time they read one piece of the data, probably for lack of "
                "memory; split large compressed files, or use larger workers"
            ) from None
        except (concurrent.futures.CancelledError, OSError, AttributeError):
            if handle.status == "error":
                raise
            raise CollectiveError("the client is closed, or the scheduler is gone") from None
        finally:
            fetching.cancel()
