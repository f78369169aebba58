"""A shard's rows taken out again: some of them, in another order, or for SciPy."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import streams, to_host
from gpuhist_dist.backend.array_functions import on_its_gpu
from gpuhist_dist.data.convert.arrays import array_module, concatenate
from gpuhist_dist.data.convert.queries import grouping_order
from gpuhist_dist.data.convert.sparse import stack_sparse, take_sparse_rows
from gpuhist_dist.data.convert.targets import take_targets
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch, values_of

if TYPE_CHECKING:
    import scipy.sparse


def take_rows(shard: Shard, rows: NDArray[np.int64]) -> Shard:
    """A copy of these rows, in this order, made in one pass over the shard."""
    order = np.argsort(rows, kind="stable") if (rows[1:] < rows[:-1]).any() else None
    ascending, taken, start = rows if order is None else rows[order], [], 0
    for batch in shard.converted_batches():
        low, high = np.searchsorted(ascending, [start, start + len(batch)])
        if high > low:
            taken.append(take_from_batch(batch, ascending[low:high] - start))
        start += len(batch)
    if taken:
        whole = stack_sparse(taken) if shard.sparse else concatenate(taken)
        taken = [whole if order is None else take_from_batch(whole, np.argsort(order))]
    streams.finish(*map(values_of, taken))
    return dataclasses.replace(
        shard,
        n_rows=len(rows),
        batches=lambda: iter(taken),
        targets=take_targets(shard.targets, rows),
        binned=None,
    )


def group_queries(shard: Shard) -> Shard:
    """The shard with each query's rows adjacent; the very same one if they are already."""
    order = None if shard.targets.qid is None else grouping_order(shard.targets.qid)
    return shard if order is None else take_rows(shard, order)


@on_its_gpu
def take_from_batch(batch: Batch, rows: NDArray[np.int64]) -> Batch:
    if isinstance(batch, SparseBatch):
        return take_sparse_rows(batch, array_module(batch.values).asarray(rows))
    return batch[array_module(batch).asarray(rows)]


def count_present(shard: Shard) -> int:
    return sum(map(_present_in, shard.converted_batches()))


@on_its_gpu
def _present_in(batch: Batch) -> int:
    if isinstance(batch, SparseBatch):
        return len(batch.values)
    return batch.size - int(array_module(batch).isnan(batch).sum())


def to_scipy(shard: Shard) -> "scipy.sparse.csr_matrix":
    """The cells that are not missing, zeros included."""
    import scipy.sparse

    width = shard.schema.n_features
    blocks = [scipy.sparse.csr_matrix((0, width), dtype=np.float32)]
    for batch in shard.converted_batches():
        if isinstance(batch, SparseBatch):
            cells: Any = tuple(map(to_host, (batch.values, batch.features, batch.row_start)))
        else:
            dense = to_host(batch)
            present = np.nonzero(~np.isnan(dense))
            cells = (dense[present], present)
        blocks.append(scipy.sparse.csr_matrix(cells, shape=(len(batch), width)))
    return scipy.sparse.vstack(blocks, format="csr")
