"""One blocking implementation for every kind of caller: a script, a coroutine or a Dask task."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

from distributed import Client, get_client, secede
from distributed.utils import thread_state

from gpuhist_dist.dask.cluster.messages import RANK_TASK
from gpuhist_dist.dask.cluster.polling import cancellation, naming_lost_client
from gpuhist_dist.dask.cluster.releases import check_releases
from gpuhist_dist.errors import ParameterError, TrainingStopped

# Ahead of a user's tasks, since the fit holds its workers meanwhile. backlog.py gives those a turn.
PRIORITY = 1000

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
        return _on_a_thread(client, work)
    key = getattr(thread_state, "key", None)
    if isinstance(key, tuple) and key[0] == RANK_TASK:
        raise ParameterError(
            "a callback or custom function cannot use the cluster, which its own fit is holding"
        )
    if key is not None:
        # The work needs this worker's thread. It raises if the task has left the pool already.
        with contextlib.suppress(KeyError, AttributeError):
            secede()
    with naming_lost_client(client):
        check_releases(client)
        return work()


async def _on_a_thread(client: Client, work: Callable[[], Any]) -> Any:
    cancelled = threading.Event()

    def run() -> Any:
        cancellation.set(cancelled)
        with naming_lost_client(client):
            check_releases(client)
            return work()

    # Not a thread of the loop's own few, which Dask needs in order to look up host names.
    thread = concurrent.futures.ThreadPoolExecutor(1, "gpuhist-caller")
    running = asyncio.wrap_future(thread.submit(copy_context().run, run))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError as error:
        cancelled.set()  # which each of the thread's waits checks
        try:
            await running
        except TrainingStopped as stopped:
            vars(error).update(vars(stopped))  # the model so far
        raise
