"""One blocking implementation for every kind of caller: a script, a coroutine or a Dask task."""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import pickle
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

import dask.config
from distributed import Client, Future, get_client, get_worker, secede
from distributed.utils import thread_state

from gpuhist_dist.errors import CollectiveError, ParameterError, TrainingStopped

RANK_TASK = "gpuhist-rank"
# Ahead of a user's queued tasks: every other fit waits while this one holds the workers.
PRIORITY = 1000
# How soon a request to stop is noticed. Results are never delayed by it.
CHECK_SECONDS = 0.1
# Half the size at which Dask warns of a large graph.
LARGE_BROADCAST_BYTES = 5_000_000

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
# A job that asks for some of the workers sets this, and leaves the rest to other such jobs.
max_workers: ContextVar[int | None] = ContextVar("max_workers", default=None)


def client_or_default(client: Any) -> Client:
    if client is None:
        try:
            return get_client()
        except ValueError:
            raise ParameterError("there is no Dask client: make one, and pass it first") from None
    if not isinstance(client, Client):
        raise ParameterError(
            f"the first argument must be a distributed.Client or None, not {type(client).__name__}"
        )
    return client


def for_caller(client: Client, work: Callable[[], Any]) -> Any:
    """The result of `work` or, for an asynchronous client, something to await for it."""
    if client.asynchronous:
        return _on_a_thread(work)
    key = getattr(thread_state, "key", None)
    if isinstance(key, tuple) and key[0] == RANK_TASK:
        raise ParameterError(
            "a callback or custom function cannot use the cluster, which its own fit is holding"
        )
    if key is not None:
        # The work needs this worker's thread. It raises if the task has left the pool already.
        with contextlib.suppress(KeyError, AttributeError):
            secede()
    return work()


async def _on_a_thread(work: Callable[[], Any]) -> Any:
    cancelled = threading.Event()

    def run() -> Any:
        _cancelled.set(cancelled)
        return work()

    # Not a thread of the loop's own few, which Dask needs in order to look up host names.
    thread = concurrent.futures.ThreadPoolExecutor(1, "gpuhist-caller")
    running = asyncio.wrap_future(thread.submit(copy_context().run, run))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError as error:
        cancelled.set()
        try:
            await running
        except TrainingStopped as stopped:
            vars(error).update(vars(stopped))  # the model so far
        raise


def on_loop(client: Client, work: Coroutine[Any, Any, Any]) -> "concurrent.futures.Future[Any]":
    return asyncio.run_coroutine_threadsafe(work, client.loop.asyncio_loop)  # type: ignore[union-attr]


def result_of(running: "concurrent.futures.Future[Any]", check: Callable[[], None]) -> Any:
    while not concurrent.futures.wait([running], CHECK_SECONDS).done:
        check()
    return running.result()


def fetch(client: Client, futures: Sequence[Future]) -> list[Any]:
    """Like `client.gather`, but the caller can be cancelled, and the futures are released."""

    async def gather() -> list[Any]:
        return await client.gather(futures, asynchronous=True)

    try:
        return result_of(on_loop(client, gather()), lambda: check_caller(client))
    finally:
        # This also ends an unfinished gather. Cancelling it would cancel other callers' too, since
        # Dask merges concurrent gathers.
        for future in futures:
            future.release()


def broadcast(client: Client, value: Any) -> Future:
    """One result for many tasks to depend on, so that Dask sends it to each worker once.

    It is a task's result, since scattered data would be lost with the worker that holds it.
    """
    content = pickle.dumps(value)
    key = f"gpuhist-model-{hashlib.sha256(content).hexdigest()[:32]}"
    quiet = {"distributed.admin.large-graph-warning-threshold": 2 * len(content)}
    with dask.config.set(quiet if len(content) > LARGE_BROADCAST_BYTES else {}):
        return client.submit(pickle.loads, content, key=key)


def check_caller(client: Client) -> None:
    """Raise if the coroutine or Dask task that made this call is cancelled, or its client lost."""
    if client.status != "running":
        raise CollectiveError("the client is closed, or has lost its scheduler")
    cancelled = _cancelled.get()
    if cancelled is not None and cancelled.is_set():
        raise TrainingStopped("training was cancelled")
    if (key := getattr(thread_state, "key", None)) is not None:
        task = get_worker().state.tasks.get(key)
        if task is not None and task.state == "cancelled":
            raise TrainingStopped("the task that started training was cancelled")
