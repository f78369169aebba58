"""Raw rows as kernels read them: in the back end's memory, a bounded piece at a time."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend import Array, Backend, on_device, to_host
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch, values_of

PIECE_BYTES = 256 << 20
MAX_PIECE_ROWS = 1 << 30  # kernels number a piece's rows in 32 bits


class Piece(NamedTuple):
    first_row: int  # in the shard
    batch: Batch
    rows: RawRows


class Pieces:
    """Passes over a shard. With `keep`, rows that take little of the memory stay for the next."""

    def __init__(self, shard: Shard, backend: Backend, *, keep: bool) -> None:
        self._shard, self._backend = shard, backend
        free = backend.free_bytes()
        self._piece_bytes = max(1 << 20, free // 16)
        self._room = free // 3 if keep else 0
        self._kept: list[Piece] | None = None

    @property
    def resident(self) -> bool:
        """Whether further passes only read memory that stays in place."""
        return self._kept is not None

    def __iter__(self) -> Iterator[Piece]:
        if self._kept is not None:
            yield from self._kept
            return
        kept: list[Piece] = []
        room = self._room
        for piece in cut(self._shard.batches(), self._backend, room=self._piece_bytes):
            room -= batch_bytes(piece.batch)
            kept.append(piece)
            if room < 0:
                kept.clear()
            yield piece
        if room >= 0:
            self._kept = kept

    def split_at(self, every: int) -> Iterator[Piece]:
        """The same rows, in pieces that do not cross a multiple of `every`."""
        for piece in self:
            first, count = piece.first_row, len(piece.batch)
            bounds = [0, *range(every - first % every, count, every), count]
            if len(bounds) == 2:
                yield piece
                continue
            for begin, end in itertools.pairwise(bounds):
                batch = slice_rows(piece.batch, begin, end)
                yield Piece(first + begin, batch, as_rows(self._backend, batch))


def cut(
    batches: Iterable[Batch], backend: Backend, *, work_bytes: int = 0, room: int | None = None
) -> Iterator[Piece]:
    """Batches of any size and place, as pieces in the back end's memory.

    Neither what is copied nor the caller's `work_bytes` for each row go beyond PIECE_BYTES, or
    beyond `room`.
    """
    limit, offset = min(room or PIECE_BYTES, PIECE_BYTES), 0
    max_rows = limit // work_bytes if work_bytes else MAX_PIECE_ROWS
    for batch in batches:
        copied = on_device(values_of(batch)) != (backend.name == "cuda") or _has_odd_strides(batch)
        begin = 0
        while begin < len(batch):
            end = min(len(batch), begin + max_rows)
            end = max(begin + 1, min(end, _fitting(batch, begin, limit)) if copied else end)
            part = batch if end - begin == len(batch) else slice_rows(batch, begin, end)
            part = _moved(part, backend)
            yield Piece(offset + begin, part, as_rows(backend, part))
            begin = end
        offset += len(batch)


def _has_odd_strides(batch: Batch) -> bool:
    """Kernels step forwards, and by whole values."""
    return not isinstance(batch, SparseBatch) and any(s < 0 or s % 4 for s in batch.strides)


def _fitting(batch: Batch, begin: int, limit: int) -> int:
    """The end of the rows from `begin` that fit into `limit` bytes."""
    if not isinstance(batch, SparseBatch):
        return begin + limit // (4 * max(batch.shape[1], 1))

    def bytes_before(row: int) -> int:
        return 8 * (row + int(batch.row_start[row]))  # a row's start takes as much as a value

    ends = range(len(batch) + 1)
    return bisect.bisect_right(ends, bytes_before(begin) + limit - 8, key=bytes_before) - 1


def _moved(batch: Batch, backend: Backend) -> Batch:
    if not isinstance(batch, SparseBatch):
        return backend.asarray(batch.copy() if _has_odd_strides(batch) else batch)
    starts, features, values = map(backend.asarray, (batch.row_start, batch.features, batch.values))
    return SparseBatch(starts, features, values, batch.n_features)


def batch_bytes(batch: Batch) -> int:
    if isinstance(batch, SparseBatch):
        return int(batch.row_start.nbytes + batch.features.nbytes + batch.values.nbytes)
    return int(batch.nbytes)


def slice_rows(batch: Batch, begin: int, end: int) -> Batch:
    if not isinstance(batch, SparseBatch):
        return batch[begin:end]
    row_start = batch.row_start[begin : end + 1]
    entries = slice(int(to_host(row_start[0])), int(to_host(row_start[-1])))
    values, features = batch.values[entries], batch.features[entries]
    return SparseBatch(row_start - entries.start, features, values, batch.n_features)


def as_rows(backend: Backend, batch: Batch) -> RawRows:
    if isinstance(batch, SparseBatch):
        arrays = (_flat(array) for array in (batch.values, batch.row_start, batch.features))
        return RawRows(*arrays, len(batch), batch.n_features, 0, 0, 1)  # type: ignore[call-arg]
    absent = _flat(backend.empty(0, np.int64)), _flat(backend.empty(0, np.int32))
    strides = batch.strides[0] // 4, batch.strides[1] // 4
    return RawRows(_flat(batch), *absent, len(batch), batch.shape[1], *strides, 0)


def _flat(array: Array) -> Array:
    """One form for every host array, since Numba would compile once for each."""
    if on_device(array):
        return array
    ends = zip(array.shape, array.strides, strict=True)
    length = 1 + sum((count - 1) * stride // array.itemsize for count, stride in ends)
    shape = (length if array.size else 0,)
    return np.lib.stride_tricks.as_strided(array, shape, (array.itemsize,), writeable=False)
