"""The client's side of a lease: its calls to the coordinator, and the messages that it gets."""

import asyncio
import concurrent.futures
import contextlib
import queue
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any

from dask.utils import key_split
from distributed import Client, Future, KilledWorker
from distributed.core import clean_exception, error_message

from gpuhist_dist.dask.cluster import coordinator
from gpuhist_dist.dask.cluster.coordinator import Coordinator
from gpuhist_dist.dask.cluster.lease_table import Purpose
from gpuhist_dist.dask.cluster.messages import Message, MessageKind, WorkerGone, error_for
from gpuhist_dist.dask.cluster.polling import CHECK_SECONDS, check_caller, on_loop, result_of
from gpuhist_dist.dask.cluster.releases import refuse_other_version
from gpuhist_dist.errors import CollectiveError, DataError

CLOSE_SECONDS = 2.0
# Most waits for tasks are over sooner, and need not send the coordinator their keys.
UNWATCHED_SECONDS = 1.0
LOST_DATA = (
    "some of the data is lost, and Dask cannot recompute it: it was scattered to a "
    "worker that is gone, or was cancelled. Read data from files, or replicate it"
)


class Lease:
    """`check` is called during every wait, and raises to end it."""

    def __init__(
        self, client: Client, timeout: float, check: Callable[[], None], purpose: Purpose = "fit"
    ) -> None:
        self.client, self.timeout, self._check, self._purpose = client, timeout, check, purpose
        self.name = uuid.uuid4().hex
        self._generation = client.generation  # Dask counts `client.restart()` in it
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._background: list[concurrent.futures.Future[Any]] = []

    def open(self) -> None:
        self._check_all()
        self._result(self._install())  # each time, since a client can outlive its scheduler
        client, timeout = self.client.id, self.timeout
        version = self.call("open", client=client, timeout=timeout, purpose=self._purpose)
        refuse_other_version("the scheduler", version)
        self._start(self._receive())

    def close(self) -> None:
        background, self._background = self._background, []
        for work in background:
            work.cancel()
        # If the scheduler is out of reach, losing this client closes the lease there.
        if background and self.client.status == "running":
            concurrent.futures.wait([on_loop(self.client, self._call("close"))], CLOSE_SECONDS)

    def call(self, name: str, **arguments: Any) -> Any:
        return self._result(self._call(name, **arguments))

    def notify_when_finished(self, futures: Iterable[Future], kind: MessageKind | None) -> None:
        """Queue `kind` once all the futures have finished, or "task-failed" once one fails."""
        if pending := [future for future in futures if future.status != "finished"]:
            self._start(self._await_futures(pending, kind))
        elif kind:
            self._messages.put(Message(kind))

    def next_message(self, seconds: float = CHECK_SECONDS) -> Message | None:
        try:
            message = self._messages.get(timeout=seconds)
        except queue.Empty:
            message = None
        # A client that closes or restarts cancels its futures, which looks like lost data.
        self._check_all()
        if self.client.generation != self._generation and not (message and message.kind == "event"):
            self._generation = self.client.generation
            return Message("cluster-restarted")
        return message

    def _check_all(self) -> None:
        self._check()
        check_caller(self.client)

    def _start(self, work: Coroutine[Any, Any, Any]) -> "concurrent.futures.Future[Any]":
        self._background.append(on_loop(self.client, work))
        return self._background[-1]

    def _result(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            return result_of(self._start(work), self._check_all)
        except OSError:
            raise error_for(Message("scheduler-lost"), self.timeout) from None

    async def _install(self) -> None:
        await coordinator.wait_for_reply(self.client.register_plugin(Coordinator()), self.timeout)

    async def _call(self, name: str, **arguments: Any) -> Any:
        if self.client.scheduler is None:
            raise ConnectionError
        return await coordinator.call(
            self.client.scheduler, self.timeout, name, self.name, **arguments
        )

    async def _receive(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            while (messages := await self._call("receive")) is not None:
                for message in messages:
                    self._messages.put(Message(*message))
        self._messages.put(Message("scheduler-lost"))

    async def _await_futures(self, futures: list[Future], kind: MessageKind | None) -> None:
        """The coordinator keeps the deadline: it knows whether Dask can run the tasks."""

        async def settled(future: Future) -> Future:
            # distributed.wait would use the default client's loop, which may be another.
            await future._state.wait()  # type: ignore[union-attr]
            return future

        async def watch() -> None:
            await asyncio.sleep(UNWATCHED_SECONDS)
            with contextlib.suppress(OSError, RuntimeError):  # `_receive` reports these
                await self._call("watch", keys=[future.key for future in futures])

        waits = [asyncio.ensure_future(settled(future)) for future in futures]
        watching = asyncio.ensure_future(watch())
        try:
            for wait in asyncio.as_completed(waits):
                future = await wait
                if future.status in ("error", "cancelled"):
                    self._messages.put(Message("task-failed", None, _error_of(future)))
                    return
            if kind:
                self._messages.put(Message(kind))
        finally:
            for work in (watching, *waits):
                work.cancel()


def watched_result(
    client: Client,
    running: "concurrent.futures.Future[Any]",
    futures: Sequence[Future],
    timeout: float,
    purpose: Purpose,
    check: Callable[[], None] = lambda: None,
) -> Any:
    """The result of work that needs these futures. Raises if Dask cannot run them for `timeout`."""
    lease, began, opened = Lease(client, timeout, check, purpose), time.monotonic(), False

    def check_progress() -> None:
        nonlocal opened
        if not opened and time.monotonic() - began > UNWATCHED_SECONDS:
            opened = True
            lease.open()
            lease.call("watch", keys=[future.key for future in futures])
        if (message := lease.next_message(0)) and message.kind != "cluster-restarted":
            raise error_for(message, timeout)

    try:
        return result_of(running, check_progress)
    except concurrent.futures.CancelledError as error:
        check_caller(client)
        if str(getattr(error, "reason", "")).startswith("scheduler"):
            raise CollectiveError("the cluster was restarted, or its scheduler was lost") from None
        raise DataError(LOST_DATA) from None
    finally:
        lease.close()


def _error_of(future: Future) -> BaseException:
    if future.cancelled():
        return DataError(LOST_DATA)
    error: Any = future._state.exception  # type: ignore[union-attr]
    if isinstance(error, KilledWorker) and key_split(error.task).startswith("gpuhist"):
        return WorkerGone(f"worker {error.last_worker.address} is gone")
    # Raising Dask's own object would tie our frames, and the futures in them, to the client.
    return unpickled_error(error_message(error)["exception"].data)


def unpickled_error(pickled: bytes) -> BaseException:
    _, error, _ = clean_exception(pickled)
    assert error is not None
    return error
