"""Raw rows as kernels read them: in the back end's memory, in batches of bounded size."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend import Array, Backend, on_device, to_host
from gpuhist_dist.backend.array_functions import on_its_gpu
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.data.column_batch import NOTHING_MISSING, ColumnBatch, convert_on_threads
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch, values_of

MAX_BATCH_BYTES = 256 << 20
MAX_BATCH_ROWS = 1 << 30  # kernels number a batch's rows in 32 bits


class LoadedBatch(NamedTuple):
    first_row: int  # in the shard
    batch: Batch
    rows: RawRows


class BatchLoader:
    """Iterates over a shard any number of times. With `keep`, the batches are loaded only once if
    they fit into a third of the free memory. So are a frame's on the CPU, whatever `keep` says,
    since each pass would have to convert them again."""

    def __init__(self, shard: Shard, backend: Backend, *, keep: bool) -> None:
        self._shard, self._backend, self._keep = shard, backend, keep
        free = backend.free_bytes()
        self._max_batch_bytes = max(1 << 20, free // 16)
        self._max_kept_bytes = free // 3
        self._kept: list[LoadedBatch] | None = None

    @property
    def resident(self) -> bool:
        """Whether the batches were kept, so that further passes read the same addresses."""
        return self._kept is not None

    def __iter__(self) -> Iterator[LoadedBatch]:
        if self._kept is not None:
            yield from self._kept
            return
        kept: list[LoadedBatch] = []
        spare_bytes = self._max_kept_bytes

        def batches() -> Iterator[Batch]:
            nonlocal spare_bytes
            for batch in self._shard.batches():
                if not (self._keep or (self._backend.name == "cpu" and _is_unconverted(batch))):
                    spare_bytes = min(spare_bytes, 0)
                yield batch

        for loaded in load_batches(batches(), self._backend, max_bytes=self._max_batch_bytes):
            spare_bytes -= batch_bytes(loaded.batch)
            kept.append(loaded)
            if spare_bytes < 0:
                kept.clear()
            yield loaded
        if spare_bytes >= 0:
            self._kept = kept

    def split_at(self, every: int) -> Iterator[LoadedBatch]:
        """The same rows, in batches that do not cross a multiple of `every`."""
        for loaded in self:
            first, count = loaded.first_row, len(loaded.batch)
            bounds = [0, *range(every - first % every, count, every), count]
            if len(bounds) == 2:
                yield loaded
                continue
            for begin, end in itertools.pairwise(bounds):
                batch = slice_rows(loaded.batch, begin, end)
                yield LoadedBatch(first + begin, batch, as_raw_rows(self._backend, batch))


def load_batches(
    batches: Iterable[Batch], backend: Backend, *, work_bytes: int = 0, max_bytes: int | None = None
) -> Iterator[LoadedBatch]:
    """Move batches into the back end's memory, splitting them as needed.

    `max_bytes` bounds each copy, and also the `work_bytes` that the caller needs for each row.
    """
    limit, offset = min(max_bytes or MAX_BATCH_BYTES, MAX_BATCH_BYTES), 0
    max_rows = limit // work_bytes if work_bytes else MAX_BATCH_ROWS
    for batch in batches:
        moved = _is_elsewhere(values_of(batch), backend)
        copied = moved or _is_unconverted(batch) or _has_odd_strides(batch)
        begin = 0
        while begin < len(batch):
            end = min(len(batch), begin + max_rows)
            end = max(begin + 1, min(end, _end_that_fits(batch, begin, limit)) if copied else end)
            part = batch if end - begin == len(batch) else slice_rows(batch, begin, end)
            part = _to_backend(part, backend)
            yield LoadedBatch(offset + begin, part, as_raw_rows(backend, part))
            begin = end
        offset += len(batch)


def _is_elsewhere(array: Array, backend: Backend) -> bool:
    if on_device(array):
        return f"cuda:{array.device.id}" != backend.device_name
    return backend.name == "cuda"


def _is_unconverted(batch: Batch) -> bool:
    return isinstance(batch, ColumnBatch)


def _has_odd_strides(batch: Batch) -> bool:
    """Kernels need strides that are positive multiples of a float32's size."""
    return not isinstance(batch, SparseBatch) and any(s < 0 or s % 4 for s in batch.strides)


def _end_that_fits(batch: Batch, begin: int, limit: int) -> int:
    """The end of the rows from `begin` that fit into `limit` bytes."""
    if not isinstance(batch, SparseBatch):
        return begin + limit // (4 * max(batch.shape[1], 1))

    def bytes_before(row: int) -> int:
        return 8 * (row + int(batch.row_start[row]))  # a row's start takes as much as a value

    ends = range(len(batch) + 1)
    return bisect.bisect_right(ends, bytes_before(begin) + limit - 8, key=bytes_before) - 1


def _to_backend(batch: Batch, backend: Backend) -> Batch:
    if isinstance(batch, ColumnBatch):
        return batch.converted(backend)
    if not isinstance(batch, SparseBatch):
        uploaded = backend.name == "cuda" and not on_device(batch)
        if uploaded and (matrix := convert_on_threads(batch, NOTHING_MISSING, backend)) is not None:
            return matrix
        return backend.asarray(batch.copy() if _has_odd_strides(batch) else batch)
    starts, features, values = map(backend.asarray, (batch.row_start, batch.features, batch.values))
    return SparseBatch(starts, features, values, batch.n_features)


def batch_bytes(batch: Batch) -> int:
    if isinstance(batch, SparseBatch):
        return int(batch.row_start.nbytes + batch.features.nbytes + batch.values.nbytes)
    return int(batch.nbytes)


@on_its_gpu
def slice_rows(batch: Batch, begin: int, end: int) -> Batch:
    if not isinstance(batch, SparseBatch):
        return batch[begin:end]
    row_start = batch.row_start[begin : end + 1]
    entries = slice(int(to_host(row_start[0])), int(to_host(row_start[-1])))
    values, features = batch.values[entries], batch.features[entries]
    return SparseBatch(row_start - entries.start, features, values, batch.n_features)


def as_raw_rows(backend: Backend, batch: Batch) -> RawRows:
    if isinstance(batch, SparseBatch):
        arrays = (_flat(array) for array in (batch.values, batch.row_start, batch.features))
        return RawRows(*arrays, len(batch), batch.n_features, 0, 0, 1)  # type: ignore[call-arg]
    absent = _NO_ENTRIES
    if on_device(batch):
        absent = backend.empty(0, np.int64), backend.empty(0, np.int32)
    strides = batch.strides[0] // 4, batch.strides[1] // 4
    return RawRows(_flat(batch), *absent, len(batch), batch.shape[1], *strides, 0)


def _flat(array: Array) -> Array:
    """A flat, read-only view of the memory that a host array spans. Numba would otherwise compile
    each kernel again for every layout."""
    if on_device(array):
        return array
    if array.flags.forc:  # the same view as below, made in a tenth of the time
        flat = array.ravel("K")
        flat.setflags(write=False)
        return flat
    ends = zip(array.shape, array.strides, strict=True)
    length = 1 + sum((count - 1) * stride // array.itemsize for count, stride in ends)
    shape = (length if array.size else 0,)
    return np.lib.stride_tricks.as_strided(array, shape, (array.itemsize,), writeable=False)


_NO_ENTRIES = _flat(np.empty(0, np.int64)), _flat(np.empty(0, np.int32))
