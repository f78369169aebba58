"""The scheduler's half of the life of a fit: who holds which workers, and when a wait has failed.

This is a state machine without I/O or a clock. Each public method is an event, and leaves what must
be done about it in `instructions`. The coordinator connects it to Dask, and fit_state.py is the
client's half.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gpuhist_dist.allocation import WorkerQueue
from gpuhist_dist.dask.cluster.messages import Message, RankOutcome

# A longer tick counts as this, so that a stall of the scheduler itself expires no timeout.
MAX_TICK_SECONDS = 0.5

# Only a fit asks for workers, and has silent ones removed. The other two watch ordinary Dask tasks,
# and a "collection" waits for workers to arrive, as `compute` does.
Purpose = Literal["fit", "job", "collection"]
Phase = Literal[
    "reading",  # Dask computes the inputs
    "queued",
    "starting",  # it has its workers, and some ranks have yet to join
    "running",
    "stopped",
]


class WorkerView(NamedTuple):
    id: str
    status: Literal["running", "paused", "leaving"]
    last_seen: float
    activity: Any = None  # changes for as long as a paused worker runs a task or spills
    memory: tuple[int, int] = 0, 0  # of a paused worker: the bytes that it uses, and its limit


class Send(NamedTuple):
    lease: str
    message: Message


class WakeRanks(NamedTuple):
    """The lease's phase has changed."""

    lease: str


class Evict(NamedTuple):
    worker: str
    restart: bool


@dataclass
class LeaseState:
    name: str
    client: str
    timeout: float
    purpose: Purpose
    phase: Phase = "reading"
    whole_cluster: bool = False
    workers: tuple[str, ...] = ()
    addresses: dict[int, Any] = field(default_factory=dict)  # where the ranks that joined listen
    ranks_done: int = 0
    client_polls: int = 0
    # During `check_workers`, the heartbeats seen from each worker.
    heartbeats: dict[str, set[float]] | None = None


class LeaseTable:
    def __init__(self) -> None:
        self.leases: dict[str, LeaseState] = {}
        self.queue = WorkerQueue()
        self.instructions: list[Send | WakeRanks | Evict] = []
        self._workers: Mapping[str, WorkerView] = {}
        self._backlog, self._backlog_is_stuck = 0, False
        self._restarting: set[str] = set()  # the ids of workers that `client.restart()` will end
        self._eviction_reasons: dict[str, str] = {}
        # By suspected fault: a value that changes while all is well, and for how long it has not.
        self._stalls: dict[tuple[str, str], tuple[Any, float]] = {}

    @property
    def holders(self) -> list[LeaseState]:
        return [self.leases[name] for name in self.queue.held]

    @property
    def cluster_is_held(self) -> bool:
        return any(lease.whole_cluster for lease in self.holders)

    def is_starting(self, name: str) -> bool:
        return self.leases[name].phase == "starting"

    # Events from clients

    def open(self, name: str, client: str, timeout: float, purpose: Purpose) -> None:
        if not self.leases:  # nothing has ticked meanwhile
            self._stalls = {}
        self.leases[name] = LeaseState(name, client, timeout, purpose)

    def request_workers(self, name: str, max_workers: int | None, **options: Any) -> None:
        if (lease := self.leases[name]).phase == "reading":
            lease.phase, lease.whole_cluster = "queued", max_workers is None
            self.queue.request(name, lease.client, max_workers, **options)
            self._grant()

    def poll(self, name: str) -> None:
        self.leases[name].client_polls += 1

    def check_workers(self, name: str) -> None:
        """Send "workers-checked" once each worker has shown that it lives, or was reported lost."""
        lease = self.leases[name]
        lease.heartbeats = {worker: set() for worker in lease.workers}
        self._count_heartbeats(lease)

    def evict(self, worker: str, reason: str, restart: bool = False) -> None:
        """Dask recomputes a worker's data only once the worker is removed."""
        if worker in self._workers and worker not in self._eviction_reasons:
            self._eviction_reasons[worker] = reason
            self.instructions.append(Evict(worker, restart))

    def close(self, name: str) -> None:
        if lease := self.leases.get(name):
            self._end(lease)
            del self.leases[name]

    # Events from ranks

    def join(self, name: str, rank: int, address: Any) -> None:
        lease = self.leases[name]
        lease.addresses[rank] = address
        if lease.phase == "starting" and len(lease.addresses) == len(lease.workers):
            lease.phase = "running"
            self.instructions.append(WakeRanks(name))

    def report(self, name: str, messages: list[Message], outcome: RankOutcome | None) -> None:
        lease = self.leases[name]
        self.instructions += [Send(name, message) for message in messages]
        lease.ranks_done += outcome == "done"
        if lease.ranks_done == len(lease.workers):
            self._end(lease)
        elif outcome not in (None, "done"):
            self._stop(lease)

    def report_stuck(self, name: str, worker: str) -> None:
        """A rank that was told to stop has not. Only a restart frees its thread, and that is done
        only if the rank's own client or another is waiting."""
        waiting = any(lease.phase in ("reading", "starting") for lease in self.leases.values())
        if waiting or name in self.queue.held:
            self.evict(worker, "has a rank that does not stop", restart=True)

    # Events from Dask

    def observe(self, workers: Mapping[str, WorkerView], backlog: int = 0) -> None:
        """The workers as they are now, and the number of tasks that must run before another fit.

        It comes before any event that may lead to a grant.
        """
        self._workers, self._backlog = workers, backlog

    def remove_worker(self, worker: str) -> None:
        reason = self._eviction_reasons.pop(worker, None)
        for lease in self.leases.values():
            if worker in lease.workers:
                self._stop(lease, Message("worker-lost", worker, reason))

    def remove_client(self, client: str) -> None:
        names = [name for name, lease in self.leases.items() if lease.client == client]
        for name in reversed(names):  # so that none is granted what another gives back
            self.close(name)
        self.queue.forget_client(client)

    def restart_cluster(self) -> None:
        self._restarting = {view.id for view in self._workers.values()}

    def tick(self, seconds: float, min_timeout: float, blocked: Mapping[str, Message]) -> None:
        """`blocked` has, for each lease that waits for a task which Dask cannot start, the reason.

        No timeout expires before `min_timeout`, which spans a few of the workers' heartbeats.
        """
        before, self._stalls = self._stalls, {}

        def expired(fault: str, subject: str, value: Any, timeout: float) -> bool:
            last, stalled = before.get((fault, subject), (object(), 0.0))
            stalled = stalled + min(seconds, MAX_TICK_SECONDS) if last == value else 0.0
            self._stalls[fault, subject] = value, stalled
            return stalled > max(timeout, min_timeout)

        queued = [lease.timeout for lease in self.leases.values() if lease.phase == "queued"]
        deferred = bool(self._backlog and queued) and not self.cluster_is_held
        self._backlog_is_stuck = deferred and expired("backlog", "", self._backlog, min(queued))
        self._grant()
        # One fit's short timeout must not cost another its workers.
        own = {worker: lease.timeout for lease in self.holders for worker in lease.workers}
        if timeouts := [each.timeout for each in self.leases.values() if each.purpose == "fit"]:
            for worker, view in self._workers.items():
                timeout = own.get(worker, max(timeouts))
                if expired("silent", worker, view.last_seen, timeout):
                    self.evict(worker, f"gave no sign of life for {timeout:g} s", restart=True)
        for name, lease in self.leases.items():
            self._count_heartbeats(lease)
            stall = self._stall_of(lease, blocked.get(name))
            if stall and stall.kind == "input-missing":
                # One transfer may take any time. Transfers that end and bring nothing have failed.
                results, transfers = stall.details
                nothing_arrives = expired("results", name, results, 2 * lease.timeout)
                one_transfer = expired("transfers", name, transfers, lease.timeout)
                if nothing_arrives and not one_transfer:
                    self._end(lease, stall)
            elif stall:
                progress = None
                if stall.kind == "worker-paused":
                    progress = [view.activity for view in self._workers.values()]
                    stall = stall._replace(details=self._workers[stall.subject].memory)
                if expired("stalled", name, progress, lease.timeout):
                    self._end(lease, stall)
            if name in self.queue.held and lease.phase != "running":  # which needs no client
                if expired("client", name, lease.client_polls, lease.timeout):
                    self._end(lease, Message("client-silent"))
                # Its client polls, but may be stuck. It needs one timeout to find a silent worker.
                elif lease.phase == "stopped" and expired("stopped", name, 0, 3 * lease.timeout):
                    self._end(lease)

    def _stall_of(self, lease: LeaseState, blocked: Message | None) -> Message | None:
        if lease.phase in ("reading", "queued") and not self._running():
            paused = [name for name, view in self._workers.items() if view.status == "paused"]
            if paused:
                return Message("worker-paused", paused[0])
            return None if lease.purpose == "collection" else Message("no-workers")
        return blocked if lease.phase in ("reading", "starting") else None

    def _running(self) -> list[str]:
        return [
            worker
            for worker, view in self._workers.items()
            if view.status == "running"
            and view.id not in self._restarting
            and worker not in self._eviction_reasons
        ]

    def _count_heartbeats(self, lease: LeaseState) -> None:
        if lease.heartbeats is None:
            return
        present = [worker for worker in lease.heartbeats if worker in self._workers]
        for worker in present:
            lease.heartbeats[worker].add(self._workers[worker].last_seen)
        # The first is from before the check, and the second may have been on its way already.
        if all(len(lease.heartbeats[worker]) >= 3 for worker in present):
            lease.heartbeats = None
            self.instructions.append(Send(lease.name, Message("workers-checked")))

    def _grant(self) -> None:
        if not self.queue.waiting or (self._backlog and not self._backlog_is_stuck):
            return
        unusable = self._workers.keys() - self._running()
        for name, allocation in self.queue.grant(list(self._workers), unusable).items():
            lease = self.leases[name]
            lease.phase, lease.workers = "starting", allocation.workers
            ids = {worker: self._workers[worker].id for worker in lease.workers}
            self.instructions.append(Send(name, Message("granted", None, ids)))

    def _stop(self, lease: LeaseState, *messages: Message) -> None:
        """The lease keeps its workers, so that its timeout applies while the cause is sought."""
        lease.phase = "stopped"
        self.instructions += [Send(lease.name, message) for message in messages]
        self.instructions.append(WakeRanks(lease.name))

    def _end(self, lease: LeaseState, *messages: Message) -> None:
        self._stop(lease, *messages)
        self.queue.release(lease.name)
        self._grant()
