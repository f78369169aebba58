"""The queue at work: jobs start in order of submission, side by side where they fit."""

import logging
import threading
from collections import Counter
from typing import Self

from gpuhist_dist.service.attempt import Attempt, JobLaunch, Verdict, warm_up
from gpuhist_dist.service.cluster import Cluster, ClusterStatus
from gpuhist_dist.service.folder import StateFolder
from gpuhist_dist.service.roots import Roots
from gpuhist_dist.service.store import NoSuchJob, Store

# The dispatcher is woken for all that it must do. This only paces its retries after an error.
RETRY_SECONDS = 1.0
# A job that takes its process or the scheduler down each time must not block the queue for ever.
MAX_SETBACKS = 5
SHUTDOWN = "the service was stopped"

log = logging.getLogger(__package__)


class Dispatcher:
    def __init__(self, store: Store, cluster: Cluster, roots: Roots, folder: StateFolder) -> None:
        self._store, self.cluster, self._roots, self._folder = store, cluster, roots, folder
        self._running: dict[str, tuple[Attempt, threading.Thread]] = {}
        self._setbacks: Counter[str] = Counter()  # in a row, without getting any further
        self._furthest: Counter[str] = Counter()
        self.verdicts: Counter[str] = Counter()
        self._woken = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._dispatch, name="dispatcher")
        cluster.on_change = self.wake

    def wake(self) -> None:
        self._woken.set()

    def busy_workers(self) -> int:
        return sum(len(attempt.order.workers) for attempt, _ in list(self._running.values()))

    def __enter__(self) -> Self:
        self._store.recover(())
        warm_up()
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
                sighting = self.cluster.latest
                self._review(sighting)
                while sighting and not self._closing and self._start_next(sighting):
                    pass
            except Exception:  # such as a full disk
                log.exception("the queue is held up")
            self._woken.wait(RETRY_SECONDS)

    def _review(self, sighting: ClusterStatus | None) -> None:
        running = dict(self._running)
        self._store.recover(running)
        for job in self._store.ids("running"):
            attempt, _ = running[job]
            if sighting is None or sighting.identity != attempt.order.cluster.identity:
                attempt.stop("the scheduler was lost")
            elif self._store.get(job).cancel_requested:
                attempt.stop("the job was cancelled")

    def _start_next(self, sighting: ClusterStatus) -> bool:
        """No job overtakes the first in the queue, so a large one is never starved."""
        running = [attempt for attempt, _ in list(self._running.values())]
        if any(attempt.stopped_for for attempt in running):  # it may return to the head
            return False
        if not (queued := self._store.ids("queued", 1)) or queued[0] in self._running:
            return False
        try:
            job = self._store.get(queued[0])
        except NoSuchJob:
            return True
        taken = [worker for attempt in running for worker in attempt.order.workers]
        count = min(job.job.get("workers", len(sighting.workers)), len(sighting.workers))
        # A job that names no number has the whole cluster, even if that grows.
        exclusive = any("workers" not in attempt.order.fields for attempt in running)
        if exclusive or not 0 < count <= len(sighting.workers) - len(taken):
            return False
        if self._store.start(job.id, count):
            free = tuple(worker for worker in sighting.workers if worker not in taken)
            order = JobLaunch(job.id, job.job, free[:count], sighting, self._roots, self._folder)
            attempt = Attempt(order, self._store)
            thread = threading.Thread(target=self._attend, args=(attempt,), name=f"job {job.id}")
            self._running[job.id] = attempt, thread
            log.info("job %s (%r) is running on %d worker(s)", job.id, job.name, count)
            thread.start()
        return True

    def _attend(self, attempt: Attempt) -> None:
        job = attempt.order.job
        try:
            self._conclude(job, self._unless_hopeless(attempt, attempt.run()))
        except Exception:  # the job is still marked as running, so the next review recovers it
            log.exception("job %s is held up", job)
        finally:
            del self._running[job]
            self.wake()

    def _unless_hopeless(self, attempt: Attempt, verdict: Verdict) -> Verdict:
        job = attempt.order.job
        if verdict.kind != "interrupted" or self._store.get(job).cancel_requested:
            return verdict
        if attempt.furthest > self._furthest[job]:
            self._furthest[job], self._setbacks[job] = attempt.furthest, 0
        self._setbacks[job] += verdict.details != SHUTDOWN
        if self._setbacks[job] < MAX_SETBACKS:
            return verdict
        return Verdict("failed", f"{verdict.details}, {MAX_SETBACKS} times without progress")

    def _conclude(self, job: str, verdict: Verdict) -> None:
        self.verdicts[verdict.kind] += 1
        reason = "" if verdict.kind == "succeeded" else f": {verdict.details!r}"
        log.info("job %s %s%s", job, verdict.kind, reason)
        if verdict.kind == "succeeded":
            self._store.succeed(job, *verdict.details)
        elif verdict.kind == "failed":
            self._store.fail(job, verdict.details)
        elif self._store.interrupt(job, verdict.details) == "queued":
            return
        del self._setbacks[job], self._furthest[job]
        # A failed job keeps its checkpoints, which may hold hours of work, until it is deleted.
        if verdict.kind != "failed":
            self._folder.discard_checkpoints(job)
