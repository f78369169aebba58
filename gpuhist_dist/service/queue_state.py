"""The life of the service's jobs: when each starts, is stopped, is stored, and has failed for good.

This is a state machine without I/O or a clock. Each public method is an event, and `tick` returns
instructions for the dispatcher.

    queued -> running -> (stopping) -> ended -> stored, as finished or as queued again

A process has a deadline while it runs and while it stops. A result waits for room on the disk
without one, since it may hold the only copy of a model.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gpuhist_dist.allocation import Allocation, allocate
from gpuhist_dist.service.cluster import ClusterStatus
from gpuhist_dist.service.messages import AttemptResult

MAX_SILENT_SECONDS = 120  # a thread of the job's process gives a sign of life every second
STOPPING_SECONDS = 20  # for saving a checkpoint
RETRY_SECONDS = 1.0
# A longer tick counts as this, so that a stall of the service itself expires no deadline.
MAX_TICK_SECONDS = 2.0
# A job that takes its process or the scheduler down each time must not block the queue for ever.
MAX_INTERRUPTIONS = 5
SHUTDOWN = "the service was stopped"


class QueuedJob(NamedTuple):
    id: str
    max_workers: int | None


class JobInstruction(NamedTuple):
    action: Literal["start", "terminate", "kill", "store"]
    job: str
    argument: Any = None  # the workers to start on, or the result to store


@dataclass
class Attempt:
    allocation: Allocation
    scheduler: str  # its identity
    deadline: float  # for a sign of life, for stopping, or for the next try at storing
    max_done: int = 0
    cancelled: bool = False
    stop_reason: str | None = None
    result: AttemptResult | None = None  # once its process has ended


class QueueState:
    def __init__(self) -> None:
        self.attempts: dict[str, Attempt] = {}
        self.closing = False
        self._now = 0.0
        self._interruptions: Counter[str] = Counter()  # in a row, without getting any further
        self._max_done: Counter[str] = Counter()

    def heard(self, job: str, done: int) -> None:
        attempt = self.attempts[job]
        attempt.max_done = max(attempt.max_done, done)
        if attempt.stop_reason is None:
            attempt.deadline = self._now + MAX_SILENT_SECONDS

    def ended(self, job: str, result: AttemptResult) -> None:
        attempt = self.attempts[job]
        if attempt.stop_reason and result.result is None:  # finished work outranks a late stop
            result = AttemptResult("interrupted", attempt.stop_reason)
        if result.kind == "interrupted" and not attempt.cancelled:
            if attempt.max_done > self._max_done[job]:
                self._max_done[job], self._interruptions[job] = attempt.max_done, 0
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

    def close(self) -> None:
        self.closing = True

    def tick(
        self,
        seconds: float,
        cluster: ClusterStatus | None,
        first: QueuedJob | None,
        cancelled: Collection[str],
    ) -> list[JobInstruction]:
        """`first` is the head of the queue, or None if no job can start for want of storage."""
        self._now += min(seconds, MAX_TICK_SECONDS)
        instructions = []
        for job, attempt in self.attempts.items():
            attempt.cancelled |= job in cancelled
            if attempt.result is None and attempt.stop_reason is None:
                attempt.stop_reason = self._reason_to_stop(attempt, cluster)
                if attempt.stop_reason:
                    attempt.deadline = self._now + STOPPING_SECONDS
                    instructions.append(JobInstruction("terminate", job))
            elif self._now >= attempt.deadline:
                attempt.deadline = self._now + RETRY_SECONDS
                action: Literal["store", "kill"] = "store" if attempt.result else "kill"
                instructions.append(JobInstruction(action, job, attempt.result))
        if first and cluster and (allocation := self._allocate(first, cluster)):
            deadline = self._now + MAX_SILENT_SECONDS
            self.attempts[first.id] = Attempt(allocation, cluster.identity, deadline)
            instructions.append(JobInstruction("start", first.id, allocation.workers))
        return instructions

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

    def _allocate(self, first: QueuedJob, cluster: ClusterStatus) -> Allocation | None:
        """No job overtakes the first in the queue, so a large one is never starved."""
        attempts = self.attempts.values()
        # One that is stopping or has ended may return to the head of the queue.
        if self.closing or any(each.stop_reason or each.result for each in attempts):
            return None
        # Paused workers count: a job then fails and names one, and the queue moves on.
        return allocate(first.max_workers, cluster.workers, [each.allocation for each in attempts])
