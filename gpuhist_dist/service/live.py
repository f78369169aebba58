"""One stream of what happens to all jobs. The store is read once, however many listen."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable

from starlette.concurrency import run_in_threadpool

from gpuhist_dist.errors import StorageError
from gpuhist_dist.service.dispatcher import Dispatcher
from gpuhist_dist.service.store import Store

POLL_SECONDS = 0.4
HEALTH_SECONDS = 2
MAX_UNSENT_POLLS = 150  # a listener that is this far behind is dropped, and must start again


class LiveFeed:
    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self._store, self._dispatcher = store, dispatcher
        self._listeners: set[asyncio.Queue[str]] = set()
        self._task: asyncio.Task[None] | None = None
        self._after = 0
        self._listing: object = None

    async def stream(self, following: Callable[[], bool]) -> AsyncIterator[str]:
        """Whatever is stored after the first event was sent will follow it."""
        if self._task is None or self._task.done():
            with contextlib.suppress(StorageError):
                self._after = self._store.last_event()
            self._task = asyncio.create_task(self._broadcast())
        unsent: asyncio.Queue[str] = asyncio.Queue(MAX_UNSENT_POLLS)
        self._listeners.add(unsent)
        try:
            text = self._health()
            while unsent in self._listeners and following():
                if text:
                    yield text
                text = await unsent.get()
        finally:
            self._listeners.discard(unsent)

    async def _broadcast(self) -> None:
        health_sent = time.monotonic()
        try:
            while self._listeners:
                await asyncio.sleep(POLL_SECONDS)
                text = await run_in_threadpool(self._news)
                if time.monotonic() - health_sent >= HEALTH_SECONDS:
                    text, health_sent = text + self._health(), time.monotonic()
                for unsent in list(self._listeners):
                    unsent.put_nowait(text)  # also when empty, so that each checks its token
                    if unsent.full():
                        self._listeners.discard(unsent)
        finally:
            while self._listeners:
                self._listeners.pop().put_nowait("")

    def _health(self) -> str:
        return _event("health", self._dispatcher.health().model_dump_json(exclude_none=True))

    def _news(self) -> str:
        with contextlib.suppress(StorageError):  # which the health tells of
            listing = (self._store.version, self._dispatcher.conditions)
            events = self._store.events_of_all_jobs(self._after)
            jobs = self._store.summaries(list({event.job for event in events}))
            self._dispatcher.add_waiting(*jobs)
            lines = [
                _event(kind, json.dumps({"job": job, "number": number, **json.loads(data)}))
                for number, job, kind, data in events
            ]
            lines += [_event("job", job.model_dump_json()) for job in jobs]
            lines += [_event("changed", "{}")] * (listing != self._listing)
            self._after, self._listing = events[-1].number if events else self._after, listing
            return "".join(lines)
        return ""


def _event(kind: str, data: str) -> str:
    return f"event: {kind}\ndata: {data}\n\n"
