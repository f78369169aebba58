"""Finds splits by trying every boundary between the values of sorted columns."""

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import (
    ColumnChunk,
    PrefixSums,
    RowLists,
    RowRange,
    SortedColumns,
    Split,
    TreeState,
)
from gpuhist_dist.data.binning.column_stats import ColumnStats
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.tree.schedule import Schedule, Step
from gpuhist_dist.tree.split_finder import SplitFinder

MAX_FRONTIER = 128  # the nodes that a warp of exact_splits.cu has room for
BYTES_PER_CHUNK_AND_NODE = 2 * PrefixSums.itemsize + Split.itemsize
SORTING_BYTES = 32  # for each value: its key, row and place in the order, and the sorted key twice
# Enough chunks to fill a large GPU, but few enough that joining them stays cheap.
WANTED_CHUNKS = 8192
MIN_CHUNK_VALUES = 256


def cut_into_chunks(counts: NDArray[np.int64], first_feature: int) -> NDArray[np.void]:
    length = max(MIN_CHUNK_VALUES, -(-int(counts.sum()) // WANTED_CHUNKS))
    per_feature = -(-counts // length)
    features = np.repeat(np.arange(len(counts)), per_feature)
    first_chunks = (np.cumsum(per_feature) - per_feature)[features]
    offsets = (np.arange(len(features)) - first_chunks) * length
    chunks = np.zeros(len(features), ColumnChunk)
    chunks["begin"] = (np.cumsum(counts) - counts)[features] + offsets
    chunks["count"] = np.minimum(counts[features] - offsets, length)
    chunks["feature"] = first_feature + features
    chunks["first_chunk"] = first_chunks
    chunks["last_chunk"] = first_chunks + per_feature[features] - 1
    return chunks


def sort_values(loader: BatchLoader, stats: ColumnStats, backend: Backend) -> tuple[Array, Array]:
    """All values, as ordered integers, and their rows, by feature and then by value."""
    keys, rows = (backend.empty(stats.own_values, dtype) for dtype in (np.int64, np.int32))
    once_each = backend.asarray(np.tile([0.0, 1.0], (len(stats.counts) + 1, 1)))
    count = backend.zeros(1, np.int64)
    for loaded in loader:
        cells = loaded.rows, loaded.first_row, None, 0.0, once_each, 0, 1
        backend.kernels.sample_values(*cells, keys, rows, count)
    order = keys.argsort()
    return keys[order].astype(np.uint32), rows[order]


class ExactFinder(SplitFinder):
    """Needs all rows of its columns, and each row's node in `positions`."""

    def __init__(
        self,
        backend: Backend,
        cells: tuple[Array, Array],
        chunks: NDArray[np.void],
        schedule: Schedule,
        gpairs: Array,
        positions: Array,
        in_tree: Array,
    ) -> None:
        self._backend, self._gpairs = backend, gpairs
        self._positions, self._in_tree = positions, in_tree
        table = backend.records(len(chunks), ColumnChunk)
        backend.write_records(table, chunks)
        n_sums = schedule.max_frontier * len(chunks)
        sums = backend.records(n_sums, PrefixSums), backend.records(n_sums, PrefixSums)
        self._columns = SortedColumns(*cells, table, *sums)
        self._row_states = backend.empty((len(gpairs), 4), np.int32)
        self.totals = backend.empty(2, np.int64)
        no_keys, no_rows = backend.empty(0, np.int64), backend.empty(0, np.int32)
        self.candidates = Candidates(backend.records(n_sums, Split), len(chunks), no_keys, 0)
        no_ranges, no_items = backend.records(0, RowRange), backend.empty(0, np.uint8)
        self._no_lists = RowLists(no_rows, no_rows, no_ranges, no_keys, no_items, 0)

    def begin_tree(self, tree: TreeState) -> None:
        self._backend.clear(self.totals)
        self._backend.kernels.list_root_rows(tree, self._gpairs, self._no_lists, self.totals)

    def build_histograms(self, tree: TreeState, step: Step) -> None:
        self._backend.kernels.pack_row_states(tree, self._gpairs, self._positions, self._row_states)

    def evaluate_splits(self, tree: TreeState, step: Step) -> None:
        args = (
            self._columns,
            self._row_states,
            self._in_tree,
            self.candidates.splits,
            step.max_frontier,
        )
        self._backend.kernels.evaluate_exact(tree, *args)
