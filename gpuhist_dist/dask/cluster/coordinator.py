"""The scheduler plugin that connects a `LeaseTable` to Dask, to clients and to ranks.

Health checks and cancellation cannot be tasks, since a rank takes a Dask-CUDA worker's only thread.
Nor can they be Dask events, which the scheduler keeps. So all sides call one handler here.
"""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.core import Status
from distributed.scheduler import TaskState, WorkerState, heartbeat_interval

from gpuhist_dist.dask.cluster.backlog import Backlog
from gpuhist_dist.dask.cluster.lease_table import Evict, LeaseTable, Send, WorkerView
from gpuhist_dist.dask.cluster.messages import Message, RankOutcome
from gpuhist_dist.version import __version__

HANDLER = "gpuhist"
# Waiting calls return this often, which tells their callers that the scheduler is alive.
POLL_SECONDS = 1.0
TICK_SECONDS = 0.25
MISSED_HEARTBEATS = 4
NANNY_SECONDS = 60
# A worker with a task in one of these states has a thread at work, or soon will.
BUSY_STATES = ("ready", "constrained", "executing", "cancelled", "resumed")


@dataclass
class Mailbox:
    """What a lease's client and ranks have yet to fetch, and what wakes their calls."""

    function: bytes = b""  # what the ranks run, pickled
    watched: set[Any] = field(default_factory=set)  # the keys of the tasks that the client awaits
    messages: list[tuple[Any, ...]] = field(default_factory=list)
    has_messages: asyncio.Event = field(default_factory=asyncio.Event)
    joining_over: asyncio.Event = field(default_factory=asyncio.Event)
    stopped: asyncio.Event = field(default_factory=asyncio.Event)


class Coordinator(SchedulerPlugin):
    name = "gpuhist-coordinator"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        if HANDLER in scheduler.handlers:
            return
        self.scheduler = scheduler
        self.table = LeaseTable()
        self._backlog = Backlog(scheduler)
        self._mailboxes: dict[str, Mailbox] = {}
        self._ticking = False
        self._tasks: set[asyncio.Task[None]] = set()
        scheduler.handlers[HANDLER] = self._handle

    async def _handle(self, call: str, lease: str, **arguments: Any) -> Any:
        """A call about a lease that is closed gets None."""
        if call in ("open", "report_stuck") or lease in self._mailboxes:
            return await getattr(self, f"on_{call}")(lease, **arguments)
        return None

    def _apply(self, event: Callable[..., None], *arguments: Any, **named: Any) -> None:
        """Give the table an event, and carry out its instructions."""
        table = self.table
        workers = {name: _view(each) for name, each in self.scheduler.workers.items()}
        table.observe(workers, self._backlog.size(table.cluster_is_held))
        event(*arguments, **named)
        instructions, table.instructions = table.instructions, []
        for instruction in instructions:
            if isinstance(instruction, Evict):
                self._in_background(self._evict(*instruction))
                continue
            mailbox, lease = self._mailboxes[instruction.lease], table.leases.get(instruction.lease)
            if isinstance(instruction, Send):
                mailbox.messages.append(tuple(instruction.message))
                mailbox.has_messages.set()
                continue
            mailbox.joining_over.set()
            if lease is None or lease.phase == "stopped":
                mailbox.stopped.set()
        for closed in self._mailboxes.keys() - table.leases.keys():
            self._mailboxes.pop(closed).has_messages.set()

    # Calls from the client

    async def on_open(self, lease: str, **arguments: Any) -> str:
        self._mailboxes[lease] = Mailbox()
        self._apply(self.table.open, lease, **arguments)
        if not self._ticking:
            self._ticking = True
            self._in_background(self._tick())
        return __version__

    async def on_close(self, lease: str) -> None:
        self._apply(self.table.close, lease)

    async def on_watch(self, lease: str, keys: list[Any]) -> None:
        self._mailboxes[lease].watched = set(keys)

    async def on_request_workers(self, lease: str, **request: Any) -> None:
        self._apply(self.table.request_workers, lease, **request)

    async def on_set_function(self, lease: str, function: bytes) -> None:
        self._mailboxes[lease].function = function

    async def on_receive(self, lease: str) -> list[tuple[Any, ...]]:
        self.table.poll(lease)
        mailbox = self._mailboxes[lease]
        await _is_set_within(POLL_SECONDS, mailbox.has_messages)
        mailbox.has_messages.clear()
        messages, mailbox.messages = mailbox.messages, []
        return messages

    async def on_check_workers(self, lease: str) -> None:
        self._apply(self.table.check_workers, lease)

    async def on_evict(self, lease: str, worker: str, reason: str) -> None:
        self._apply(self.table.evict, worker, reason)

    # Calls from the ranks. The reply "wait" means to call again, and None means to stop.

    async def on_join(self, lease: str, rank: int, address: Any) -> Any:
        self._apply(self.table.join, lease, rank, address)
        mailbox, addresses = self._mailboxes[lease], self.table.leases[lease].addresses
        if not await _is_set_within(POLL_SECONDS, mailbox.joining_over):
            return "wait"
        if mailbox.stopped.is_set():
            return None
        return [addresses[rank] for rank in sorted(addresses)], mailbox.function

    async def on_wait_for_stop(self, lease: str) -> str | None:
        stopped = await _is_set_within(POLL_SECONDS, self._mailboxes[lease].stopped)
        return None if stopped else "wait"

    async def on_send(
        self, lease: str, messages: list[Message], outcome: RankOutcome | None
    ) -> None:
        self._apply(self.table.report, lease, messages, outcome)

    async def on_report_stuck(self, lease: str, worker: str) -> None:
        self._apply(self.table.report_stuck, lease, worker)

    # Calls from Dask

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._apply(self.table.remove_client, client)

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        self._apply(self.table.remove_worker, worker)

    def restart(self, scheduler: Scheduler) -> None:
        self._apply(self.table.restart_cluster)

    async def _tick(self) -> None:
        try:
            while self._mailboxes:
                began = time.monotonic()
                await asyncio.sleep(TICK_SECONDS)
                min_timeout = MISSED_HEARTBEATS * heartbeat_interval(len(self.scheduler.workers))
                self._apply(self.table.tick, time.monotonic() - began, min_timeout, self._blocked())
        finally:
            self._ticking = False

    def _blocked(self) -> dict[str, Message]:
        """For each lease that awaits a task which depends on one that cannot start, the reason."""
        blocked: dict[str, Message] = {}
        watching = {name: box.watched for name, box in self._mailboxes.items() if box.watched}
        seen: set[TaskState] = set()
        starting = [keys for name, keys in watching.items() if self.table.is_starting(name)]
        causes = itertools.chain(
            _tasks_that_cannot_start(self.scheduler),
            _tasks_that_lack_inputs(self.scheduler, itertools.chain(*starting)),
        )
        for first, reason in causes if watching else ():
            stack = [first]
            while stack:
                if (task := stack.pop()) not in seen:
                    seen.add(task)
                    stack += task.waiters or ()
                    reached = {name: reason for name, keys in watching.items() if task.key in keys}
                    blocked = reached | blocked  # the first reason is the surest
            if len(blocked) == len(watching):
                break
        return blocked

    async def _evict(self, address: str, restart: bool) -> None:
        if (worker := self.scheduler.workers.get(address)) is None:
            return
        nanny = worker.nanny if restart else None
        stimulus = f"gpuhist-evict-{time.time()}"
        await self.scheduler.remove_worker(address, stimulus_id=stimulus, close=not nanny)
        if nanny:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(NANNY_SECONDS):
                    await self.scheduler.rpc(nanny).restart(reason="gpuhist-silent")

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _view(worker: WorkerState) -> WorkerView:
    if worker.status != Status.paused:
        running = worker.status == Status.running
        return WorkerView(worker.server_id, "running" if running else "leaving", worker.last_seen)
    # A task that has seceded may be the very one that waits for this worker.
    busy = any(task not in worker.long_running for task in worker.executing)
    activity = worker.last_seen if busy else worker.memory.spilled
    memory = worker.memory.process, worker.memory_limit
    return WorkerView(worker.server_id, "paused", worker.last_seen, activity, memory)


def _tasks_that_cannot_start(scheduler: Scheduler) -> Iterator[tuple[TaskState, Message]]:
    paused = {
        name: each for name, each in scheduler.workers.items() if each.status == Status.paused
    }
    for address, worker in paused.items():
        for task in worker.processing - worker.executing.keys():
            yield task, Message("worker-paused", address)
    for task in scheduler.unrunnable:
        if allowed := sorted(map(str, task.worker_restrictions or task.host_restrictions or ())):
            if waiting_for := [address for address in allowed if address in paused]:
                yield task, Message("worker-paused", waiting_for[0])
            elif not task.loose_restrictions:
                yield task, Message("task-pinned", task.prefix.name, allowed)


def _tasks_that_lack_inputs(
    scheduler: Scheduler, keys: Iterable[Any]
) -> Iterator[tuple[TaskState, Message]]:
    """Dask tries for ever to fetch an input, and waits for ever for one whose last copy was
    dropped. The second is sought only among the inputs of `keys`.

    The details are what changes when a result arrives, and what stays alike during one transfer.
    """
    for task in filter(None, map(scheduler.tasks.get, keys)):
        if any(each.state == "memory" and not each.who_has for each in task.waiting_on or ()):
            yield task, Message("input-missing", None, (None, time.monotonic()))
    for worker in scheduler.running:
        counts, transfer = (worker.metrics.get(name, {}) for name in ("task_counts", "transfer"))
        if not any(map(counts.get, BUSY_STATES)):
            under_way = transfer.get("incoming_count")
            ended = transfer["incoming_count_total"] - under_way if under_way else worker.last_seen
            held = worker.address, len(worker.has_what), worker.nbytes
            for task in worker.processing - worker.long_running:
                yield task, Message("input-missing", worker.address, (held, ended))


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
