"""Bin edges that do not depend on how the rows are divided among ranks or batches.

Whether a cell is in the sample depends only on its global row number, its weight and its column's
totals. The sample is the same size for every column, so a mostly missing one keeps its resolution.
A row of weight zero gives no edge, as if it were not there.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.random_keys import random_key
from gpuhist_dist.backend.records import NARROW_MISSING, WIDE_MISSING, Edges
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.binning.column_stats import ColumnStats
from gpuhist_dist.data.loading import BatchLoader

SAMPLE_PER_BIN = 128
MAX_SAMPLE_SIZE = 1 << 21
# A key is a sampled cell: its feature and value in one integer, so one sort orders all columns.
# Each range of features takes a pass over the rows, which costs little unless they are streamed.
MAX_KEYS_AT_ONCE = 1 << 23
MAX_KEYS_WHEN_STREAMING = 1 << 25
# Some of a weighted sample is drawn evenly, so that a few huge weights cannot hide the other rows.
EVEN_SHARE = 1 / 16
LOWEST = np.finfo(np.float32).min


@dataclass(frozen=True, eq=False)
class Cuts:
    """Each feature's edges: a value is in the last bin whose edge it reaches.

    A category's code is its bin, and a last bin takes the codes that training never saw.
    """

    edges: NDArray[np.float32]
    starts: NDArray[np.int64]
    counts: NDArray[np.int32]
    max_counts: NDArray[np.int32]  # the most bins that a feature can come to have; fixes layouts
    categorical: NDArray[np.bool_]
    max_bin: int

    def on(self, backend: Backend) -> Edges:
        return Edges(*(backend.asarray(a.copy()) for a in (self.edges, self.starts, self.counts)))

    def same_as(self, other: "Cuts") -> bool:
        arrays = zip(vars(self).values(), vars(other).values(), strict=True)
        return self is other or all(np.array_equal(ours, theirs) for ours, theirs in arrays)

    def columns(self, features: range) -> "Cuts":
        own = slice(features.start, features.stop)
        by_feature = self.starts[own], self.counts[own], self.max_counts[own], self.categorical[own]
        return Cuts(self.edges, *by_feature, self.max_bin)


def sample_size(max_bin: int) -> int:
    return min(SAMPLE_PER_BIN * max(max_bin, 256), MAX_SAMPLE_SIZE)


def find_cuts(
    loader: BatchLoader, stats: ColumnStats, max_bin: int, backend: Backend, group: Group
) -> Cuts:
    max_values = min(max_bin, WIDE_MISSING)
    # One symbol stands for missing, and 255 bins beside it still fit in a byte.
    max_bins = NARROW_MISSING if max_bin == NARROW_MISSING + 1 else max_values
    categorical = stats.categorical
    codes = np.minimum(stats.max_codes + 2, WIDE_MISSING)
    slots = np.where(categorical, codes, np.clip(stats.counts, 1, max_values))
    starts = np.cumsum(slots) - slots
    table = Edges(
        backend.zeros(int(slots.sum()), np.float32),
        backend.asarray(starts),
        backend.zeros(len(slots), np.int32),
    )
    few_values = backend.zeros(len(slots), np.uint8)
    sample = _Sample(loader, stats, max_bin, backend, group)
    for features in sample.feature_ranges():
        keys = sample.draw(features)
        backend.kernels.choose_edges(keys, features, max_values, max_bins, table, few_values)
        # A sample can miss a rare value, which must get its own bin if the column has few values.
        recheck = np.zeros(len(slots), np.uint8)
        recheck[features] = (backend.read(few_values, group.check) & sample.partial)[features]
        if recheck.any() and len(unseen_values := sample.unseen_values(table, recheck)):
            keys = _sorted(backend.xp.concatenate([keys, unseen_values]))
            backend.kernels.choose_edges(keys, features, max_values, max_bins, table, few_values)

    edges, counts, has_few = (
        backend.read(a, group.check) for a in (table.values, table.count, few_values)
    )
    counts = np.where(categorical, codes, np.maximum(counts, 1)).astype(np.int32)
    edges[starts] = LOWEST
    for feature in np.flatnonzero(categorical):
        edges[starts[feature] :][: counts[feature]] = np.arange(counts[feature])
    max_counts = np.where(categorical | (has_few != 0), counts, max_bins).astype(np.int32)
    return Cuts(edges, starts, counts, max_counts, categorical, max_bin)


def collect_keys(backend: Backend, expected: int, emit: Callable[[Array, Array], None]) -> Array:
    """Run `emit(keys, count)`, and once more if the keys did not fit."""
    while True:
        keys, count = backend.empty(expected, np.int64), backend.zeros(1, np.int64)
        emit(keys, count)
        if (found := int(backend.read(count)[0])) <= expected:
            return keys[:found]
        expected = found


class _Sample:
    def __init__(
        self, loader: BatchLoader, stats: ColumnStats, max_bin: int, backend: Backend, group: Group
    ) -> None:
        self._loader, self._stats, self._backend, self._group = loader, stats, backend, group
        size = sample_size(max_bin)
        counts = np.where(stats.categorical, 0, stats.counts)
        weighted = stats.weight_sums > 0
        # A heavy row is sampled several times, so a weighted sample needs more keys than rows.
        self._sizes = np.minimum(size, np.where(weighted, 4 * counts, counts))
        by_weight = np.where(weighted, 1 - EVEN_SHARE, 0)
        self._rates = self._sizes[:, None] * np.stack(
            [by_weight / np.maximum(stats.weight_sums, 1), 1 - by_weight], axis=1
        )
        self._rates[:, 1] /= np.maximum(counts, 1)
        self._max_copies = -(-size // max_bin)  # of one cell: enough to fill a bin
        self.partial = (counts > 0) & (weighted | (counts > size))

    def feature_ranges(self) -> Iterator[range]:
        """Ranges of features whose samples fit in memory together."""
        max_keys = MAX_KEYS_AT_ONCE if self._loader.resident else MAX_KEYS_WHEN_STREAMING
        max_keys = min(max_keys, max(self._backend.free_bytes() // 64, 1 << 16))
        passes = np.cumsum(self._sizes) // min(self._group.gather_json(max_keys))
        bounds = [0, *(np.flatnonzero(np.diff(passes)) + 1).tolist(), len(passes)]
        return map(range, bounds, bounds[1:])

    def draw(self, features: range) -> Array:
        backend, stats = self._backend, self._stats
        rates = np.zeros((len(self._rates) + 1, 2))
        rates[features] = self._rates[features]
        rates[-1] = rates.max(axis=0)
        plan = stats.weight_scale, backend.asarray(rates), random_key(0, "cuts"), self._max_copies

        def emit(keys: Array, count: Array) -> None:
            for loaded in self._loader:
                rows = loaded.rows, stats.first_row + loaded.first_row, stats.weights_of(loaded)
                backend.kernels.sample_values(*rows, *plan, keys, None, count)

        expected = int(1.05 * self._sizes[features].sum()) + 4096
        return _sorted(self._group.concatenate(backend, collect_keys(backend, expected, emit)))

    def unseen_values(self, table: Edges, recheck: NDArray[np.uint8]) -> Array:
        backend = self._backend
        marks = backend.asarray(recheck)

        def emit(keys: Array, count: Array) -> None:
            for loaded in self._loader:
                rows = loaded.rows, self._stats.weights_of(loaded)
                backend.kernels.find_unseen_values(*rows, table, marks, keys, count)

        return self._group.concatenate(backend, collect_keys(backend, 1 << 18, emit))


def _sorted(keys: Array) -> Array:
    if len(keys):
        keys.sort()
    return keys
