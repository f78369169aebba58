"""Each waiting job's place in the queue, and why it waits."""

from collections import Counter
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


def explain(queued: Sequence[QueuedJob], conditions: QueueConditions) -> dict[str, Waiting]:
    """Jobs that wait for a model come last, since nobody knows when they will be ready."""
    ready = [start.job for start in in_order(queued, conditions.turns)]
    found: dict[str, Waiting] = {}
    ahead: Counter[int] = Counter()  # by priority
    for place, job in enumerate([*ready, *(job for job in queued if job.waits_for)], 1):
        reason, text = _reason(job, ahead, conditions)
        if job.requeued == "suspended":
            text = f"suspended for a higher priority; {text}"
        found[job.id] = Waiting(place=place, reason=reason, text=text)
        ahead[job.priority] += 1
    return found


def _reason(job: QueuedJob, ahead: Counter[int], now: QueueConditions) -> tuple[WaitReason, str]:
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
    text = f"behind {counted(ahead.total(), 'job')}"
    if higher := sum(count for priority, count in ahead.items() if priority > job.priority):
        return "priority", f"{text}, {higher:,} of a higher priority"
    return "turn", text
