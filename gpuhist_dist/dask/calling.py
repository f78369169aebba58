"""One blocking implementation for every kind of caller: a script, a coroutine or a Dask task."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from distributed import Client, get_client, get_worker, secede
from distributed.utils import thread_state

from gpuhist_dist.errors import ParameterError, TrainingStopped

RANK_TASK = "gpuhist-rank"

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
# A job that asks for some of the workers sets this, and leaves the rest to other such jobs.
most_workers: ContextVar[int | None] = ContextVar("most_workers", default=None)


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

    running = asyncio.ensure_future(asyncio.to_thread(run))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError as error:
        cancelled.set()
        try:
            await running
        except TrainingStopped as stopped:
            vars(error).update(vars(stopped))  # the model so far
        raise


def check_caller() -> None:
    """Raise if the coroutine or the Dask task that made this call has been cancelled."""
    cancelled = _cancelled.get()
    if cancelled is not None and cancelled.is_set():
        raise TrainingStopped("training was cancelled")
    if (key := getattr(thread_state, "key", None)) is not None:
        task = get_worker().state.tasks.get(key)
        if task is not None and task.state == "cancelled":
            raise TrainingStopped("the task that started training was cancelled")
