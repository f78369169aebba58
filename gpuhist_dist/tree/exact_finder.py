"""Finds splits by trying every boundary between the values of sorted columns."""

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.records import (
    Chunk,
    RowLists,
    Running,
    Segment,
    SortedColumns,
    Split,
    TreeState,
)
from gpuhist_dist.data.binning.column_stats import ColumnStats
from gpuhist_dist.data.pieces import Pieces
from gpuhist_dist.tree.schedule import Schedule, Step
from gpuhist_dist.tree.split_finder import Candidates, Finder

MAX_TASKS = 128  # what a warp of exact_splits.cu has room for
BYTES_PER_CHUNK_AND_TASK = 2 * Running.itemsize + Split.itemsize
# Enough chunks to fill a large GPU, but few enough that joining them stays cheap.
WANTED_CHUNKS = 8192
SHORTEST_CHUNK = 256


def cut_into_chunks(counts: NDArray[np.int64], first_feature: int) -> NDArray[np.void]:
    length = max(SHORTEST_CHUNK, -(-int(counts.sum()) // WANTED_CHUNKS))
    per_feature = -(-counts // length)
    features = np.repeat(np.arange(len(counts)), per_feature)
    first_chunks = (np.cumsum(per_feature) - per_feature)[features]
    offsets = (np.arange(len(features)) - first_chunks) * length
    chunks = np.zeros(len(features), Chunk)
    chunks["begin"] = (np.cumsum(counts) - counts)[features] + offsets
    chunks["count"] = np.minimum(counts[features] - offsets, length)
    chunks["feature"] = first_feature + features
    chunks["first_chunk"] = first_chunks
    chunks["last_chunk"] = first_chunks + per_feature[features] - 1
    return chunks


def sort_cells(pieces: Pieces, survey: ColumnStats, backend: Backend) -> tuple[Array, Array]:
    """The ranks and rows of all values, by feature and then by value."""
    keys, rows = (backend.empty(survey.own_values, dtype) for dtype in (np.int64, np.int32))
    once_each = backend.asarray(np.tile([0.0, 1.0], (len(survey.counts) + 1, 1)))
    count = backend.zeros(1, np.int64)
    for piece in pieces:
        cells = piece.rows, piece.first_row, None, 0.0, once_each, 0, 1
        backend.kernels.draw_cells(*cells, keys, rows, count)
    order = keys.argsort()
    return keys[order].astype(np.uint32), rows[order]


class ExactFinder(Finder):
    """Needs all rows of its columns, and each row's node in `positions`."""

    def __init__(
        self,
        backend: Backend,
        cells: tuple[Array, Array],
        chunks: NDArray[np.void],
        schedule: Schedule,
        pairs: Array,
        positions: Array,
        in_tree: Array,
    ) -> None:
        self._backend, self._pairs = backend, pairs
        self._positions, self._in_tree = positions, in_tree
        table = backend.records(len(chunks), Chunk)
        backend.write_records(table, chunks)
        places = schedule.tasks * len(chunks)
        sums = backend.records(places, Running), backend.records(places, Running)
        self._columns = SortedColumns(*cells, table, *sums)
        self._labels = backend.empty((len(pairs), 4), np.int32)
        self.totals = backend.empty(2, np.int64)
        no_keys, no_rows = backend.empty(0, np.int64), backend.empty(0, np.int32)
        self.candidates = Candidates(backend.records(places, Split), len(chunks), no_keys, 0)
        no_segments, no_tasks = backend.records(0, Segment), backend.empty(0, np.uint8)
        self._no_lists = RowLists(no_rows, no_rows, no_segments, no_keys, no_tasks, 0)

    def begin_tree(self, tree: TreeState) -> None:
        self._backend.clear(self.totals)
        self._backend.kernels.list_root(tree, self._pairs, self._no_lists, self.totals)

    def build_histograms(self, tree: TreeState, step: Step) -> None:
        self._backend.kernels.label_rows(tree, self._pairs, self._positions, self._labels)

    def evaluate_splits(self, tree: TreeState, step: Step) -> None:
        args = self._columns, self._labels, self._in_tree, self.candidates.found, step.tasks
        self._backend.kernels.scan_columns(tree, *args)
