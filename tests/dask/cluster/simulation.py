"""The real state machines of a fit, in a simulated Dask cluster whose time and faults are seeded.

Each step is one tick of the scheduler. Messages to a client are late by a random number of steps,
and those from the coordinator and from the client's own futures may overtake each other.
"""

import collections
import itertools
import random
from dataclasses import dataclass, field

from gpuhist_dist.dask.cluster.fit_state import FitState
from gpuhist_dist.dask.cluster.lease_table import Evict, LeaseTable, Send, WorkerView
from gpuhist_dist.dask.cluster.messages import Message, ReportLost, ShardMoved
from gpuhist_dist.dask.cluster.rank import TIMEOUTS_TO_STOP
from gpuhist_dist.errors import StorageError, TrainingStopped
from gpuhist_dist.training.progress import Round

TICK, TIMEOUT, ROUNDS = 0.5, 3.0, 8


@dataclass
class Worker:
    status: str = "running"
    last_seen: float = 0.0
    frozen: bool = False
    busy_until: float = 0.0  # with somebody's task
    stuck_rank: tuple | None = None  # its lease, and from when on it is reported


@dataclass
class Attempt:
    name: str
    from_coordinator: collections.deque = field(default_factory=collections.deque)
    from_futures: collections.deque = field(default_factory=collections.deque)
    inputs_at: float | None = None
    awaits_shards: bool = False
    workers: list = field(default_factory=list)
    ranks: dict = field(default_factory=dict)  # of those that have not ended: whether each joined
    next_round: int = 0
    silent_for: float = 0.0
    scheduler_silent_for: float = 0.0


class Fit:
    """Plays the driver: it carries out the instructions, and is the journal."""

    def __init__(self, world, client):
        self.world, self.client, rng = world, client, world.rng
        self.max_workers, self.max_restarts = rng.choice([None, None, 1, 2]), rng.choice([0, 1, 3])
        self.state = FitState(TIMEOUT, self.max_restarts)
        self.rounds, self.restarts, self.restarts_in_a_row = [], 0, 0
        self.attempt = self.result = self.error = None
        self.has_shards = self.disk_full = self.cancelled = False
        self.suspended_until = self.stuck_until = 0.0
        self.pinned_to = rng.choice([None, None, None, *world.workers])
        self.workers_needed, self.waits = rng.choice([1, 1, 2, 4]), 0
        self.carry_out(self.state.start())

    @property
    def ended(self):
        return self.result is not None or self.error is not None

    def handle(self, message):
        self.carry_out(self.state.handle(message))
        if message.kind == "event":  # the journal's rounds are the model that an error carries
            assert message.details.epoch in self.rounds, "a round that arrived was not kept"

    def carry_out(self, instructions):
        for action, argument in instructions:
            assert not self.ended
            try:
                reply = getattr(self, action)(argument)
            except (StorageError, ConnectionError) as error:
                return self.handle(Message("error", None, error))
            if reply:
                self.handle(reply)
        return None

    def call(self, event, *arguments):
        if self.world.scheduler_frozen or self.attempt.name not in self.world.table.leases:
            return  # the client's polls find that out
        self.world.apply(event, self.attempt.name, *arguments)

    def open_lease(self, _):
        assert self.attempt is None, "the last lease is still open"
        world = self.world
        if world.scheduler_frozen:
            raise ConnectionError
        self.attempt = world.attempts[name] = Attempt(name := f"lease-{next(world.numbers)}")
        self.attempt.inputs_at = world.now + world.rng.choice([0, 0, 1, 3 * TIMEOUT])
        world.apply("open", name, self.client, TIMEOUT, "fit")

    def request_workers(self, _):
        self.call("request_workers", self.max_workers)

    def check_memory(self, workers):
        enough = len(workers) >= self.workers_needed
        self.waits += not enough
        return Message("memory-enough" if enough else "memory-short", None, workers)

    def place_rows(self, workers):
        if self.has_shards and self.world.rng.random() < 0.3:
            self.has_shards = False
            return Message("inputs-released")
        self.attempt.workers, reused, self.has_shards = list(workers), self.has_shards, True
        return Message("placed", None, (list(workers), reused))

    def wait_for_shards(self, _):
        self.attempt.awaits_shards = True

    def start_ranks(self, _):
        self.attempt.ranks = dict.fromkeys(range(len(self.attempt.workers)), False)
        self.attempt.next_round = len(self.rounds)

    def record(self, event):
        self.rounds.append(event.epoch)
        self.restarts_in_a_row = 0
        if self.disk_full:
            raise StorageError("no space left")

    def warn_of_restart(self, text):
        assert text.endswith(f"after round {len(self.rounds)}")
        self.restarts += 1
        self.restarts_in_a_row += 1
        assert self.restarts_in_a_row <= self.max_restarts

    def check_workers(self, _):
        self.call("check_workers")

    def evict(self, target):
        self.world.apply("evict", *target)

    def drop_shards(self, _):
        self.has_shards = False

    def close_lease(self, _):
        if self.attempt:
            self.call("close")
            del self.world.attempts[self.attempt.name]
        self.attempt = None

    def finish(self, results):
        self.result = results

    def fail(self, error):
        if "max_restarts" in str(error):
            assert self.restarts_in_a_row == self.max_restarts
        self.error = error

    def step(self):
        world, attempt = self.world, self.attempt
        if world.now < self.suspended_until:
            return
        if world.scheduler_frozen:
            attempt.scheduler_silent_for += TICK
        elif attempt.name in world.table.leases:
            world.table.poll(attempt.name)
        if attempt.scheduler_silent_for > TIMEOUT or attempt.name not in world.table.leases:
            attempt.from_coordinator.append(Message("scheduler-lost"))
        if world.now < self.stuck_until:  # its thread is held up, and its event loop is not
            return
        if self.cancelled:
            self.handle(Message("error", None, TrainingStopped()))
        while self.attempt is attempt and world.rng.random() < 0.9:
            queues = [each for each in (attempt.from_coordinator, attempt.from_futures) if each]
            if not queues:
                self.handle(Message("tick", None, TICK))
                break
            self.handle(world.rng.choice(queues).popleft())


class World:
    def __init__(self, seed):
        self.rng, self.numbers, self.now = random.Random(seed), itertools.count(), 0.0
        self.table, self.scheduler_frozen = LeaseTable(), False
        self.workers, self.attempts, self.fits, self.cut_links = {}, {}, [], set()
        self.evicted, self.leaving_at = [], {}
        self.backlog, self.backlog_moves = 0, True
        for _ in range(self.rng.randint(1, 4)):
            self.add_worker()

    @property
    def running_fits(self):
        return [fit for fit in self.fits if not fit.ended]

    def apply(self, event, *arguments):
        """Plays the coordinator."""
        workers = self.workers.items()
        views = {name: WorkerView(name, w.status, w.last_seen) for name, w in workers}
        self.table.observe(views, self.backlog)
        getattr(self.table, event)(*arguments)
        instructions, self.table.instructions = self.table.instructions, []
        for each in instructions:
            if isinstance(each, Send) and each.lease in self.attempts:
                self.attempts[each.lease].from_coordinator.append(each.message)
            elif isinstance(each, Evict):
                self.evicted.append(self.workers[each.worker])
                self.leaving_at[each.worker] = self.now
        leased = [worker for lease in self.table.holders for worker in lease.workers]
        assert len(leased) == len(set(leased)), "a worker is leased twice"

    def remove(self, name):
        if self.workers.pop(name, None):
            self.apply("remove_worker", name)

    def step(self):
        self.now += TICK
        if self.backlog and self.backlog_moves and not self.table.cluster_is_held:
            self.backlog -= 1
        if not self.scheduler_frozen:
            for name in [name for name, when in self.leaving_at.items() if when <= self.now]:
                del self.leaving_at[name]
                self.remove(name)
            for worker in self.workers.values():
                worker.last_seen = worker.last_seen if worker.frozen else self.now
            for name, worker in self.workers.items():
                if worker.stuck_rank and worker.stuck_rank[1] <= self.now and not worker.frozen:
                    self.apply("report_stuck", worker.stuck_rank[0], name)
            blocked = {}
            for fit in self.running_fits:
                if fit.attempt.name in self.table.leases and (reason := self.run_tasks(fit)):
                    blocked[fit.attempt.name] = reason
            self.apply("tick", TICK, 2 * TICK, blocked)
        for fit in self.running_fits:
            fit.step()

    def why_blocked(self, task, name):
        worker = self.workers.get(name)
        if worker and worker.status == "paused":
            return Message("worker-paused", name)
        if not worker or worker.status == "leaving":
            return Message("task-pinned", task, [name])
        return None

    def can_run(self, name):
        worker = self.workers.get(name)
        free = worker and not worker.frozen and worker.busy_until <= self.now
        return free and worker.status == "running" and not worker.stuck_rank

    def run_tasks(self, fit):
        """Plays Dask and the ranks. Returns why a task that is awaited cannot start."""
        attempt = fit.attempt
        if attempt.inputs_at is not None:
            if fit.pinned_to and not self.can_run(fit.pinned_to):
                return self.why_blocked("load", fit.pinned_to)
            if attempt.inputs_at <= self.now and any(map(self.can_run, self.workers)):
                attempt.inputs_at = None
                attempt.from_futures.append(Message("inputs-ready"))
        if attempt.awaits_shards and all(map(self.can_run, attempt.workers)):
            attempt.awaits_shards = False
            attempt.from_futures.append(Message("shards-ready"))
        for rank, joined in attempt.ranks.items():
            if not joined and self.can_run(attempt.workers[rank]):
                attempt.ranks[rank] = True
                self.apply("join", attempt.name, rank, None)
        self.run_ranks(attempt)
        waiting = [attempt.workers[rank] for rank, joined in attempt.ranks.items() if not joined]
        names = attempt.workers if attempt.awaits_shards else waiting
        return next(filter(None, (self.why_blocked("gpuhist-rank", name) for name in names)), None)

    def run_ranks(self, attempt):
        phase, names = self.table.leases[attempt.name].phase, attempt.workers
        live = [
            rank
            for rank, joined in attempt.ranks.items()
            if joined and names[rank] in self.workers and not self.workers[names[rank]].frozen
        ]
        unheard = {
            rank: tuple(
                peer
                for peer in attempt.ranks
                if peer not in live or frozenset((names[rank], names[peer])) in self.cut_links
            )
            for rank in live
        }
        if phase == "stopped" or (phase == "running" and len(attempt.ranks) < len(names)):
            for rank in live:
                self.end_rank(attempt, rank, "interrupted", ("the attempt is over", ()))
        elif phase != "running" or not live:
            return
        elif any(unheard.values()):
            attempt.silent_for += TICK
            for rank in live if attempt.silent_for > TIMEOUT else ():
                self.end_rank(attempt, rank, "interrupted", ("heard nothing", unheard[rank]))
        elif attempt.next_round < ROUNDS:
            self.send_round(attempt)
        else:
            for rank in self.rng.sample(live, len(live)):
                self.end_rank(attempt, rank, "done", rank)

    def send_round(self, attempt):
        message = Message("event", 0, Round(attempt.next_round, [], [], [], [], {}, {}, False))
        self.apply("report", attempt.name, [message], None)
        assert message in attempt.from_coordinator, "a round was not sent on"
        attempt.next_round += 1

    def end_rank(self, attempt, rank, outcome, details):
        del attempt.ranks[rank]
        if attempt.name in self.table.leases:
            self.apply("report", attempt.name, [Message(outcome, rank, details)], outcome)

    # What can happen. Each is given a worker and a fit under way, chosen at random.

    def add_worker(self, name=None, fit=None):
        self.workers[f"worker-{next(self.numbers)}"] = Worker(last_seen=self.now)

    def add_fit(self, name=None, fit=None):
        self.fits.append(Fit(self, self.rng.choice("ab")))
        self.fits[-1].has_shards = self.rng.random() < 0.3

    def kill(self, name, fit):
        self.remove(name)

    def retire(self, name, fit):
        self.workers[name].status = "leaving"
        self.leaving_at.setdefault(name, self.now + self.rng.choice([0, 1, 2 * TIMEOUT, 1e9]))

    def freeze_or_thaw(self, name, fit):
        self.workers[name].frozen ^= True

    def pause_or_resume(self, name, fit):
        worker = self.workers[name]
        worker.status = {"running": "paused", "paused": "running"}.get(worker.status, "leaving")

    def occupy(self, name, fit):
        self.workers[name].busy_until = self.now + 3 * TIMEOUT

    def submit_tasks(self, name, fit):
        self.backlog, self.backlog_moves = self.rng.randint(1, 12), self.rng.random() < 0.7

    def cut_link(self, name, fit):
        if others := sorted(self.workers.keys() - {name}):
            self.cut_links.add(frozenset((name, self.rng.choice(others))))

    def restart_cluster(self, name, fit):
        self.apply("restart_cluster")
        for attempt in self.attempts.values():
            attempt.from_futures.append(Message("cluster-restarted"))
        for old in list(self.workers):
            self.leaving_at[old] = self.now + self.rng.choice([0, 1, 2])
            self.add_worker()

    def restart_scheduler(self, name, fit):
        self.table, self.workers = LeaseTable(), {}
        self.add_worker()

    def freeze_scheduler(self, name, fit):
        self.scheduler_frozen = True

    def disconnect_client(self, name, fit):
        self.apply("remove_client", fit.client)

    def suspend_client(self, name, fit):
        fit.suspended_until = self.now + self.rng.choice([1, 2 * TIMEOUT])

    def hold_up_client(self, name, fit):
        fit.stuck_until = self.now + 2 * TIMEOUT

    def cancel(self, name, fit):
        fit.cancelled = True

    def fail_write(self, name, fit):
        fit.disk_full = True

    def fail_read(self, name, fit):
        if fit.attempt.inputs_at is not None or fit.attempt.workers:
            fit.attempt.from_futures.append(Message("task-failed", None, OSError("slow down")))

    def fail_rank(self, name, fit):
        if attempt := fit.attempt if fit.attempt.ranks else None:
            rank, kind = self.rng.choice(list(attempt.ranks)), self.rng.randrange(4)
            if kind == 0:
                del attempt.ranks[rank]
                attempt.from_futures.append(Message("task-failed", None, ReportLost("unheard")))
            else:
                outcome = "connect-failed" if kind == 1 else "raised"
                lease = self.table.leases.get(attempt.name)
                training = lease and lease.phase == "running" and attempt.next_round < ROUNDS
                self.end_rank(attempt, rank, outcome, ShardMoved() if kind == 2 else KeyError())
                if training and 0 in attempt.ranks:  # the news has overtaken rank 0's last round
                    self.send_round(attempt)

    def leave_rank_stuck(self, name, fit):
        """One rank raises, and another never notices."""
        attempt = fit.attempt
        if len(attempt.ranks) > 1 and all(attempt.ranks.values()):
            raising, stuck = self.rng.sample(list(attempt.ranks), 2)
            if worker := self.workers.get(attempt.workers[stuck]):
                worker.stuck_rank = attempt.name, self.now + TIMEOUTS_TO_STOP * TIMEOUT
            del attempt.ranks[stuck]
            self.end_rank(attempt, raising, "raised", KeyError())

    def happen(self, event):
        if self.workers and self.running_fits and not self.scheduler_frozen:
            event(self, self.rng.choice(list(self.workers)), self.rng.choice(self.running_fits))

    def run_until_ended(self, seconds):
        deadline = self.now + seconds
        while self.running_fits and self.now < deadline:
            self.step()
