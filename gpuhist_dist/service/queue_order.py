"""The order in which waiting jobs start. There is no I/O or clock here.

1. A job that higher priorities have overtaken `MAX_OVERTAKES` times goes first.
2. Then the highest priority.
3. Within a priority, a job that was interrupted or suspended.
4. Then the user whose last turn is longest ago, with their oldest job.

So nothing starves: each start overtakes the oldest job of lower priority, if there is one, and
that job is overdue after a fixed number of them.
"""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, NamedTuple

from gpuhist_dist.service.records import ADMIN

MAX_OVERTAKES = 8


class QueuedJob(NamedTuple):
    id: str
    max_workers: int | None
    owner: str = ADMIN
    priority: int = 0
    suspendable: bool = True
    requeued: Literal["interrupted", "suspended"] | None = None
    waits_for: str | None = None  # the unfinished job whose model it needs


@dataclass(frozen=True)
class Turns:
    """What the order needs to know of earlier starts."""

    users: tuple[str, ...] = ()  # the one who had the latest turn is last
    overtakes: Mapping[str, int] = field(default_factory=dict)

    def without(self, job: str) -> "Turns":
        return Turns(self.users, {other: n for other, n in self.overtakes.items() if other != job})


class Start(NamedTuple):
    job: QueuedJob
    overdue: bool
    priority: int  # an overdue job has that of the highest waiting job, which it holds up
    turns: Turns  # once it has started


def in_order(queued: Iterable[QueuedJob], turns: Turns) -> Iterator[Start]:
    """Of the jobs, given oldest first, those that wait for no model."""
    ready = [job for job in queued if not job.waits_for]
    ages = {job.id: age for age, job in enumerate(ready)}
    lines: dict[tuple[int, str], deque[QueuedJob]] = {}
    for job in sorted(ready, key=lambda job: not job.requeued):
        lines.setdefault((job.priority, job.owner), deque()).append(job)
    heads = sorted((line.popleft() for line in lines.values()), key=lambda job: ages[job.id])
    while heads:
        yield (start := _next_start(heads, turns))
        turns = start.turns
        heads.remove(start.job)
        if line := lines[start.job.priority, start.job.owner]:
            bisect.insort(heads, line.popleft(), key=lambda job: ages[job.id])


def _next_start(heads: list[QueuedJob], turns: Turns) -> Start:
    """`heads` has each user's first job of each priority, oldest first."""
    highest = max(map(attrgetter("priority"), heads))
    users, overtakes = turns.users, turns.overtakes
    late = {job for job, count in overtakes.items() if count >= MAX_OVERTAKES}
    overdue = next((job for job in heads if job.id in late), None) if late else None
    if overdue:
        job, overtakes = overdue, turns.without(overdue.id).overtakes
    else:
        job = _whose_turn([job for job in heads if job.priority == highest], users)
        if lower := next((other for other in heads if other.priority < highest), None):
            overtakes = {**overtakes, lower.id: overtakes.get(lower.id, 0) + 1}
    if not job.requeued:  # which had its turn when it first started
        users = (*[user for user in users if user != job.owner], job.owner)
    return Start(job, bool(overdue), highest, Turns(users, overtakes))


def _whose_turn(heads: list[QueuedJob], users: tuple[str, ...]) -> QueuedJob:
    by_owner = {job.owner: job for job in [job for job in heads if job.requeued] or heads}
    if never_served := by_owner.keys() - users:
        return next(job for owner, job in by_owner.items() if owner in never_served)
    return next(by_owner[user] for user in users if user in by_owner)
