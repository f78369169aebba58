"""Runs the queue, by carrying out the instructions of a `QueueState`."""

import contextlib
import functools
import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

from gpuhist_dist.errors import StorageError
from gpuhist_dist.service.cluster import ClusterStatus, ClusterSupervisor
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.errors import NoSuchJob
from gpuhist_dist.service.job_process import JobProcess
from gpuhist_dist.service.messages import AttemptResult, JobLaunch
from gpuhist_dist.service.queue_order import QueuedJob, Turns
from gpuhist_dist.service.queue_state import RETRY_SECONDS, QueueState
from gpuhist_dist.service.records import Health, JobSummary, StorageProblem
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import Store
from gpuhist_dist.service.waiting import QueueConditions, QueuePlaces

log = logging.getLogger(__package__)


class Dispatcher:
    def __init__(
        self, store: Store, cluster: ClusterSupervisor, roots: DataRoots, folder: StateFolder
    ) -> None:
        self._store, self.cluster, self._roots, self._folder = store, cluster, roots, folder
        self._state = QueueState(Turns(store.users_by_last_start()))
        self._explained: tuple[object, QueuePlaces] | None = None
        self._explaining = threading.Lock()
        self._processes: dict[str, JobProcess] = {}
        self._unstored: set[str] = set()  # jobs whose result could not be stored
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.attempt_counts: Counter[str] = Counter()
        self.storage_problem: StorageProblem | None = None
        self._thread = threading.Thread(target=self._dispatch, name="dispatcher")
        cluster.on_change = self.wake

    def wake(self) -> None:
        self._events.put(lambda: None)

    def busy_workers(self) -> int:
        attempts = list(self._state.attempts.values())
        return sum(len(each.allocation.workers) for each in attempts if each.result is None)

    def health(self) -> Health:
        status, storage = self.cluster.latest, self.storage_problem
        return Health(
            status="degraded" if storage else "ok",
            cluster="ready" if status and len(status.workers) > len(status.paused) else "waiting",
            storage=storage,
        )

    @property
    def conditions(self) -> QueueConditions:
        workers = len(self.cluster.workers)
        return QueueConditions(
            self._state.turns, workers, self.busy_workers(), self.storage_problem
        )

    def add_waiting(self, *jobs: JobSummary) -> None:
        """Give each queued job its place in the queue, and the reason why it waits."""
        if queued := [job for job in jobs if job.state == "queued"]:
            with self._explaining:
                inputs = (self._store.queued(), self.conditions)
                if self._explained is None or inputs != self._explained[0]:
                    self._explained = (inputs, QueuePlaces(*inputs))
                for job in queued:
                    job.waiting = self._explained[1].explain(job.id)

    def unstored_model(self, job: str) -> bytes | None:
        attempt = self._state.attempts.get(job)
        return attempt.result.model if attempt and attempt.result else None

    def __enter__(self) -> Self:
        with contextlib.suppress(StorageError):  # each tick tries again
            self._store.recover(())
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._events.put(self._state.close)
        self._thread.join()  # each process is killed at its deadline

    def _dispatch(self) -> None:
        ticked = time.monotonic()
        # A job whose result finds no room resumes from its checkpoint at the next start.
        while not self._state.closing or self._state.attempts.keys() - self._unstored:
            before, ticked = ticked, time.monotonic()
            status = self.cluster.latest
            try:
                for action, job, argument in self._state.tick(
                    ticked - before, status, *self._read()
                ):
                    if action == "start":
                        assert status is not None
                        self._start(job, argument, status)
                    elif action == "store":
                        self._store_result(job, argument)
                    else:
                        self._processes[job].send_signal(action)
            except Exception:
                log.exception("the queue cannot advance")
            with contextlib.suppress(queue.Empty):
                self._events.get(timeout=RETRY_SECONDS)()
                while True:
                    self._events.get_nowait()()

    def _read(self) -> tuple[Sequence[QueuedJob], list[str]]:
        """The jobs that could start, and the running jobs that users have cancelled."""
        problem = self._folder.problem()
        if problem is None and (self._unstored or not self._store.is_writable()):
            problem = "failing"
        if problem != self.storage_problem:
            log.warning("the state folder is %s", problem or "usable again")
            self.storage_problem = problem
        queued: Sequence[QueuedJob] = ()
        cancelled = []
        with contextlib.suppress(StorageError, NoSuchJob):
            cancelled = [
                job for job in self._state.attempts if self._store.get(job).cancel_requested
            ]
            if problem is None:
                self._folder.reserve_room()
                self._store.recover(self._state.attempts)
                queued = self._store.queued()
        return queued, cancelled

    def _start(self, job: str, workers: tuple[str, ...], status: ClusterStatus) -> None:
        try:
            if self._store.start(job, len(workers)):
                found = self._store.get(job)
                launch = JobLaunch(job, found.job, workers, status, self._roots, self._folder)
                self._processes[job] = JobProcess(
                    launch,
                    self._store,
                    lambda done: self._events.put(functools.partial(self._state.heard, job, done)),
                    lambda kept: self._events.put(functools.partial(self._state.keep, job, kept)),
                    lambda end: self._events.put(functools.partial(self._state.ended, job, end)),
                )
                log.info("job %s (%r) is running on %d worker(s)", job, found.name, len(workers))
            self.wake()  # for the next in the queue
        finally:
            if job not in self._processes:
                self._state.removed(job, queued=True)

    def _store_result(self, job: str, ended: AttemptResult) -> None:
        queued = False
        try:
            self._processes[job].store_updates()
            if ended.model is not None:
                self._folder.save_model(job, ended.model)
            if ended.kind == "interrupted" or ended.kind == "suspended":
                suspended = ended.kind == "suspended"
                queued = self._store.interrupt(job, ended.reason, suspended) == "queued"
            else:
                self._store.finish(
                    job, ended.kind, ended.reason or None, ended.result, ended.scores
                )
        except Exception as error:
            if job not in self._unstored:
                log.error("the result of job %s is kept until it can be stored: %s", job, error)
            self._unstored.add(job)
            return
        self._unstored.discard(job)
        del self._processes[job]
        self._state.removed(job, queued)
        self.attempt_counts[ended.kind] += 1
        log.info("job %s %s%s", job, ended.kind, ended.reason and f": {ended.reason!r}")
        if ended.kind == "succeeded":  # any other may be retried from its checkpoint
            self._folder.discard_checkpoints(job)
        self.wake()
