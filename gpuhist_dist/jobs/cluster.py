"""A job's work on a Dask cluster. Dask keeps how each handle was made, and remakes a lost one."""

import asyncio
import collections
import concurrent.futures
import functools
import pickle
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client, Future, KilledWorker

from gpuhist_dist import dask as distributed_training
from gpuhist_dist.booster import Booster
from gpuhist_dist.dask.cluster.calling import max_workers
from gpuhist_dist.dask.cluster.tasks import check_version, warnings_to
from gpuhist_dist.errors import CollectiveError
from gpuhist_dist.jobs.executor import Executor, Handle
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.params import Params
from gpuhist_dist.version import __version__

CHECK_SECONDS = 0.2
CALLS_AHEAD_A_THREAD = 2


class _Done(NamedTuple):
    """A task's value, with the warnings that it gave: nobody reads a worker's log."""

    value: Any
    warnings: list[str]


def _task(version: str, function: Callable[..., Any], *arguments: Any) -> _Done:
    check_version(version)
    warnings: list[str] = []
    with warnings_to(warnings.append):
        value = function(*(one.value if isinstance(one, _Done) else one for one in arguments))
    return _Done(value, warnings)


class OnCluster(Executor):
    def __init__(
        self, monitor: Monitor, client: Client, workers: int | None, timeout: float
    ) -> None:
        super().__init__(monitor)
        self._client, self._timeout = client, timeout
        self._workers = workers
        self._warned: set[str] = set()

    def _submit(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Future]:
        token = uuid.uuid4().hex
        return self._client.map(
            function,
            *arguments,
            key=[("gpuhist-job", token, index) for index in range(len(arguments[0]))],
        )

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        self.monitor.check()
        return self._submit(functools.partial(_task, __version__, function), *arguments)

    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        for handle in handles:
            done = self._wait(handle)
            for message in done.warnings:
                if message not in self._warned:
                    self._warned.add(message)
                    self.warn(message)
            yield done.value

    def stream(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> Iterator[Any]:
        ahead = CALLS_AHEAD_A_THREAD * max(1, self._threads())
        running: collections.deque[Handle] = collections.deque()
        for call in zip(*arguments, strict=True):
            running += self.map(function, *([argument] for argument in call))
            if len(running) == ahead:
                yield from self.results([running.popleft()])
        yield from self.results(running)

    def _threads(self) -> int:
        by_worker = self._client.sync(self._client.scheduler.ncores, callback_timeout=self._timeout)
        return sum(by_worker.values())

    def _wait(self, handle: Future) -> _Done:
        last_worker_seen = time.monotonic()
        # Not `handle.result(timeout)`, which abandons a transfer that takes longer than that.
        loop = self._client.loop.asyncio_loop  # type: ignore[union-attr]
        fetching = asyncio.run_coroutine_threadsafe(handle._result(), loop)
        try:
            while True:
                self.monitor.check()
                if concurrent.futures.wait([fetching], CHECK_SECONDS).done:
                    return fetching.result()
                if self._threads():
                    last_worker_seen = time.monotonic()
                elif time.monotonic() - last_worker_seen > self._timeout:
                    raise CollectiveError(f"the cluster has had no workers for {self._timeout:g} s")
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

    def share(self, value: Any) -> Handle:
        # As a task rather than scattered, so that it outlives the worker that gets it first.
        content = pickle.dumps(value)
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2 * len(content)}):
            return self.map(pickle.loads, [content])[0]

    def matrix(self, parts: Sequence[Handle]) -> distributed_training.DaskDMatrix:
        # Waiting here lets a request to stop be seen while the rows are converted.
        (names, fields), *_ = self.run(_outline, parts)
        collections = {}
        for field in fields:
            pieces = self._submit(functools.partial(_field, field), parts)
            if field == "data" and isinstance(names, list):
                meta = pd.DataFrame(columns=names, dtype=float)
                collections[field] = dd.from_delayed(pieces, meta, verify_meta=False)
            else:
                shape = (np.nan, names) if field == "data" else (np.nan,)
                blocks = [da.from_delayed(dask.delayed(one), shape, float) for one in pieces]
                collections[field] = da.concatenate(blocks, allow_unknown_chunksizes=True)
        return distributed_training.DaskDMatrix(self._client, **collections)

    def train(self, params: Params, matrix: Any, rounds: int, **options: Any) -> Booster:
        token = max_workers.set(self._workers)
        try:
            trained = distributed_training.train(self._client, params, matrix, rounds, **options)
        finally:
            max_workers.reset(token)
        return trained["booster"]


def _outline(part: dict[str, Any]) -> tuple[list[str] | int, list[str]]:
    """A part's column names, or the width of a sparse one, and its fields."""
    data = part["data"]
    return data.column_names if isinstance(data, pa.Table) else data.shape[1], list(part)


def _field(name: str, part: _Done) -> Any:
    value = part.value[name]
    if not isinstance(value, pa.Table):
        return value
    return value.to_pandas(
        types_mapper=lambda kind: None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind),
        use_threads=False,
    )
