"""Shards of files. Rows go from the worker that read them to their rank, or are read again."""

import collections
import itertools
import uuid
from collections.abc import Callable, Sequence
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
    from gpuhist_dist.data.files.conversion import BatchOrigin
    from gpuhist_dist.data.files.rows import FileRows
    from gpuhist_dist.data.files.training_files import FileData

TRANSFERS_AT_ONCE = 2  # of one worker


def submit_shards(
    client: Client,
    data: "FileData",
    workers: Sequence[str],
    bounds: Sequence[int],
    queries: Sequence[Any] | None,
    schema: Schema,
) -> list[Future]:
    """Each worker gets its range of rows or, if they are given, the rows of its queries."""
    by_rank = [
        data.rows.only(range(begin, end), None if queries is None else queries[rank])
        for rank, (begin, end) in enumerate(itertools.pairwise(bounds))
    ]
    caches, transfers = _send_batches(client, data, dict(zip(workers, by_rank, strict=True)))
    data.caches = []  # which frees what no shard takes
    token, hosts = uuid.uuid4().hex, count_by_host(workers)
    return [
        client.submit(
            _store,
            *(__version__, rows, caches.get(worker), schema, hosts, transfers[worker]),
            key=("gpuhist-shard", token, rank),
            workers=[worker],
            priority=PRIORITY,
        )
        for rank, (worker, rows) in enumerate(zip(workers, by_rank, strict=True))
    ]


def _send_batches(
    client: Client, data: "FileData", by_worker: dict[str, "FileRows"]
) -> tuple[dict[str, Future], dict[str, list[Future]]]:
    """Send each batch from the worker that read it to those that train on it.

    Returns each worker's cache, and the transfers to and from it, for which its shard must wait.
    """
    from gpuhist_dist.data.files.batches import BatchCache

    def submit(worker: str, function: Callable[..., Any], *arguments: Any) -> Future:
        """The fit notices the loss of its own workers, but would wait for any other."""
        where = {"workers": [worker], "allow_other_workers": worker not in by_worker}
        key = ("gpuhist-batch", uuid.uuid4().hex)
        return client.submit(function, *arguments, key=key, priority=PRIORITY, **where)

    def send(cache: BatchCache, origin: "BatchOrigin", keep: bool, *after: Any) -> Any:
        return cache.send(origin, keep)

    caches = {cache.worker: cache.future for cache in data.caches if not cache.future.cancelled()}
    transfers: dict[str, list[Future]] = collections.defaultdict(list)
    for piece, (_, reader) in zip(data.rows.pieces, data.caches, strict=False):
        for origin in piece.origins if reader in caches else ():
            users = [worker for worker, rows in by_worker.items() if rows.wants(origin)]
            if not (receivers := [worker for worker in users if worker != reader]):
                continue
            # Held-out rows are another matrix, which needs the batch too.
            keep = reader in users or bool(data.rows.reader.valid_fraction)
            # Waiting for an earlier transfer bounds the batches that are in host memory.
            earlier = transfers[reader][:-TRANSFERS_AT_ONCE][-1:]
            batch = submit(reader, send, caches[reader], origin, keep, *earlier)
            for worker in receivers:
                if worker not in caches:
                    caches[worker] = submit(worker, BatchCache, data.rows.reader.params)
                received = submit(worker, BatchCache.receive, caches[worker], origin, batch)
                transfers[reader].append(received)
                transfers[worker].append(received)
    return caches, transfers


def _store(
    version: str,
    rows: "FileRows",
    cache: Any,
    schema: Schema,
    workers_by_host: dict[str, int],
    transfers: list[None],
) -> None:
    with worker_task(version) as collected, core_share(workers_by_host):
        shard = group_queries(conform(rows.shard(cache), schema))
    shard_cache.keep(shard, collected)
