"""The scheduler plugin that leases workers, watches their health and passes messages to clients.

Health checks and cancellation cannot be tasks, since a rank takes a Dask-CUDA worker's only thread.
Nor can they be Dask events, which the scheduler keeps. So all sides call one handler here.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Coroutine
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.core import Status
from distributed.scheduler import heartbeat_interval

from gpuhist_dist.allocation import WorkerQueue
from gpuhist_dist.dask.cluster.messages import Message, RankOutcome
from gpuhist_dist.version import __version__

HANDLER = "gpuhist"
# Waiting calls return this often, which tells their callers that the scheduler is alive.
POLL_SECONDS = 1.0
TICK_SECONDS = 0.25
MISSED_HEARTBEATS = 4

# A fault, and the worker's address or the lease's name that may have it.
Suspicion = tuple[str, str]


class LeaseState:
    """The scheduler's record of a lease, from before it has workers until its client closes it."""

    def __init__(self, name: str, client: str, timeout: float) -> None:
        self.name, self.client, self.timeout = name, client, timeout
        self.workers: tuple[str, ...] = ()
        self.function = b""  # what the ranks run, pickled
        self.addresses: dict[int, Any] = {}  # where the ranks that have joined listen
        self.ranks_done = 0
        self.client_polls = 0
        self.outbox: list[Message] = []
        self.has_messages = asyncio.Event()
        self.joining_over = asyncio.Event()  # all ranks have joined, or the lease is stopped
        self.stopped = asyncio.Event()

    def send(self, *messages: Message) -> None:
        self.outbox += messages
        self.has_messages.set()

    def stop(self, *messages: Message) -> None:
        self.send(*messages)
        self.stopped.set()
        self.joining_over.set()


class Coordinator(SchedulerPlugin):
    name = "gpuhist-coordinator"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        if HANDLER in scheduler.handlers:
            return
        self.scheduler = scheduler
        self.leases: dict[str, LeaseState] = {}
        self.queue = WorkerQueue()
        self._watching = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._eviction_reasons: dict[str, str] = {}
        scheduler.handlers[HANDLER] = self._handle

    @property
    def holders(self) -> list[LeaseState]:
        return [self.leases[name] for name in self.queue.held]

    async def _handle(self, call: str, lease: str, **arguments: Any) -> Any:
        if call == "open":
            return self._open(lease, **arguments)
        if call == "close":
            return self._close(lease)
        if lease not in self.leases:
            return None
        return await getattr(self, f"on_{call}")(self.leases[lease], **arguments)

    def _open(self, name: str, client: str, timeout: float) -> str:
        self.leases[name] = LeaseState(name, client, timeout)
        if not self._watching:
            self._watching = True
            self._in_background(self._watch())
        return __version__

    def _close(self, name: str) -> None:
        if lease := self.leases.get(name):
            lease.stop()
            self._release(lease)
            del self.leases[name]

    # Calls from the client

    async def on_request_workers(self, lease: LeaseState, max_workers: int | None) -> None:
        self.queue.request(lease.name, lease.client, max_workers)
        self._grant()

    async def on_set_function(self, lease: LeaseState, function: bytes) -> None:
        lease.function = function

    async def on_receive(self, lease: LeaseState) -> list[Message]:
        lease.client_polls += 1
        await _is_set_within(POLL_SECONDS, lease.has_messages)
        lease.has_messages.clear()
        messages, lease.outbox = lease.outbox, []
        return messages

    async def on_check_workers(self, lease: LeaseState) -> None:
        """Send "workers-checked" once each worker has sent a heartbeat, or was reported lost."""
        self._in_background(self._check_workers(lease))

    async def on_evict(self, lease: LeaseState, worker: str, reason: str) -> None:
        await self._evict(worker, reason)

    # Calls from the ranks. The reply "wait" means to call again, and None means to stop.

    async def on_join(self, lease: LeaseState, rank: int, address: Any) -> Any:
        lease.addresses[rank] = address
        if len(lease.addresses) == len(lease.workers):
            lease.joining_over.set()
        if not await _is_set_within(POLL_SECONDS, lease.joining_over):
            return "wait"
        if lease.stopped.is_set():
            return None
        return [lease.addresses[rank] for rank in range(len(lease.workers))], lease.function

    async def on_wait_for_stop(self, lease: LeaseState) -> str | None:
        return None if await _is_set_within(POLL_SECONDS, lease.stopped) else "wait"

    async def on_send(
        self, lease: LeaseState, messages: list[Message], outcome: RankOutcome | None
    ) -> None:
        lease.send(*messages)
        if outcome == "done":
            lease.ranks_done += 1
            if lease.ranks_done == len(lease.workers):
                self._release(lease)
        elif outcome:
            lease.stop()

    # Sharing the workers

    def _grant(self) -> None:
        if not self.queue.waiting:
            return
        workers = self.scheduler.workers
        paused = {name for name, worker in workers.items() if worker not in self.scheduler.running}
        for name, allocation in self.queue.grant(list(workers), paused).items():
            lease = self.leases[name]
            lease.workers = allocation.workers
            lease.send(("granted", None, {each: workers[each].server_id for each in lease.workers}))

    def _release(self, lease: LeaseState) -> None:
        self.queue.release(lease.name)
        self._grant()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for lease in list(self.leases.values()):
            if lease.client == client:
                self._close(lease.name)
        self.queue.forget_client(client)

    # Health

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        reason = self._eviction_reasons.pop(worker, "is gone")
        for lease in self.leases.values():
            if worker in lease.workers:
                lease.stop(("worker-lost", worker, reason))

    async def _watch(self) -> None:
        """Time is counted in ticks, so that a stall of the scheduler itself expires no timeout."""
        signals: dict[Suspicion, Any] = {}
        stalled: dict[Suspicion, float] = {}  # for how many seconds each signal has not changed
        try:
            while self.leases:
                began = time.monotonic()
                await asyncio.sleep(TICK_SECONDS)
                tick = min(time.monotonic() - began, 2 * TICK_SECONDS)
                before, signals = signals, self._health_signals()
                stalled = {
                    key: stalled[key] + tick if before.get(key) == value else 0.0
                    for key, value in signals.items()
                }
                self._grant()
                await self._enforce_timeouts(stalled)
        finally:
            self._watching = False

    def _health_signals(self) -> dict[Suspicion, Any]:
        """Values that keep changing, or are absent, while all is well."""
        signals: dict[Suspicion, Any] = {}
        for address, worker in self.scheduler.workers.items():
            signals["worker-silent", address] = worker.last_seen
            if worker.status == Status.paused:
                signals["worker-paused", address] = True
        for name, lease in self.leases.items():
            if not self.scheduler.running and not lease.workers:
                signals["no-workers", name] = True
            training = lease.joining_over.is_set() and not lease.stopped.is_set()
            if name in self.queue.held and not training:  # it needs its client in order to go on
                signals["client-silent", name] = lease.client_polls
        return signals

    async def _enforce_timeouts(self, stalled: dict[Suspicion, float]) -> None:
        min_seconds = MISSED_HEARTBEATS * heartbeat_interval(len(self.scheduler.workers))
        for (fault, subject), seconds in stalled.items():
            if seconds <= min_seconds:
                continue
            holder = next((lease for lease in self.holders if subject in lease.workers), None)
            if fault == "worker-silent":
                # One fit's short timeout must not cost another its workers.
                timeouts = [each.timeout for each in ([holder] if holder else self.leases.values())]
                if seconds > (timeout := max(timeouts, default=math.inf)):
                    reason = f"gave no sign of life for {timeout:g} s"
                    await self._evict(subject, reason, restart=True)
            elif fault == "worker-paused":
                if holder and seconds > holder.timeout and not holder.joining_over.is_set():
                    holder.stop(("worker-paused", subject, None))
            elif (lease := self.leases.get(subject)) and seconds > lease.timeout:
                lease.stop(("no-workers" if fault == "no-workers" else "client-silent", None, None))
                self._release(lease)

    async def _evict(self, address: str, reason: str, restart: bool = False) -> None:
        """Dask recomputes a worker's data only once the worker is removed."""
        if (worker := self.scheduler.workers.get(address)) is None:
            return
        nanny = worker.nanny if restart else None
        self._eviction_reasons[address] = reason
        stimulus = f"gpuhist-evict-{time.time()}"
        await self.scheduler.remove_worker(address, stimulus_id=stimulus, close=not nanny)
        if nanny:
            self._in_background(self._restart(nanny))

    async def _restart(self, nanny: str) -> None:
        with contextlib.suppress(OSError):
            await asyncio.wait_for(self.scheduler.rpc(nanny).restart(reason="gpuhist-silent"), 60)

    async def _check_workers(self, lease: LeaseState) -> None:
        workers = self.scheduler.workers
        # The next heartbeat may have been on its way already; the one after it was not.
        for _ in range(2):
            seen = {name: workers[name].last_seen for name in lease.workers if name in workers}
            while any(name in workers and workers[name].last_seen == seen[name] for name in seen):
                await asyncio.sleep(TICK_SECONDS / 5)
        lease.send(("workers-checked", None, None))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def _is_set_within(seconds: float, event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def call(scheduler: Any, timeout: float, name: str, lease: str, /, **arguments: Any) -> Any:
    """Call the coordinator through a client's or a worker's connection to the scheduler."""
    request = getattr(scheduler, HANDLER)(call=name, lease=lease, **arguments)
    return await wait_for_reply(request, timeout)


async def wait_for_reply(request: Awaitable[Any], timeout: float) -> Any:
    """The timeout is counted in polls, so a caller that was itself suspended goes on waiting."""
    pending = asyncio.ensure_future(request)
    try:
        for _ in range(math.ceil(timeout / POLL_SECONDS) + 1):
            await asyncio.wait([pending], timeout=POLL_SECONDS)
            if pending.done():
                return pending.result()
        raise TimeoutError
    finally:
        pending.cancel()
