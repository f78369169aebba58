"""Cuts batches of any size and place into pieces that a kernel can take."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuhist_dist.backend import Array, Backend, on_device
from gpuhist_dist.backend.records import Rows
from gpuhist_dist.data.shard import Batch, SparseBatch

PIECE_BYTES = 2**28


def is_on_device(batch: Batch) -> bool:
    return on_device(batch.values if isinstance(batch, SparseBatch) else batch)


def pieces(
    batches: Iterable[Batch], backend: Backend, work_bytes: int = 0
) -> Iterator[tuple[int, Rows]]:
    """Each piece's first row, and its rows in the back end's memory.

    Neither what is copied nor the caller's `work_bytes` for each row go beyond PIECE_BYTES.
    """
    offset = 0
    for batch in batches:
        copied = is_on_device(batch) != (backend.name == "cuda")
        begin = 0
        while begin < len(batch):
            end = min(len(batch), begin + PIECE_BYTES // work_bytes) if work_bytes else len(batch)
            end = max(begin + 1, min(end, _fitting(batch, begin)) if copied else end)
            if isinstance(batch, SparseBatch):
                yield offset + begin, _sparse(batch, begin, end, backend, copied)
            else:
                yield offset + begin, _dense(batch[begin:end], backend)
            begin = end
        offset += len(batch)


def _fitting(batch: Batch, begin: int) -> int:
    """The end of the rows that fit into a piece."""
    if not isinstance(batch, SparseBatch):
        return begin + PIECE_BYTES // (4 * batch.shape[1])
    starts = batch.row_start
    return int(starts.searchsorted(starts[begin : begin + 1] + PIECE_BYTES // 8, "right")[0]) - 1


def _dense(matrix: Array, backend: Backend) -> Rows:
    if not on_device(matrix) and min(matrix.strides) < 0:
        matrix = matrix.copy()
    values = matrix = backend.asarray(matrix)
    (n_rows, n_features), (row_stride, column_stride) = matrix.shape, matrix.strides
    if not on_device(matrix):
        span = ((n_rows - 1) * row_stride + (n_features - 1) * column_stride) // 4 + 1
        values = as_strided(matrix, (span,), (4,))
    starts, features = (_read_only(backend.empty(0, dtype)) for dtype in (np.int64, np.int32))
    strides = row_stride // 4, column_stride // 4
    return Rows(_read_only(values), starts, features, n_rows, n_features, *strides, 0)


def _sparse(batch: SparseBatch, begin: int, end: int, backend: Backend, copied: bool) -> Rows:
    values, starts, features = batch.values, batch.row_start[begin : end + 1], batch.features
    if copied:
        entries = slice(int(starts[0]), int(starts[-1]))
        values, starts, features = values[entries], starts - entries.start, features[entries]
    values, starts, features = (_read_only(backend.asarray(a)) for a in (values, starts, features))
    return Rows(values, starts, features, end - begin, batch.n_features, 0, 0, 1)


def _read_only(array: Array) -> Array:
    """Numba compiles anew for an array that cannot be written, so it gets no other kind."""
    if on_device(array):
        return array
    array = np.ascontiguousarray(array).view()
    array.flags.writeable = False
    return array
