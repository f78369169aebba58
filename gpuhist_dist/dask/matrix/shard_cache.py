"""Shards on their workers, kept from fit to fit.

A shard cannot be a task's result, which Dask would spill or move. The task that makes it returns
nothing, and the shard stays on a shelf for as long as the worker holds that nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Worker, WorkerPlugin, get_worker
from distributed.utils import thread_state
from numpy.typing import NDArray

from gpuhist_dist.dask.cluster.tasks import check_version, warnings_to
from gpuhist_dist.dask.matrix.partition_info import mark, query_ids, take
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.rows import group_queries
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError

Part = dict[str, Any]

shelved: dict[Any, "Shelved"] = {}  # by the key of the task that made it


@dataclass
class Shelved:
    shard: Shard
    warnings: list[str]


class Sweeper(WorkerPlugin):
    name = "gpuhist-shelf"

    def setup(self, worker: Worker) -> None:
        self.worker = worker

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if finish in ("released", "forgotten"):
            shelved.pop(key, None)

    def teardown(self, worker: Worker) -> None:
        for key in worker.state.tasks:
            shelved.pop(key, None)


def cut(partition: Any, expected: bytes, begin: int, end: int) -> Any:
    """Runs where the partition is, so that only the rows needed travel."""
    return take(checked(partition, expected), slice(begin, end))


def checked(partition: Any, expected: bytes | None) -> Any:
    if expected is not None and mark(partition) != expected:
        raise DataError(
            "Dask recomputed a partition with other rows than it first had, as it does after a "
            "shuffle or with unseeded random numbers; write the data to files and train from those"
        )
    return partition


def rows_of_queries(part: Part, marks: dict[str, bytes], ids: NDArray[np.int64]) -> Part:
    rows = np.flatnonzero(np.isin(query_ids(part["qid"]), ids))
    return {name: take(checked(value, marks.get(name)), rows) for name, value in part.items()}


def shelve(
    version: str, parts: list[Part], marks: list[dict[str, bytes]], options: dict[str, Any]
) -> None:
    check_version(version)
    for part, expected in zip(parts, marks, strict=True):
        for name, value in expected.items():
            checked(part[name], value)
    warnings: list[str] = []
    with warnings_to(warnings.append):
        shard = group_queries(make_shard(parts, **options))
    worker = get_worker()
    worker.loop.add_callback(_install_cache_plugin, worker)
    shelved[thread_state.key] = Shelved(shard, warnings)


async def _install_cache_plugin(worker: Worker) -> None:
    # Checked on the event loop: a second sweeper would replace the first, which clears the shelf.
    if Sweeper.name not in worker.plugins:
        await worker.plugin_add(Sweeper())
