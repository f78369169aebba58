"""The Dask tasks that have waited for a fit on the whole cluster, and so run before the next.

A fit's own tasks go ahead of all others: a rank that waited behind them would leave its peers
holding their threads, which those tasks may need. In a series of fits, a worker would thus always
have a rank to run next, and never anything else.
"""

import time
from collections.abc import Iterator
from typing import Any

from distributed import Scheduler
from distributed.scheduler import TaskState

from gpuhist_dist.dask.cluster.messages import RANK_TASK

UNFINISHED = ("waiting", "queued", "processing")
# Between two counts, for each task, so that counting takes little of the scheduler's time.
RECOUNT_SECONDS = 1e-5


class Backlog:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._keys: set[Any] | None = set()  # None until the fit has ended
        self._recount_at = 0.0

    def size(self, cluster_is_held: bool) -> int:
        """How many are unfinished, or 0 if none of them waits for a thread.

        While the cluster is held, it tells only whether there is any.
        """
        if cluster_is_held:
            self._keys = None
            return int(any(self._ready()))
        tasks = self._scheduler.tasks
        keys = tasks if self._keys is None else self._keys
        if not (keys and any(task.key in keys for task in self._ready())):
            self._keys = set()
        elif self._keys is None or time.monotonic() > self._recount_at:
            self._keys = {key for key in keys if key in tasks and tasks[key].state in UNFINISHED}
            self._recount_at = time.monotonic() + RECOUNT_SECONDS * len(self._keys)
        return len(self._keys)

    def _ready(self) -> Iterator[TaskState]:
        yield from self._scheduler.queued
        for worker in self._scheduler.running:
            for task in worker.processing:
                started = task in worker.executing or task in worker.long_running
                if not (started or task.prefix.name == RANK_TASK):
                    yield task
