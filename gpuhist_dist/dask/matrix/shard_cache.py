"""Shards on their workers, kept from fit to fit.

A shard cannot be a task's result, which Dask would spill or move. So the task stores the shard in
this cache and returns None. When Dask releases the task, a worker plugin drops the shard.
"""

import warnings
from typing import Any, NamedTuple

from distributed import Worker, WorkerPlugin, get_worker
from distributed.utils import thread_state

from gpuhist_dist.dask.cluster.cores import core_share
from gpuhist_dist.dask.cluster.messages import ShardMoved
from gpuhist_dist.dask.cluster.tasks import worker_task
from gpuhist_dist.dask.matrix.partition_info import as_inspected
from gpuhist_dist.dask.matrix.slicing import verified
from gpuhist_dist.data.convert.tables import is_frame
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.rows import group_queries
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import GPUHistWarning


class CachedShard(NamedTuple):
    shard: Shard
    warnings: list[str]  # of its conversion, which each fit gives again


entries: dict[Any, CachedShard] = {}  # by the key of the task that made the shard


class ShardCachePlugin(WorkerPlugin):
    name = "gpuhist-shard-cache"

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if finish in ("released", "forgotten"):
            entries.pop(key, None)

    def teardown(self, worker: Worker) -> None:
        for key in worker.state.tasks:
            entries.pop(key, None)


def store(
    version: str,
    batches: list[dict[str, Any]],
    checksums: list[dict[str, bytes]],
    options: dict[str, Any],
    workers_by_host: dict[str, int],
    keeps_rows: bool,
) -> None:
    """The task that makes a shard. The lists hold the two fields of each `BatchInput`."""
    with worker_task(version) as collected, core_share(workers_by_host):
        for batch, expected in zip(batches, checksums, strict=True):
            for name, checksum in expected.items():
                verified(batch[name], checksum)
        parts = [batch | {"data": as_inspected(batch["data"])} for batch in batches]
        # A shard that went on reading its frames would keep Dask from spilling them.
        copy = keeps_rows and any(is_frame(part["data"]) for part in parts)
        shard = group_queries(make_shard(parts, copy=copy, **options))
    keep(shard, collected)


def keep(shard: Shard, collected: list[str]) -> None:
    """Cache the shard for the task that calls this."""
    worker = get_worker()
    worker.loop.add_callback(_install_plugin, worker)
    entries[thread_state.key] = CachedShard(shard, collected)


def load(key: Any) -> Shard:
    if key not in entries:
        raise ShardMoved("Dask moved a shard away from its worker")
    for text in entries[key].warnings:
        warnings.warn(text, GPUHistWarning, stacklevel=1)
    return entries[key].shard


async def _install_plugin(worker: Worker) -> None:
    # On the event loop, so that it happens once: replacing the plugin would empty the cache.
    if ShardCachePlugin.name not in worker.plugins:
        await worker.plugin_add(ShardCachePlugin())
