"""Rows that are still in a frame's own buffers, and their conversion to a float32 matrix.

The chunks are cut into groups of a few megabytes, and each thread takes one group at a time. For a
GPU it copies the group into pinned memory and uploads it on a stream of its own, so some groups are
staged while others are uploaded or converted, and no more than one a thread is in flight.
"""

import bisect
import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from gpuhist_dist.backend import Array, Backend, on_device, streams
from gpuhist_dist.backend.chunks import Chunk
from gpuhist_dist.backend.kernels.binning import convert_cpu
from gpuhist_dist.threads import parallel_map, thread_count, thread_limit

# With its bitmaps and tables, a group stays within the 8 MiB that CuPy's pinned pool rounds it to.
GROUP_BYTES = 7 << 20
MIN_THREADED_BYTES = 2 * GROUP_BYTES
MIN_ROWS_BY_COLUMN = 4096  # in shorter columns, Python's time for each outweighs its copy
MAX_UPLOAD_THREADS = 8  # more of them only wait for the GIL and the driver
NOTHING_MISSING = np.float32(np.nan)


class ColumnBatch:
    """Stands for a column-major float32 matrix: it has a shape and slices, and `np.asarray` works.

    It reads the frame's memory until it is converted, with as many threads as it was made with.
    """

    def __init__(self, columns: list[list[Chunk]], n_rows: int, missing: np.float32) -> None:
        self._columns, self._missing, self._threads = columns, missing, thread_count()
        self.shape = n_rows, len(columns)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "ColumnBatch":
        begin, end, _ = rows.indices(len(self))
        columns = [_slice_column(chunks, begin, end) for chunks in self._columns]
        with thread_limit(self._threads):
            return ColumnBatch(columns, end - begin, self._missing)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.converted(None)

    def converted(self, backend: Backend | None) -> Array:
        """In the back end's memory, or without one in the host's."""
        chunks = itertools.chain.from_iterable(self._columns)
        with thread_limit(min(self._threads, getattr(backend, "threads", self._threads))):
            return _convert(chunks, self.shape, "F", self._missing, backend)


def convert_on_threads(array: Array, missing: np.float32, backend: Backend | None) -> Array | None:
    """A float32 copy of a host array, or None if it is too small or scattered to gain by it."""
    if array.nbytes < MIN_THREADED_BYTES:
        return None
    if array.flags.forc:
        order: Literal["C", "F"] = "C" if array.flags.c_contiguous else "F"
        return _convert([Chunk(array.ravel(order))], array.shape, order, missing, backend)
    if array.ndim == 2 and has_long_columns(array):
        return _convert(map(Chunk, array.T), array.shape, "F", missing, backend)
    return None


def has_long_columns(matrix: Array) -> bool:
    """Whether each column is worth a chunk of its own."""
    return bool(matrix.strides[0] == matrix.itemsize and len(matrix) >= MIN_ROWS_BY_COLUMN)


def _slice_column(chunks: list[Chunk], begin: int, end: int) -> list[Chunk]:
    starts = [0, *itertools.accumulate(len(chunk.values) for chunk in chunks)]
    overlapping = range(bisect.bisect_right(starts, begin) - 1, bisect.bisect_left(starts, end))
    return [chunks[i].slice(max(begin - starts[i], 0), end - starts[i]) for i in overlapping]


def _convert(
    chunks: Iterable[Chunk],
    shape: tuple[int, ...],
    order: Literal["C", "F"],
    missing: np.float32,
    backend: Backend | None,
) -> Array:
    """The chunks hold the matrix's cells in the order of its memory."""
    matrix = (backend or np).empty(shape if order == "C" else shape[::-1], np.float32)
    cells = matrix.reshape(-1)
    groups, threads = list(_groups(chunks)), thread_count()
    if on_device(matrix):
        threads = min(threads, MAX_UPLOAD_THREADS)
        streams.finish(matrix)  # queued work may still read memory that the pool has just reused

    def convert_from(first: int) -> None:
        with backend.for_this_thread() if backend else contextlib.nullcontext() as own:
            convert = own.kernels.convert_chunks if own else convert_cpu.convert_chunks
            for target, group in groups[first::threads]:
                convert(group, missing, cells[target])

    parallel_map(convert_from, range(min(threads, len(groups))))
    return matrix if order == "C" else matrix.T


def _groups(chunks: Iterable[Chunk]) -> Iterator[tuple[slice, list[Chunk]]]:
    """Consecutive chunks of about GROUP_BYTES together, and the cells that they fill."""
    group: list[Chunk] = []
    begin = end = n_bytes = 0
    for chunk in chunks:
        cell_bytes = max(chunk.values.itemsize, 4)
        while len(chunk.values):
            n_bytes += 0 if chunk.table is None else chunk.table.nbytes
            # A table that is larger than a group must not be repeated for every few cells.
            room = max(GROUP_BYTES - n_bytes, n_bytes - GROUP_BYTES, cell_bytes) // cell_bytes
            group.append(chunk if len(chunk.values) <= room else chunk.slice(0, room))
            count = len(group[-1].values)
            end, n_bytes = end + count, n_bytes + count * cell_bytes
            if count < room:
                break
            yield slice(begin, end), group
            group, begin, n_bytes = [], end, 0
            chunk = chunk.slice(count, len(chunk.values))
    if group:
        yield slice(begin, end), group
