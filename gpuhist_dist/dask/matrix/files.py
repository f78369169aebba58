"""Shards of files. Only a recipe travels: each worker reads, or has kept, its own rows."""

import itertools
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from distributed import Client, Future

from gpuhist_dist.dask.cluster.calling import PRIORITY
from gpuhist_dist.dask.cluster.cores import core_share, count_by_host
from gpuhist_dist.dask.cluster.tasks import worker_task
from gpuhist_dist.dask.matrix import shard_cache
from gpuhist_dist.data.convert.conform import conform
from gpuhist_dist.data.rows import group_queries
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.version import __version__

if TYPE_CHECKING:
    from gpuhist_dist.data.files.rows import FileRows
    from gpuhist_dist.data.files.training_files import FileData


def submit_shards(
    client: Client,
    data: "FileData",
    workers: Sequence[str],
    bounds: Sequence[int],
    queries: Sequence[Any] | None,
    schema: Schema,
) -> list[Future]:
    """Each worker gets its range of rows or, if they are given, the rows of its queries."""
    caches = {cache.worker: cache.future for cache in data.caches if not cache.future.cancelled()}
    data.caches = []  # which frees what no shard takes
    token, shards = uuid.uuid4().hex, []
    for rank, (begin, end) in enumerate(itertools.pairwise(bounds)):
        rows = data.rows.only(range(begin, end), None if queries is None else queries[rank])
        shard = client.submit(
            _store,
            __version__,
            rows,
            caches.get(workers[rank]),
            schema,
            count_by_host(workers),
            key=("gpuhist-shard", token, rank),
            workers=[workers[rank]],
            priority=PRIORITY,
        )
        shards.append(shard)
    return shards


def _store(
    version: str, rows: "FileRows", cache: Any, schema: Schema, workers_by_host: dict[str, int]
) -> None:
    with worker_task(version) as collected, core_share(workers_by_host):
        shard = group_queries(conform(rows.shard(cache), schema))
    shard_cache.keep(shard, collected)
