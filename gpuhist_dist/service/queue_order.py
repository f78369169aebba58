"""The order in which waiting jobs start. There is no I/O or clock here.

1. A job that higher priorities have overtaken `MAX_OVERTAKES` times goes first.
2. Then the highest priority.
3. Within a priority, a job that was interrupted or suspended.
4. Then the user whose last turn is longest ago, with their oldest job.

So nothing starves: each start overtakes the oldest job of lower priority, if there is one, and
that job is overdue after a fixed number of them.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpuhist_dist.service.records import ADMIN

MAX_OVERTAKES = 8


class QueuedJob(NamedTuple):
    id: str
    max_workers: int | None
    owner: str = ADMIN
    priority: int = 0
    has_checkpoints: bool = True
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
    ages = {job: age for age, job in enumerate(queued) if not job.waits_for}
    lines: dict[tuple[int, str], deque[QueuedJob]] = {}
    for job in sorted(ages, key=lambda job: not job.requeued):
        lines.setdefault((job.priority, job.owner), deque()).append(job)
    while heads := sorted((line[0] for line in lines.values() if line), key=ages.__getitem__):
        start = _next_start(heads, turns)
        yield start
        lines[start.job.priority, start.job.owner].popleft()
        turns = start.turns


def _next_start(heads: list[QueuedJob], turns: Turns) -> Start:
    """`heads` has each user's first job of each priority, oldest first."""
    highest = max(job.priority for job in heads)
    overdue = next((job for job in heads if turns.overtakes.get(job.id, 0) >= MAX_OVERTAKES), None)
    last_turn = {user: position for position, user in enumerate(turns.users)}
    job = overdue or min(
        (job for job in heads if job.priority == highest),
        key=lambda job: (not job.requeued, last_turn.get(job.owner, -1)),
    )
    users, overtakes = turns.users, turns.overtakes
    if not job.requeued:  # which had its turn when it first started
        users = (*(user for user in users if user != job.owner), job.owner)
    if overdue:
        overtakes = turns.without(job.id).overtakes
    elif lower := next((other for other in heads if other.priority < highest), None):
        overtakes = {**overtakes, lower.id: overtakes.get(lower.id, 0) + 1}
    return Start(job, bool(overdue), highest, Turns(users, overtakes))
