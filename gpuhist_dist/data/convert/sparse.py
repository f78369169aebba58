"""SciPy and CuPy sparse matrices as batches, in which an absent entry is missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuhist_dist.backend import Array, streams
from gpuhist_dist.backend.array_functions import on_its_gpu
from gpuhist_dist.data.convert.arrays import array_module, as_numbers, concatenate, to_float32
from gpuhist_dist.data.shard import Batch, SparseBatch
from gpuhist_dist.errors import DataError


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def sparse_shape(matrix: Any) -> tuple[int, int]:
    if len(matrix.shape) != 2:
        raise DataError(f"the data must have 2 dimensions, but has shape {matrix.shape}")
    return int(matrix.shape[0]), int(matrix.shape[1])


@on_its_gpu
def sparse_batch(matrix: Any, missing: float | None, n_features: int, copy: bool) -> SparseBatch:
    rows = matrix.tocsr()
    _check_structure(rows)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    stored = int(rows.indptr[-1])
    values = to_float32(as_numbers(rows.data[:stored], "the data"), missing, copy=copy)
    xp = array_module(values)
    batch = SparseBatch(
        rows.indptr.astype(np.int64),
        xp.ascontiguousarray(rows.indices[:stored].astype(np.int32, copy=copy)),
        xp.ascontiguousarray(values),
        n_features,
    )
    absent = xp.isnan(values)
    return keep_entries(batch, ~absent) if absent.any() else batch


def _check_structure(rows: Any) -> None:
    """Neither library checks a CSR matrix built from its three arrays, and kernels trust it."""
    starts, features = rows.indptr, rows.indices
    if int(starts[0]) or int(starts[-1]) > len(features) or (starts[1:] < starts[:-1]).any():
        raise DataError("the sparse matrix is damaged: its row offsets do not ascend from 0")
    if len(features) and not 0 <= int(features.min()) <= int(features.max()) < rows.shape[1]:
        raise DataError(
            f"the sparse matrix is damaged: it has entries outside its {rows.shape[1]} columns"
        )


@on_its_gpu
def as_sparse(batch: Batch) -> SparseBatch:
    if isinstance(batch, SparseBatch):
        return batch
    xp = array_module(batch)
    present = ~xp.isnan(batch)
    features = xp.nonzero(present)[1].astype(np.int32)
    sparse = SparseBatch(_offsets(present.sum(axis=1)), features, batch[present], batch.shape[1])
    streams.finish(sparse.values)
    return sparse


def keep_entries(batch: SparseBatch, keep: Array) -> SparseBatch:
    row_start = _offsets(keep)[batch.row_start]
    return SparseBatch(row_start, batch.features[keep], batch.values[keep], batch.n_features)


def entry_rows(row_start: Array) -> Array:
    """The row of each stored entry."""
    xp = array_module(row_start)
    return xp.searchsorted(row_start, xp.arange(int(row_start[-1])), side="right") - 1


def take_sparse_rows(batch: SparseBatch, rows: Array) -> SparseBatch:
    starts = batch.row_start[rows]
    row_start = _offsets(batch.row_start[rows + 1] - starts)
    owners = entry_rows(row_start)
    entries = array_module(owners).arange(len(owners)) + (starts - row_start[:-1])[owners]
    return SparseBatch(row_start, batch.features[entries], batch.values[entries], batch.n_features)


@on_its_gpu
def _row_lengths(batch: SparseBatch) -> Array:
    return batch.row_start[1:] - batch.row_start[:-1]


def stack_sparse(batches: Sequence[SparseBatch]) -> SparseBatch:
    lengths = concatenate(list(map(_row_lengths, batches)))
    return SparseBatch(
        _offsets(lengths),
        concatenate([batch.features for batch in batches]),
        concatenate([batch.values for batch in batches]),
        batches[0].n_features,
    )


@on_its_gpu
def _offsets(counts: Array) -> Array:
    xp = array_module(counts)
    offsets = xp.zeros(len(counts) + 1, np.int64)
    offsets[1:] = xp.cumsum(counts, dtype=np.int64)
    return offsets
