"""What a client asks of Dask outside a fit's ranks. Each wait can be cancelled, and can fail."""

import contextlib
import hashlib
import pickle
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Future

from gpuhist_dist.dask.cluster.coordinator import wait_for_reply
from gpuhist_dist.dask.cluster.lease import watched_result
from gpuhist_dist.dask.cluster.messages import Message, error_for
from gpuhist_dist.dask.cluster.polling import check_caller, naming_lost_client, on_loop, result_of
from gpuhist_dist.errors import CollectiveError

# Half the size at which Dask warns of a large graph.
LARGE_BROADCAST_BYTES = 5_000_000

_fit_timeout: ContextVar[float | None] = ContextVar("fit_timeout", default=None)


@contextlib.contextmanager
def fit_timeout(seconds: float) -> Iterator[None]:
    """For the waits of this module inside the block."""
    token = _fit_timeout.set(seconds)
    try:
        yield
    finally:
        _fit_timeout.reset(token)


def _timeout() -> float:
    """Outside a fit there is no `timeout`, so a wait gets the time that Dask gives a worker."""
    ttl = dask.config.get("distributed.scheduler.worker-ttl") or "5 minutes"
    return _fit_timeout.get() or parse_timedelta(ttl)


def ask_scheduler(client: Client, handler: str, /, **arguments: Any) -> Any:
    """A call of one of the scheduler's own handlers, which Dask gives no deadline."""
    try:
        return _reply(client, lambda: getattr(client.scheduler, handler)(**arguments))
    except OSError:
        raise error_for(Message("scheduler-lost"), _timeout()) from None


def run_on_workers(
    client: Client, function: Callable[[], Any], workers: list[str] | None = None
) -> Any:
    """`client.run`, which by itself would wait for ever for a frozen worker or scheduler."""
    try:
        return _reply(client, lambda: client.run(function, workers=workers))
    except OSError:
        raise CollectiveError(
            f"a worker or the scheduler is gone, or silent for {_timeout():g} s"
        ) from None


def _reply(client: Client, request: Callable[[], Awaitable[Any]]) -> Any:
    async def ask(timeout: float) -> Any:
        return await wait_for_reply(request(), timeout)

    check_caller(client)
    with naming_lost_client(client):
        return result_of(on_loop(client, ask(_timeout())), lambda: check_caller(client))


def fetch(client: Client, futures: Sequence[Future]) -> list[Any]:
    """Like `client.gather`, but the wait can be cancelled or fail, and the futures are released."""

    async def gather() -> list[Any]:
        return await client.gather(futures, asynchronous=True)

    try:
        gathering = on_loop(client, gather())
        return watched_result(client, gathering, futures, _timeout(), "collection")
    finally:
        # This also ends an unfinished gather. Cancelling it would cancel other callers' too, since
        # Dask merges concurrent gathers.
        for future in futures:
            future.release()


def through_restarts(client: Client, work: Callable[[], None]) -> None:
    """Do the work again if `client.restart()`, which cancels every future, has spoiled it."""
    while True:
        generation = client.generation
        try:
            return work()
        except Exception:
            if client.generation == generation:
                raise


def retry_failed(client: Client, futures: Iterable[Future]) -> None:
    """Dask keeps a task's error for as long as anybody holds its future. Have it try again."""
    if failed := [future for future in futures if future.status == "error"]:
        # `client.retry` resets the futures afterwards, and so can overwrite a quick result.
        for future in failed:
            client.loop.add_callback(future._state.retry)  # type: ignore[union-attr]
        ask_scheduler(client, "retry", keys=[future.key for future in failed], client=client.id)


def broadcast(client: Client, value: Any) -> Future:
    """One result for many tasks to depend on, so that Dask sends it to each worker once.

    It is a task's result, since scattered data would be lost with the worker that holds it.
    """
    content = pickle.dumps(value)
    key = f"gpuhist-model-{hashlib.sha256(content).hexdigest()[:32]}"
    quiet = {"distributed.admin.large-graph-warning-threshold": 2 * len(content)}
    with dask.config.set(quiet if len(content) > LARGE_BROADCAST_BYTES else {}):
        return client.submit(pickle.loads, content, key=key)
