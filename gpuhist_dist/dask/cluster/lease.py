"""The client's side of a lease on workers: its calls to the coordinator, and its messages."""

import asyncio
import concurrent.futures
import contextlib
import math
import queue
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Self

from distributed import Client, Future

from gpuhist_dist.dask.cluster import coordinator
from gpuhist_dist.dask.cluster.calling import CHECK_SECONDS, check_caller, on_loop, result_of
from gpuhist_dist.dask.cluster.coordinator import Coordinator
from gpuhist_dist.dask.cluster.messages import Message, MessageKind
from gpuhist_dist.dask.cluster.tasks import refuse_other_version
from gpuhist_dist.errors import CollectiveError

CLOSE_SECONDS = 2.0


class Lease:
    """`check` is called during every wait, and raises to end it."""

    def __init__(self, client: Client, timeout: float, check: Callable[[], None]) -> None:
        self.client, self.timeout, self._check = client, timeout, check
        self.name = uuid.uuid4().hex
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._background: list[concurrent.futures.Future[Any]] = []

    def __enter__(self) -> Self:
        try:
            self._check_all()
            self._result(self._install())  # each time, since a client can outlive its scheduler
            schedulers_version = self.call("open", client=self.client.id, timeout=self.timeout)
            refuse_other_version("the scheduler", schedulers_version)
            self._start(self._receive())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        for work in self._background:
            work.cancel()
        # If the scheduler is out of reach, losing this client closes the lease there.
        if self.client.status == "running":
            concurrent.futures.wait([self._start(self._call("close"))], CLOSE_SECONDS)

    def call(self, name: str, **arguments: Any) -> Any:
        return self._result(self._call(name, **arguments))

    def notify_when_finished(self, futures: Iterable[Future], kind: MessageKind) -> None:
        """Queue `kind` once all the futures have finished, or "future-failed" once one fails."""
        self._start(self._await_futures(list(futures), kind))

    def next_message(self, deadline: float = math.inf) -> Message:
        """Raises TimeoutError once `time.monotonic()` has passed the deadline."""
        while time.monotonic() < deadline:
            self._check_all()
            with contextlib.suppress(queue.Empty):
                message = self._messages.get(timeout=CHECK_SECONDS)
                if message[0] == "scheduler-lost":
                    raise self._no_scheduler()
                self._check_all()  # a closing client cancels futures, which looks like lost data
                return message
        raise TimeoutError

    def _check_all(self) -> None:
        self._check()
        check_caller(self.client)

    def _no_scheduler(self) -> CollectiveError:
        return CollectiveError(
            f"the client is closed, or the scheduler is gone or silent for {self.timeout:g} s"
        )

    def _start(self, work: Coroutine[Any, Any, Any]) -> "concurrent.futures.Future[Any]":
        self._background.append(on_loop(self.client, work))
        return self._background[-1]

    def _result(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            return result_of(self._start(work), self._check_all)
        except OSError:
            raise self._no_scheduler() from None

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
                    self._messages.put(message)
        self._messages.put(("scheduler-lost", None, None))

    async def _await_futures(self, futures: list[Future], kind: MessageKind) -> None:
        async def settled(future: Future) -> Future:
            # distributed.wait would use the default client's loop, which may be another.
            await future._state.wait()  # type: ignore[union-attr]
            return future

        waits = [asyncio.ensure_future(settled(future)) for future in futures]
        try:
            for wait in asyncio.as_completed(waits):
                future = await wait
                if future.status in ("error", "cancelled"):
                    self._messages.put(("future-failed", None, future))
                    return
            self._messages.put((kind, None, None))
        finally:
            for wait in waits:
                wait.cancel()
