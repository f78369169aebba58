"""A job's events as a stream of server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from starlette.concurrency import run_in_threadpool

from gpuhist_dist.service.errors import NoSuchJob
from gpuhist_dist.service.records import FINISHED, StoredEvent
from gpuhist_dist.service.store import Store

POLL_SECONDS = 0.2
KEEP_ALIVE_SECONDS = 10


async def event_stream(
    store: Store, job: str, after: int, following: Callable[[], bool], allowed: Callable[[], bool]
) -> AsyncIterator[str]:
    """Ends once the job's last event is sent, or all so far are sent and `following` is false.
    It ends at once when `allowed` is false."""
    last_sent = time.monotonic()
    while True:
        finished, events = await run_in_threadpool(_poll, store, job, after)
        if not allowed():
            return
        if events:
            after, last_sent = events[-1].number, time.monotonic()
            yield "".join(f"id: {e.number}\nevent: {e.kind}\ndata: {e.data}\n\n" for e in events)
        elif finished or not following():
            return
        else:
            if time.monotonic() - last_sent > KEEP_ALIVE_SECONDS:
                last_sent = time.monotonic()
                yield ": still here\n\n"
            await asyncio.sleep(POLL_SECONDS)


def _poll(store: Store, job: str, after: int) -> tuple[bool, list[StoredEvent]]:
    """Whether the job has finished, and its new events."""
    try:  # The state is read first, so a job seen as finished has all its events stored.
        return store.get(job).state in FINISHED, store.events(job, after)
    except NoSuchJob:
        return True, []
