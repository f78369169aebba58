"""Runs the queue, by carrying out the instructions of a `QueueState`."""

import contextlib
import functools
import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Self

from gpuhist_dist.errors import StorageError
from gpuhist_dist.service.cluster import ClusterStatus, ClusterSupervisor
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.job_process import JobProcess
from gpuhist_dist.service.messages import AttemptResult, JobLaunch
from gpuhist_dist.service.queue_state import RETRY_SECONDS, QueuedJob, QueueState
from gpuhist_dist.service.records import StorageProblem
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import NoSuchJob, Store

log = logging.getLogger(__package__)


class Dispatcher:
    def __init__(
        self, store: Store, cluster: ClusterSupervisor, roots: DataRoots, folder: StateFolder
    ) -> None:
        self._store, self.cluster, self._roots, self._folder = store, cluster, roots, folder
        self._state = QueueState()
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

    def _read(self) -> tuple[QueuedJob | None, list[str]]:
        """The job to start next, and the running jobs that users have cancelled."""
        problem = self._folder.problem()
        if problem is None and (self._unstored or not self._store.is_writable()):
            problem = "failing"
        if problem != self.storage_problem:
            log.warning("the state folder is %s", problem or "usable again")
            self.storage_problem = problem
        first, cancelled = None, []
        with contextlib.suppress(StorageError, NoSuchJob):
            cancelled = [
                job for job in self._state.attempts if self._store.get(job).cancel_requested
            ]
            if problem is None:
                self._folder.reserve_room()
                self._store.recover(self._state.attempts)
                for job in self._store.ids("queued", 1):
                    first = QueuedJob(job, self._store.get(job).job.get("workers"))
        return first, cancelled

    def _start(self, job: str, workers: tuple[str, ...], status: ClusterStatus) -> None:
        try:
            if self._store.start(job, len(workers)):
                found = self._store.get(job)
                launch = JobLaunch(job, found.job, workers, status, self._roots, self._folder)
                self._processes[job] = JobProcess(
                    launch,
                    self._store,
                    lambda done: self._events.put(functools.partial(self._state.heard, job, done)),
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
            if ended.kind == "interrupted":
                queued = self._store.interrupt(job, ended.reason) == "queued"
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
        # A failed job keeps its checkpoints, which may hold hours of work, until it is deleted.
        if not queued and ended.kind != "failed":
            self._folder.discard_checkpoints(job)
        self.wake()
