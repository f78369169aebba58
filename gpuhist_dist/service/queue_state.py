"""The life of the service's jobs: when each starts, is stopped, is stored, and has failed for good.

This is a state machine without I/O or a clock. Each public method is an event, and `tick` returns
instructions for the dispatcher.

    queued -> running -> (stopping) -> ended -> stored, as finished or as queued again

A process has a deadline while it runs and while it stops. A result waits for room on the disk
without one, since it may hold the only copy of a model.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gpuhist_dist.allocation import Allocation, allocate
from gpuhist_dist.service.cluster import ClusterStatus
from gpuhist_dist.service.messages import AttemptResult
from gpuhist_dist.service.queue_order import QueuedJob, Start, Turns, in_order

MAX_SILENT_SECONDS = 120  # a thread of the job's process gives a sign of life every second
STOPPING_SECONDS = 20  # for saving a checkpoint
RETRY_SECONDS = 1.0
# A longer tick counts as this, so that a stall of the service itself expires no deadline.
MAX_TICK_SECONDS = 2.0
# A job that takes its process or the scheduler down each time must not block the queue for ever.
MAX_INTERRUPTIONS = 5
# An overdue job is not suspended until it has trained for this long. Reading rows does not count.
PROTECTED_SECONDS = 600
SHUTDOWN = "the service was stopped"


class JobInstruction(NamedTuple):
    action: Literal["start", "terminate", "kill", "store"]
    job: str
    argument: Any = None  # the workers to start on, or the result to store


@dataclass
class Attempt:
    allocation: Allocation
    scheduler: str  # its identity
    deadline: float  # for a sign of life, for stopping, or for the next try at storing
    priority: int
    protected_until: float  # from suspension
    overdue: bool  # its protection ends a while after its first new round
    max_done: int = 0
    cancelled: bool = False
    stop_reason: str | None = None
    suspended: bool = False
    result: AttemptResult | None = None  # once its process has ended


class QueueState:
    def __init__(self, turns: Turns | None = None) -> None:
        self.turns = turns or Turns()
        self.attempts: dict[str, Attempt] = {}
        self.closing = False
        self._now = 0.0
        self._interruptions: Counter[str] = Counter()  # in a row, without getting any further
        self._max_done: Counter[str] = Counter()

    def heard(self, job: str, done: int) -> None:
        attempt = self.attempts[job]
        attempt.max_done = max(attempt.max_done, done)
        if attempt.overdue and done > self._max_done[job]:
            attempt.protected_until = min(attempt.protected_until, self._now + PROTECTED_SECONDS)
        if attempt.stop_reason is None:
            attempt.deadline = self._now + MAX_SILENT_SECONDS

    def keep(self, job: str, n_workers: int) -> None:
        """The job has chosen its layout, and other jobs may have the rest of its workers."""
        attempt = self.attempts[job]
        attempt.allocation = Allocation(attempt.allocation.workers[:n_workers], exclusive=False)

    def ended(self, job: str, result: AttemptResult) -> None:
        attempt = self.attempts[job]
        if attempt.stop_reason and result.result is None:  # finished work outranks a late stop
            result = AttemptResult(
                "suspended" if attempt.suspended else "interrupted", attempt.stop_reason
            )
        if attempt.max_done > self._max_done[job]:
            self._max_done[job], self._interruptions[job] = attempt.max_done, 0
        if result.kind == "interrupted" and not attempt.cancelled:
            self._interruptions[job] += result.reason != SHUTDOWN
            if self._interruptions[job] >= MAX_INTERRUPTIONS:
                reason = f"{result.reason}, {MAX_INTERRUPTIONS} times without progress"
                result = AttemptResult("failed", reason)
        attempt.result, attempt.deadline = result, self._now

    def removed(self, job: str, queued: bool) -> None:
        """Its result is stored, or it could not be started."""
        del self.attempts[job]
        if not queued:
            del self._interruptions[job], self._max_done[job]
            self.turns = self.turns.without(job)

    def close(self) -> None:
        self.closing = True

    def tick(
        self,
        seconds: float,
        cluster: ClusterStatus | None,
        queued: Sequence[QueuedJob],
        cancelled: Collection[str],
    ) -> list[JobInstruction]:
        """`queued` has the oldest job first, and is empty if none can start for want of storage."""
        self._now += min(seconds, MAX_TICK_SECONDS)
        instructions = []
        for job, attempt in self.attempts.items():
            attempt.cancelled |= job in cancelled
            if attempt.result is None and attempt.stop_reason is None:
                if reason := self._reason_to_stop(attempt, cluster):
                    instructions.append(self._stop(job, reason))
            elif self._now >= attempt.deadline:
                attempt.deadline = self._now + RETRY_SECONDS
                action: Literal["store", "kill"] = "store" if attempt.result else "kill"
                instructions.append(JobInstruction(action, job, attempt.result))
        # One that is stopping or has ended may return to the head of the queue.
        settled = not any(each.stop_reason or each.result for each in self.attempts.values())
        if cluster and settled and not self.closing:
            for first in itertools.islice(in_order(queued, self.turns), 1):
                instructions += self._serve(first, cluster)
        return instructions

    def _stop(self, job: str, reason: str) -> JobInstruction:
        attempt = self.attempts[job]
        attempt.stop_reason, attempt.deadline = reason, self._now + STOPPING_SECONDS
        return JobInstruction("terminate", job)

    def _reason_to_stop(self, attempt: Attempt, cluster: ClusterStatus | None) -> str | None:
        if self.closing:
            return SHUTDOWN
        if cluster is None or cluster.identity != attempt.scheduler:
            return "the scheduler was lost"
        if attempt.cancelled:
            return "the job was cancelled"
        if self._now > attempt.deadline:
            return f"the job's process gave no sign of life for {MAX_SILENT_SECONDS} s"
        return None

    def _serve(self, first: Start, cluster: ClusterStatus) -> list[JobInstruction]:
        """No job overtakes the first in the queue, so a large one is never starved."""
        job = first.job
        if allocation := self._allocate(job, cluster, ()):
            self.turns = first.turns
            self.attempts[job.id] = Attempt(
                allocation,
                cluster.identity,
                self._now + MAX_SILENT_SECONDS,
                job.priority,
                math.inf if first.overdue or not job.suspendable else -math.inf,
                first.overdue and job.suspendable,
            )
            return [JobInstruction("start", job.id, allocation.workers)]
        instructions = []
        for other in self._to_suspend(first, cluster):
            self.attempts[other].suspended = True
            instructions.append(self._stop(other, f"suspended for job {job.id} of {job.owner}"))
        return instructions

    def _to_suspend(self, first: Start, cluster: ClusterStatus) -> list[str]:
        """Jobs of lower priority whose workers let this one start; none if all are too few."""
        chosen = [
            job
            for job, attempt in self.attempts.items()
            if attempt.priority < first.priority and attempt.protected_until <= self._now
        ]
        if not self._allocate(first.job, cluster, chosen):
            return []
        # Spare the higher priorities first, and of equal ones the job that started earlier.
        for job in sorted(chosen, key=lambda job: -self.attempts[job].priority):
            if self._allocate(first.job, cluster, others := [one for one in chosen if one != job]):
                chosen = others
        return chosen

    def _allocate(
        self, job: QueuedJob, cluster: ClusterStatus, without: Collection[str]
    ) -> Allocation | None:
        held = [each.allocation for name, each in self.attempts.items() if name not in without]
        # Paused workers count: a job then fails and names one, and the queue moves on.
        return allocate(job.max_workers, cluster.workers, held)
