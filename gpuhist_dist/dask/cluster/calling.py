"""One blocking implementation for every kind of caller: a script, a coroutine or a Dask task."""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import pickle
import pkgutil
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Future, get_client, secede
from distributed.utils import thread_state

from gpuhist_dist.dask.cluster.coordinator import wait_for_reply
from gpuhist_dist.dask.cluster.lease import watched_result
from gpuhist_dist.dask.cluster.messages import Message, error_for
from gpuhist_dist.dask.cluster.polling import cancellation, check_caller, on_loop, result_of
from gpuhist_dist.dask.cluster.tasks import refuse_other_version
from gpuhist_dist.errors import CollectiveError, ParameterError, TrainingStopped

RANK_TASK = "gpuhist-rank"
# Ahead of a user's queued tasks: every other fit waits while this one holds the workers.
PRIORITY = 1000
RELEASE_CHECK_SECONDS = 10
# Half the size at which Dask warns of a large graph.
LARGE_BROADCAST_BYTES = 5_000_000

_checked_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()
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
    check_releases(client)
    return work()


async def _on_a_thread(client: Client, work: Callable[[], Any]) -> Any:
    cancelled = threading.Event()

    def run() -> Any:
        cancellation.set(cancelled)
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


def _default_timeout() -> float:
    """Outside a fit there is no `timeout`, so a wait gets the time that Dask gives a worker."""
    return parse_timedelta(dask.config.get("distributed.scheduler.worker-ttl") or "5 minutes")


def ask_scheduler(client: Client, handler: str, /, **arguments: Any) -> Any:
    """A call of one of the scheduler's own handlers, which Dask gives no deadline."""

    async def ask() -> Any:
        return await wait_for_reply(getattr(client.scheduler, handler)(**arguments), timeout)

    timeout = _default_timeout()
    check_caller(client)
    try:
        return result_of(on_loop(client, ask()), lambda: check_caller(client))
    except OSError:
        raise error_for(Message("scheduler-lost"), timeout) from None


def fetch(client: Client, futures: Sequence[Future]) -> list[Any]:
    """Like `client.gather`, but the wait can be cancelled or fail, and the futures are released."""

    async def gather() -> list[Any]:
        return await client.gather(futures, asynchronous=True)

    try:
        gathering = on_loop(client, gather())
        return watched_result(client, gathering, futures, _default_timeout(), "collection")
    finally:
        # This also ends an unfinished gather. Cancelling it would cancel other callers' too, since
        # Dask merges concurrent gathers.
        for future in futures:
            future.release()


def retry_failed(client: Client, futures: Iterable[Future]) -> None:
    """Dask keeps a task's error for as long as anybody holds its future. Have it try again."""
    if failed := [future for future in futures if future.status == "error"]:
        # `client.retry` resets the futures afterwards, and so can overwrite a quick result.
        for future in failed:
            client.loop.add_callback(future._state.retry)  # type: ignore[union-attr]
        ask_scheduler(client, "retry", keys=[future.key for future in failed], client=client.id)


def check_releases(client: Client) -> None:
    """Refuse a cluster that has another release, once for each client.

    Tasks check this too. But one whose functions have moved cannot even be unpickled, which ends
    the worker. So this sends nothing of ours.
    """

    async def ask(who: str, run: Callable[..., Any], **options: Any) -> None:
        try:
            async with asyncio.timeout(RELEASE_CHECK_SECONDS):
                found = await run(pkgutil.resolve_name, "gpuhist_dist:__version__", **options)
        except ImportError:
            raise CollectiveError(f"{who} has no gpuhist_dist; install it everywhere") from None
        except Exception:  # one that is busy or lost is left to the checks of the tasks
            return
        refuse_other_version(who, found.popitem()[1] if isinstance(found, dict) else found)

    async def ask_all() -> None:
        with contextlib.suppress(OSError):
            workers = await wait_for_reply(client.scheduler.ncores(), RELEASE_CHECK_SECONDS)
            await asyncio.gather(
                ask("the scheduler", client._run_on_scheduler),
                *(ask(f"worker {each}", client._run, workers=[each]) for each in workers),
            )
            if workers:
                _checked_clients.add(client)

    if client not in _checked_clients and client.status == "running":
        result_of(on_loop(client, ask_all()), lambda: check_caller(client))


def broadcast(client: Client, value: Any) -> Future:
    """One result for many tasks to depend on, so that Dask sends it to each worker once.

    It is a task's result, since scattered data would be lost with the worker that holds it.
    """
    content = pickle.dumps(value)
    key = f"gpuhist-model-{hashlib.sha256(content).hexdigest()[:32]}"
    quiet = {"distributed.admin.large-graph-warning-threshold": 2 * len(content)}
    with dask.config.set(quiet if len(content) > LARGE_BROADCAST_BYTES else {}):
        return client.submit(pickle.loads, content, key=key)
