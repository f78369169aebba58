"""Runs the queue: jobs start in order of submission, side by side where they fit."""

import logging
import threading
from collections import Counter
from typing import Self

from gpuhist_dist.allocation import Allocation, allocate
from gpuhist_dist.service.cluster import ClusterStatus, ClusterSupervisor
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.job_process import JobProcess
from gpuhist_dist.service.messages import AttemptResult, JobLaunch
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import NoSuchJob, Store

# The dispatcher is woken for all that it must do. This only paces its retries after an error.
RETRY_SECONDS = 1.0
# A job that takes its process or the scheduler down each time must not block the queue for ever.
MAX_INTERRUPTIONS = 5
SHUTDOWN = "the service was stopped"

log = logging.getLogger(__package__)


class Dispatcher:
    def __init__(
        self, store: Store, cluster: ClusterSupervisor, roots: DataRoots, folder: StateFolder
    ) -> None:
        self._store, self.cluster, self._roots, self._folder = store, cluster, roots, folder
        self._running: dict[str, tuple[JobProcess, threading.Thread]] = {}
        self._interruptions: Counter[str] = Counter()  # in a row, without getting any further
        self._max_done: Counter[str] = Counter()
        self.attempt_counts: Counter[str] = Counter()
        self._woken = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._dispatch, name="dispatcher")
        cluster.on_change = self.wake

    def wake(self) -> None:
        self._woken.set()

    def busy_workers(self) -> int:
        return sum(len(attempt.launch.workers) for attempt, _ in list(self._running.values()))

    def __enter__(self) -> Self:
        self._store.recover(())
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing = True
        self.wake()
        self._thread.join()
        running = list(self._running.values())
        for attempt, _ in running:
            attempt.stop(SHUTDOWN)
        for _, thread in running:
            thread.join()

    def _dispatch(self) -> None:
        while not self._closing:
            self._woken.clear()
            try:
                status = self.cluster.latest
                self._stop_unwanted(status)
                while status and not self._closing and self._start_next(status):
                    pass
            except Exception:  # such as a full disk
                log.exception("the queue cannot advance")
            self._woken.wait(RETRY_SECONDS)

    def _stop_unwanted(self, status: ClusterStatus | None) -> None:
        running = dict(self._running)
        self._store.recover(running)
        for job in self._store.ids("running"):
            attempt, _ = running[job]
            if status is None or status.identity != attempt.launch.cluster.identity:
                attempt.stop("the scheduler was lost")
            elif self._store.get(job).cancel_requested:
                attempt.stop("the job was cancelled")

    def _start_next(self, status: ClusterStatus) -> bool:
        """No job overtakes the first in the queue, so a large one is never starved."""
        running = [attempt for attempt, _ in list(self._running.values())]
        if any(attempt.stop_reason for attempt in running):  # it may return to the head
            return False
        if not (queued := self._store.ids("queued", 1)) or queued[0] in self._running:
            return False
        try:
            job = self._store.get(queued[0])
        except NoSuchJob:
            return True
        held = [
            Allocation(one.launch.workers, "workers" not in one.launch.fields) for one in running
        ]
        if not (allocation := allocate(job.job.get("workers"), status.workers, held)):
            return False
        workers = allocation.workers
        if self._store.start(job.id, len(workers)):
            launch = JobLaunch(job.id, job.job, workers, status, self._roots, self._folder)
            attempt = JobProcess(launch, self._store)
            thread = threading.Thread(
                target=self._run_attempt, args=(attempt,), name=f"job {job.id}"
            )
            self._running[job.id] = attempt, thread
            log.info("job %s (%r) is running on %d worker(s)", job.id, job.name, len(workers))
            thread.start()
        return True

    def _run_attempt(self, attempt: JobProcess) -> None:
        job = attempt.launch.job
        try:
            self._store_result(job, self._fail_if_stuck(attempt, attempt.run()))
        except Exception:  # the job is still marked as running, so the dispatcher requeues it
            log.exception("the result of job %s could not be stored", job)
        finally:
            del self._running[job]
            self.wake()

    def _fail_if_stuck(self, attempt: JobProcess, result: AttemptResult) -> AttemptResult:
        job = attempt.launch.job
        if result.kind != "interrupted" or self._store.get(job).cancel_requested:
            return result
        if attempt.max_done > self._max_done[job]:
            self._max_done[job], self._interruptions[job] = attempt.max_done, 0
        self._interruptions[job] += result.details != SHUTDOWN
        if self._interruptions[job] < MAX_INTERRUPTIONS:
            return result
        return AttemptResult(
            "failed", f"{result.details}, {MAX_INTERRUPTIONS} times without progress"
        )

    def _store_result(self, job: str, result: AttemptResult) -> None:
        self.attempt_counts[result.kind] += 1
        reason = "" if result.kind == "succeeded" else f": {result.details!r}"
        log.info("job %s %s%s", job, result.kind, reason)
        if result.kind == "succeeded":
            self._store.succeed(job, *result.details)
        elif result.kind == "failed":
            self._store.fail(job, result.details)
        elif self._store.interrupt(job, result.details) == "queued":
            return
        del self._interruptions[job], self._max_done[job]
        # A failed job keeps its checkpoints, which may hold hours of work, until it is deleted.
        if result.kind != "failed":
            self._folder.discard_checkpoints(job)
