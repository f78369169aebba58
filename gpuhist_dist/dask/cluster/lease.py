"""The client's side of one turn with the workers: calls to the coordinator, and its post."""

import asyncio
import concurrent.futures
import contextlib
import queue
import uuid
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Self

from distributed import Client, Future

from gpuhist_dist.dask.cluster import coordinator
from gpuhist_dist.dask.cluster.calling import CHECK_SECONDS, check_caller, on_loop, result_of
from gpuhist_dist.dask.cluster.coordinator import Coordinator, Message
from gpuhist_dist.dask.cluster.tasks import refuse_other_version
from gpuhist_dist.errors import CollectiveError

FAREWELL_SECONDS = 2.0


class Lease:
    def __init__(self, client: Client, timeout: float, check: Callable[[], None]) -> None:
        self.client, self.timeout, self._check = client, timeout, check
        self.name = uuid.uuid4().hex
        self._letters: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._background: list[concurrent.futures.Future[Any]] = []

    def __enter__(self) -> Self:
        try:
            self._check_all()
            self._result(self._install())  # each time, since a client can outlive its scheduler
            theirs = self.call("open", client=self.client.id, timeout=self.timeout)
            refuse_other_version("the scheduler", theirs)
            self._start(self._collect())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        for work in self._background:
            work.cancel()
        # If the scheduler is out of reach, losing this client closes the turn there.
        if self.client.status == "running":
            concurrent.futures.wait([self._start(self._call("close"))], FAREWELL_SECONDS)

    def call(self, name: str, **arguments: Any) -> Any:
        return self._result(self._call(name, **arguments))

    def report_when_settled(self, futures: Iterable[Future], kind: str) -> None:
        """Post `kind` once all the futures have finished, or "broken" as soon as one fails."""
        self._start(self._await_futures(list(futures), kind))

    def next_letter(self) -> Message:
        while True:
            self._check_all()
            with contextlib.suppress(queue.Empty):
                letter = self._letters.get(timeout=CHECK_SECONDS)
                if letter[0] == "unreachable":
                    raise self._no_scheduler()
                self._check_all()  # a closing client cancels futures, which looks like lost data
                return letter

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
        await coordinator.answer(self.client.register_plugin(Coordinator()), self.timeout)

    async def _call(self, name: str, **arguments: Any) -> Any:
        if self.client.scheduler is None:
            raise ConnectionError
        return await coordinator.call(
            self.client.scheduler, self.timeout, name, self.name, **arguments
        )

    async def _collect(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            while (letters := await self._call("collect")) is not None:
                for letter in letters:
                    self._letters.put(letter)
        self._letters.put(("unreachable", None, None))

    async def _await_futures(self, futures: list[Future], kind: str) -> None:
        async def settled(future: Future) -> Future:
            # distributed.wait would use the default client's loop, which may be another.
            await future._state.wait()  # type: ignore[union-attr]
            return future

        waits = [asyncio.ensure_future(settled(future)) for future in futures]
        try:
            for wait in asyncio.as_completed(waits):
                future = await wait
                if future.status in ("error", "cancelled"):
                    self._letters.put(("broken", None, future))
                    return
            self._letters.put((kind, None, None))
        finally:
            for wait in waits:
                wait.cancel()
