"""The life of the service's jobs under thousands of orders of events, without a process."""

import collections
import random
from dataclasses import dataclass

import pytest

from gpuhist_dist.service.cluster import ClusterStatus
from gpuhist_dist.service.messages import AttemptResult
from gpuhist_dist.service.queue_order import MAX_OVERTAKES, QueuedJob, Turns
from gpuhist_dist.service.queue_state import (
    MAX_INTERRUPTIONS,
    MAX_SILENT_SECONDS,
    MAX_TICK_SECONDS,
    PROTECTED_SECONDS,
    STOPPING_SECONDS,
    QueueState,
)

ROUNDS = 6
TICKS_TO_KILL = int((MAX_SILENT_SECONDS + STOPPING_SECONDS) / MAX_TICK_SECONDS) + 5


@dataclass
class Job:
    max_workers: int | None
    doomed: bool  # its process always dies
    owner: str
    priority: int
    state: str = "queued"
    suspensions: int = 0
    done: int = 0
    starts: int = 0
    cancelled: bool = False
    finished_work: bool = False
    stored: AttemptResult | None = None


@dataclass
class Process:
    workers: tuple
    frozen: bool = False
    terminated: bool = False


class Service:
    """Plays the dispatcher, the store and the jobs' processes."""

    def __init__(self, seed):
        self.rng, self.state = random.Random(seed), QueueState()
        self.jobs, self.processes, self.disk_full = {}, {}, False
        self.restart_scheduler(None)

    def in_state(self, state):
        return [name for name, job in self.jobs.items() if job.state == state]

    def step(self):
        for name, process in list(self.processes.items()):
            if not process.frozen:
                self.run(name, self.jobs[name], process)
        queued = [] if self.disk_full else self.in_state("queued")
        jobs = [(name, self.jobs[name]) for name in queued]
        queue = [QueuedJob(name, job.max_workers, job.owner, job.priority) for name, job in jobs]
        cancelled = [name for name in self.in_state("running") if self.jobs[name].cancelled]
        for action, name, argument in self.state.tick(2, self.cluster, queue, cancelled):
            getattr(self, action)(name, argument)
        busy = [worker for process in self.processes.values() for worker in process.workers]
        assert len(busy) == len(set(busy)), "a worker is given to two jobs"

    def run(self, name, job, process):
        if job.doomed or (process.terminated and self.rng.random() < 0.7):
            self.kill(name, None)
        elif job.done < ROUNDS:
            job.done += 1
            self.state.heard(name, job.done)
        else:
            job.finished_work, kind = True, self.rng.choice(["succeeded", "succeeded", "failed"])
            del self.processes[name]
            self.state.ended(name, AttemptResult(kind, "", "a result", {}, b"a model"))

    def start(self, name, workers):
        assert name not in self.processes and set(workers) <= set(self.cluster.workers)
        if self.rng.random() < 0.05:  # the store refuses
            return self.state.removed(name, queued=True)
        self.jobs[name].state, self.processes[name] = "running", Process(workers)
        self.jobs[name].starts += 1
        return None

    def terminate(self, name, _):
        self.processes[name].terminated = True

    def kill(self, name, _=None):
        if self.processes.pop(name, None):
            self.state.ended(name, AttemptResult("interrupted", "killed"))

    def store(self, name, result):
        job = self.jobs[name]
        if not self.disk_full:
            again = "cancelled" if job.cancelled else "queued"
            stopped = result.kind in ("interrupted", "suspended")
            job.state, job.stored = again if stopped else result.kind, result
            job.suspensions += result.kind == "suspended"
            self.state.removed(name, job.state == "queued")

    # What can happen. Each is given a job, chosen at random.

    def submit(self, name):
        choice = self.rng.choice
        job = Job(
            choice([None, 1, 1, 2, 5]), self.rng.random() < 0.1, choice("xy"), choice([0, 0, 1])
        )
        self.jobs[str(len(self.jobs))] = job

    def cancel(self, name):
        job = self.jobs[name]
        job.cancelled, job.state = True, "cancelled" if job.state == "queued" else job.state

    def freeze(self, name):
        if name in self.processes:
            self.processes[name].frozen = True

    def fill_or_empty_disk(self, name):
        self.disk_full ^= True

    def lose_scheduler(self, name):
        self.cluster = None

    def restart_scheduler(self, name):
        self.cluster = ClusterStatus("cluster", "address", str(self.rng.random()), tuple("abc"))

    def change_workers(self, name):
        if self.cluster:
            workers = tuple(self.rng.sample("abcde", self.rng.randint(0, 4)))
            self.cluster = self.cluster._replace(workers=workers, paused=workers[:1])


EVENTS = 3 * [Service.submit] + [Service.cancel, Service.kill, Service.freeze]
EVENTS += [Service.fill_or_empty_disk, Service.change_workers]
EVENTS += [Service.lose_scheduler, Service.restart_scheduler, Service.restart_scheduler]


def disturbed(seed):
    service = Service(seed)
    service.submit(None)
    for _ in range(service.rng.randint(1, 30)):
        while service.rng.random() < 0.35:
            service.rng.choice(EVENTS)(service, service.rng.choice(list(service.jobs)))
        service.step()
    return service


def test_every_job_ends_once_there_is_room_and_none_loses_its_model():
    endings = collections.Counter()
    for seed in range(2000):
        service = disturbed(seed)
        service.disk_full = False
        if not (service.cluster and service.cluster.workers):
            service.restart_scheduler(None)
        for _ in range(TICKS_TO_KILL + 30 * len(service.jobs)):
            if service.in_state("queued") or service.in_state("running"):
                service.step()
        assert not (service.in_state("queued") or service.state.attempts), seed
        for job in service.jobs.values():
            endings[job.state, job.finished_work] += 1
            assert not job.finished_work or job.stored.model == b"a model", seed
            if job.state == "failed" and not job.finished_work:
                assert job.starts - job.suspensions >= MAX_INTERRUPTIONS, seed
            assert not job.doomed or job.starts - job.suspensions <= MAX_INTERRUPTIONS, seed
    assert len(endings) == 4 and min(endings.values()) > 100


def test_closing_ends_every_process_in_time_and_starts_none():
    for seed in range(500):
        service = disturbed(seed)
        starts = [job.starts for job in service.jobs.values()]
        service.state.close()
        for _ in range(int(STOPPING_SECONDS / MAX_TICK_SECONDS) + 2):
            service.step()
        assert not service.processes, seed
        assert [job.starts for job in service.jobs.values()] == starts, seed


def test_a_job_that_is_slow_but_alive_is_never_stopped():
    state, cluster = QueueState(), ClusterStatus("cluster", "address", "1", ("a",))
    assert state.tick(0, cluster, [QueuedJob("job", None)], ()) == [("start", "job", ("a",))]
    for _ in range(1000):
        state.heard("job", 0)
        assert state.tick(10 * MAX_SILENT_SECONDS, cluster, [], ()) == []


FOUR_WORKERS = ClusterStatus("cluster", "address", "1", tuple("abcd"))


def running(*jobs, turns=None):
    state = QueueState(turns)
    for job in jobs:
        assert state.tick(0, FOUR_WORKERS, [job], ())[0].action == "start"
    return state


def suspended(state, job):
    instructions = state.tick(2, FOUR_WORKERS, [job], ())
    assert {each.action for each in instructions} <= {"terminate"}
    return {each.job for each in instructions}


@pytest.mark.parametrize(
    ("workers", "priority", "expected"),
    [
        (1, 0, {"low"}),
        (2, 0, set()),  # suspending the one lower job would not be enough
        (2, 1, {"low", "late"}),
        (3, 1, {"low", "early", "late"}),
        (None, 1, set()),  # a prediction has no checkpoint to resume from
    ],
)
def test_only_as_many_jobs_are_suspended_as_make_room(workers, priority, expected):
    state = running(
        QueuedJob("prediction", 1, priority=-5, suspendable=False),
        QueuedJob("low", 1, priority=-1),
        QueuedJob("early", 1),
        QueuedJob("late", 1),
    )
    assert suspended(state, QueuedJob("new", workers, priority=priority)) == expected


def test_a_job_never_fails_for_being_suspended():
    state, job = QueueState(), QueuedJob("job", None)
    for _ in range(2 * MAX_INTERRUPTIONS):
        state.tick(0, FOUR_WORKERS, [job], ())
        assert suspended(state, QueuedJob("urgent", 1, priority=1)) == {"job"}
        state.ended("job", AttemptResult("interrupted", "asked to stop"))
        assert state.attempts["job"].result.kind == "suspended"
        state.removed("job", queued=True)


def test_an_overdue_job_reads_its_rows_and_trains_a_while_before_it_is_suspended():
    state = running(QueuedJob("job", None), turns=Turns((), {"job": MAX_OVERTAKES}))
    urgent = QueuedJob("urgent", 1, priority=1)
    for done, ticks in ((0, PROTECTED_SECONDS), (1, PROTECTED_SECONDS // 2 - 1)):
        for _ in range(ticks):
            state.heard("job", done)
            assert not suspended(state, urgent)
    assert suspended(state, urgent) == {"job"}
