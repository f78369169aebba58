"""Waiting for work on a client's event loop, in a thread that can still be told to stop."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any

from distributed import Client, get_worker
from distributed.utils import thread_state

from gpuhist_dist.errors import CollectiveError, GPUHistError, TrainingStopped

# How soon a request to stop is noticed. Results are never delayed by it.
CHECK_SECONDS = 0.1
CLIENT_LOST = "the client is closed, or has lost its scheduler"

# Set when the coroutine that this thread works for is cancelled.
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def on_loop(client: Client, work: Coroutine[Any, Any, Any]) -> "concurrent.futures.Future[Any]":
    return asyncio.run_coroutine_threadsafe(work, client.loop.asyncio_loop)  # type: ignore[union-attr]


def result_of(running: "concurrent.futures.Future[Any]", check: Callable[[], None]) -> Any:
    """The deadline is the work's own, or that of `check`."""
    while not concurrent.futures.wait([running], CHECK_SECONDS).done:
        check()
    return running.result()


@contextlib.contextmanager
def naming_lost_client(client: Client) -> Iterator[None]:
    """A client that is closing fails in many ways inside Dask, few of which name the cause."""
    try:
        yield
    except Exception as error:
        if client.status == "running" or isinstance(error, GPUHistError):
            raise
        raise CollectiveError(CLIENT_LOST) from error


def check_caller(client: Client) -> None:
    """Raise if the coroutine or Dask task that made this call is cancelled, or its client lost."""
    if client.status != "running":
        raise CollectiveError(CLIENT_LOST)
    cancelled = cancellation.get()
    if cancelled is not None and cancelled.is_set():
        raise TrainingStopped("training was cancelled")
    if (key := getattr(thread_state, "key", None)) is not None:
        task = get_worker().state.tasks.get(key)
        if task is not None and task.state == "cancelled":
            raise TrainingStopped("the task that started training was cancelled")
