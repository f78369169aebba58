"""Each waiting job's place in the queue, and why it waits."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from gpuhist_dist.service.queue_order import QueuedJob, Turns, in_order
from gpuhist_dist.service.records import StorageProblem, Waiting, WaitReason
from gpuhist_dist.terminal import counted


class QueueConditions(NamedTuple):
    """What decides that, beside the jobs themselves."""

    turns: Turns
    workers: int
    busy_workers: int
    storage: StorageProblem | None


class QueuePlaces:
    """Jobs that wait for a model come last, since nobody knows when they will be ready."""

    def __init__(self, queued: Sequence[QueuedJob], conditions: QueueConditions) -> None:
        self._now = conditions
        self._order = [start.job for start in in_order(queued, conditions.turns)]
        self._order += [job for job in queued if job.waits_for]
        self._positions = {job.id: position for position, job in enumerate(self._order)}
        self._by_priority: dict[int, list[int]] = {}  # positions
        for position, job in enumerate(self._order):
            self._by_priority.setdefault(job.priority, []).append(position)

    def explain(self, job: str) -> Waiting | None:
        if (position := self._positions.get(job)) is None:
            return None
        reason, text = self._reason(self._order[position], position)
        if self._order[position].requeued == "suspended":
            text = f"suspended for a higher priority; {text}"
        return Waiting(place=position + 1, reason=reason, text=text)

    def _reason(self, job: QueuedJob, ahead: int) -> tuple[WaitReason, str]:
        now = self._now
        if job.waits_for:
            return "model", f"waits for the model of job {job.waits_for}"
        if now.storage:
            return "storage", f"the state folder is {now.storage}"
        if not now.workers:
            return "cluster", "the cluster has no workers"
        if not ahead:
            needed = counted(min(job.max_workers or now.workers, now.workers), "worker")
            free = max(now.workers - now.busy_workers, 0)
            return "workers", f"needs {needed}, with {free} of {now.workers} free"
        higher = sum(
            bisect.bisect(positions, ahead)
            for priority, positions in self._by_priority.items()
            if priority > job.priority
        )
        text = f"behind {counted(ahead, 'job')}"
        return (
            ("priority", f"{text}, {higher:,} of a higher priority") if higher else ("turn", text)
        )
