"""What runs on the scheduler: whose turn it is, who is alive, and the post to the client.

Health checks and cancellation cannot be tasks, since a rank takes a Dask-CUDA worker's only thread.
Nor can they be Dask events, which the scheduler keeps. So all sides call one handler here.
"""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Awaitable, Coroutine
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.core import Status
from distributed.scheduler import heartbeat_interval

from gpuhist_dist.version import __version__

HANDLER = "gpuhist"
# Waiting calls return this often, which tells their callers that the scheduler is alive.
POLL_SECONDS = 1.0
TICK_SECONDS = 0.25
MISSED_HEARTBEATS = 4

Message = tuple[str, Any, Any]  # what happened, to which rank or worker, and the details


class Lease:
    """One attempt of one fit, from before it has the workers until its client closes it."""

    def __init__(self, client: str, timeout: float) -> None:
        self.client, self.timeout = client, timeout
        self.max_workers: int | None = None
        self.workers: list[str] = []
        self.job = b""
        self.addresses: dict[int, Any] = {}
        self.finished = 0
        self.letters: list[Message] = []
        self.has_post, self.met, self.stopped = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.polls = 0

    def post(self, *letters: Message) -> None:
        self.letters += letters
        self.has_post.set()

    def stop(self, *letters: Message) -> None:
        self.post(*letters)
        self.stopped.set()
        self.met.set()


class Coordinator(SchedulerPlugin):
    name = "gpuhist-coordinator"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        if HANDLER in scheduler.handlers:
            return
        self.scheduler = scheduler
        self.turns: dict[str, Lease] = {}
        self.waiting: list[Lease] = []
        self.holders: list[Lease] = []
        self._last_served: dict[str, int] = {}
        self._tickets = itertools.count(1)
        self._watching = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._evictions: dict[str, str] = {}
        scheduler.handlers[HANDLER] = self._handle

    async def _handle(self, call: str, turn: str, **arguments: Any) -> Any:
        if call == "open":
            return self._open(turn, **arguments)
        if call == "close":
            return self._close(turn)
        if turn not in self.turns:
            return None
        return await getattr(self, f"on_{call}")(self.turns[turn], **arguments)

    def _open(self, name: str, client: str, timeout: float) -> str:
        self.turns[name] = Lease(client, timeout)
        if not self._watching:
            self._watching = True
            self._in_background(self._watch())
        return __version__

    def _close(self, name: str) -> None:
        if turn := self.turns.pop(name, None):
            turn.stop()
            self._step_aside(turn)

    # Calls from the client

    async def on_ask(self, turn: Lease, max_workers: int | None = None) -> None:
        turn.max_workers = max_workers
        self.waiting.append(turn)
        self._grant()

    async def on_launch(self, turn: Lease, job: bytes) -> None:
        turn.job = job

    async def on_collect(self, turn: Lease) -> list[Message]:
        turn.polls += 1
        await _within(POLL_SECONDS, turn.has_post)
        turn.has_post.clear()
        letters, turn.letters = turn.letters, []
        return letters

    async def on_roll_call(self, turn: Lease) -> None:
        """Post "present" once each worker has answered, or has been posted as lost."""
        self._in_background(self._roll_call(turn))

    async def on_evict(self, turn: Lease, worker: str, reason: str) -> None:
        await self._evict(worker, reason)

    # Calls from the ranks. None tells them to stop.

    async def on_join(self, turn: Lease, rank: int, address: Any) -> Any:
        turn.addresses[rank] = address
        if len(turn.addresses) == len(turn.workers):
            turn.met.set()
        if not await _within(POLL_SECONDS, turn.met):
            return "wait"
        if turn.stopped.is_set():
            return None
        return [turn.addresses[rank] for rank in range(len(turn.workers))], turn.job

    async def on_watch(self, turn: Lease) -> str | None:
        return None if await _within(POLL_SECONDS, turn.stopped) else "wait"

    async def on_post(self, turn: Lease, letters: list[Message], outcome: str | None) -> None:
        turn.post(*letters)
        if outcome == "done":
            turn.finished += 1
            if turn.finished == len(turn.workers):
                self._step_aside(turn)
        elif outcome:
            turn.stop()

    # Sharing

    def _grant(self) -> None:
        """A fit takes all its workers at once, so two can never each wait for the other's."""
        if not self.waiting or not self.scheduler.running:
            return
        # Clients take turns, so one with many fits queued does not starve another.
        turn = min(self.waiting, key=lambda turn: self._last_served.get(turn.client, 0))
        taken = {address for holder in self.holders for address in holder.workers}
        free = [worker for worker in self.scheduler.running if worker.address not in taken]
        count = min(turn.max_workers or len(self.scheduler.running), len(self.scheduler.running))
        if len(free) < count or any(one.max_workers is None for one in self.holders):
            return
        if self.holders and turn.max_workers is None:
            return
        self.waiting.remove(turn)
        self._last_served[turn.client] = next(self._tickets)
        self.holders.append(turn)
        workers = {worker.address: worker.server_id for worker in free[:count]}
        turn.workers = list(workers)
        turn.post(("granted", None, workers))
        self._grant()

    def _step_aside(self, turn: Lease) -> None:
        if turn in self.waiting:
            self.waiting.remove(turn)
        if turn in self.holders:
            self.holders.remove(turn)
            self._grant()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._last_served.pop(client, None)
        for name, turn in list(self.turns.items()):
            if turn.client == client:
                self._close(name)

    # Health

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        reason = self._evictions.pop(worker, "is gone")
        for turn in self.turns.values():
            if worker in turn.workers:
                turn.stop(("lost", worker, reason))

    async def _watch(self) -> None:
        """Durations are counted in ticks, so a scheduler that was itself stalled blames nobody."""
        unchanged: dict[Any, tuple[Any, float]] = {}
        try:
            while self.turns:
                began = time.monotonic()
                await asyncio.sleep(TICK_SECONDS)
                tick = min(time.monotonic() - began, 2 * TICK_SECONDS)
                unchanged = {
                    subject: (sign, before[1] + tick if before[0] == sign else 0.0)
                    for subject, sign in self._signs().items()
                    for before in [unchanged.get(subject, (None, 0.0))]
                }
                self._grant()
                await self._judge({subject: seconds for subject, (_, seconds) in unchanged.items()})
        finally:
            self._watching = False

    def _signs(self) -> dict[Any, Any]:
        """Values that keep changing, or are absent, while all is well."""
        signs: dict[Any, Any] = {}
        for address, worker in self.scheduler.workers.items():
            signs["silent", address] = worker.last_seen
            if worker.status == Status.paused:
                signs["paused", address] = True
        for name, turn in self.turns.items():
            if not self.scheduler.running and not turn.workers:
                signs["deserted", name] = True
            if turn in self.holders and (turn.stopped.is_set() or not turn.met.is_set()):
                signs["abandoned", name] = turn.polls
        return signs

    async def _judge(self, durations: dict[Any, float]) -> None:
        least = MISSED_HEARTBEATS * heartbeat_interval(len(self.scheduler.workers))
        for (state, subject), seconds in durations.items():
            if seconds <= least:
                continue
            holder = next((turn for turn in self.holders if subject in turn.workers), None)
            if state == "silent":
                # One fit's short timeout must not cost another its workers.
                timeouts = [turn.timeout for turn in ([holder] if holder else self.turns.values())]
                if seconds > (timeout := max(timeouts, default=math.inf)):
                    reason = f"gave no sign of life for {timeout:g} s"
                    await self._evict(subject, reason, restart=True)
            elif state == "paused":
                if holder and seconds > holder.timeout and not holder.met.is_set():
                    holder.stop(("paused", subject, None))
            elif (stalled := self.turns.get(subject)) and seconds > stalled.timeout:
                stalled.stop((state, None, None))
                self._step_aside(stalled)

    async def _evict(self, address: str, reason: str, restart: bool = False) -> None:
        """Dask recomputes a worker's data only once it has given the worker up."""
        if (worker := self.scheduler.workers.get(address)) is None:
            return
        nanny = worker.nanny if restart else None
        self._evictions[address] = reason
        stimulus = f"gpuhist-evict-{time.time()}"
        await self.scheduler.remove_worker(address, stimulus_id=stimulus, close=not nanny)
        if nanny:
            self._in_background(self._restart(nanny))

    async def _restart(self, nanny: str) -> None:
        with contextlib.suppress(OSError):
            await asyncio.wait_for(self.scheduler.rpc(nanny).restart(reason="gpuhist-silent"), 60)

    async def _roll_call(self, turn: Lease) -> None:
        workers = self.scheduler.workers
        # The next heartbeat may have been on its way already; the one after it was not.
        for _ in range(2):
            seen = {name: workers[name].last_seen for name in turn.workers if name in workers}
            while any(name in workers and workers[name].last_seen == seen[name] for name in seen):
                await asyncio.sleep(TICK_SECONDS / 5)
        turn.post(("present", None, None))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def call(scheduler: Any, deadline: float, name: str, turn: str, **arguments: Any) -> Any:
    """Call the coordinator through a client's or a worker's connection to the scheduler."""
    return await answer(getattr(scheduler, HANDLER)(call=name, turn=turn, **arguments), deadline)


async def answer(request: Awaitable[Any], deadline: float) -> Any:
    """The deadline is counted in polls, so a caller that was itself suspended goes on waiting."""
    pending = asyncio.ensure_future(request)
    try:
        for _ in range(math.ceil(deadline / POLL_SECONDS) + 1):
            await asyncio.wait([pending], timeout=POLL_SECONDS)
            if pending.done():
                return pending.result()
        raise TimeoutError
    finally:
        pending.cancel()
