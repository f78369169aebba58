"""Where columns lie in a histogram, which has only the bins that exist, of sampled features."""

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend.records import Column
from gpuhist_dist.data.binning.binned import Binned
from gpuhist_dist.data.binning.pages import PageLayout, lanes_for

BIN_BYTES = 16
MAX_STAGES = 4
MIN_STAGE_BYTES = 8 << 20  # enough to make a collective's latency negligible


class HistogramLayout:
    """The sizes suit every tree, so buffers and graphs are reused; `columns` is one tree's.

    A histogram has `parts` of equal size, each of whole columns, so that ranks can evaluate one
    each. A node has a histogram for each of the `n_outputs` that choose its split.
    """

    def __init__(
        self, binned: Binned, first_feature: int, per_tree: int, n_outputs: int, parts: int
    ) -> None:
        self._binned, self._first_feature, self.parts = binned, first_feature, parts
        self.n_outputs = n_outputs
        page = binned.layout
        self.n_lanes = lanes_for(min(per_tree, page.n_narrow))
        # Sampled columns are packed into fewer lanes when that makes a row shorter.
        self.packs = self.n_lanes < page.n_lanes
        self._stored, self._index_of = _stored_columns(page)
        self.n_columns = len(self._stored) - page.n_lanes + self.n_lanes
        counts = binned.cuts.max_counts
        self.max_numeric_bins = int(counts[~binned.cuts.categorical].max(initial=0))
        self._room = counts + counts % 2  # two bins fill a 32-byte sector
        largest = np.sort(self._room)[::-1][:per_tree]
        self.part_bins = -(-int(largest.sum()) // parts) + (parts > 1) * int(largest.max(initial=0))
        self.part_bins = max(2, self.part_bins + self.part_bins % 2)

    @property
    def part_bytes(self) -> int:
        """One part of all of a node's histograms."""
        return BIN_BYTES * self.part_bins * self.n_outputs

    def stages(self, builds: int) -> int:
        """The number of equal stages of a step's builds. One is sent while the next is built."""
        if self.parts == 1 or self.n_outputs > 1:
            return 1
        n_bytes = self.parts * self.part_bytes * builds
        most = min(MAX_STAGES, n_bytes // MIN_STAGE_BYTES)
        return max((n for n in range(2, most + 1) if builds % n == 0), default=1)

    def columns(self, sampled: NDArray[np.bool_] | None) -> NDArray[np.void]:
        """[tree, column], from `sampled` [tree, feature]. None stands for one tree with all."""
        binned, n_features = self._binned, len(self._room)
        used = np.ones((1, n_features), bool)
        if sampled is not None:
            used = sampled[:, self._first_feature :][:, :n_features]
        # Bins lie in the order of the features, whatever this rank's pages are like.
        room = self._room * used
        begin = np.cumsum(room, axis=1) - room
        part = begin * self.parts // np.maximum(room.sum(axis=1, keepdims=True), 1)
        opens_part = np.diff(part, prepend=0) > 0
        columns = np.tile(self._stored, (len(used), 1))
        for field, values in {
            "first_edge": binned.cuts.starts,
            "feature": self._first_feature + np.arange(n_features),
            "part": part,
            "offset": begin - np.maximum.accumulate(begin * opens_part, axis=1),
            "bins": binned.cuts.counts,
            "categorical": binned.cuts.categorical,
            "has_missing": binned.has_missing,
        }.items():
            columns[field][:, self._index_of] = values * used
        return self._packed(columns) if self.packs else columns

    def _packed(self, columns: NDArray[np.void]) -> NDArray[np.void]:
        """With only `n_lanes` lanes, among them all that a tree uses."""
        stored_lanes = self._binned.layout.n_lanes
        trees, indices = np.nonzero(columns["bins"])
        is_used = np.zeros(columns.shape, bool)
        is_used[trees, self._stored["source"][indices]] = True
        lanes = np.argsort(~is_used[:, :stored_lanes], kind="stable")[:, : self.n_lanes]
        columns["first_other"] -= stored_lanes - self.n_lanes
        kept = np.take_along_axis(columns, lanes, axis=1)
        return np.concatenate([kept, columns[:, stored_lanes:]], axis=1, dtype=Column)


def _stored_columns(page: PageLayout) -> tuple[NDArray[np.void], NDArray[np.intp]]:
    """Every column of a page with its place but no bins, and each feature's index among them."""
    first, later = page.features_by_column[0], page.features_by_column[1:].T
    features = np.concatenate([first, later[later >= 0]])
    n_others = np.count_nonzero(later >= 0, axis=1)
    columns = np.zeros(len(features), Column)
    columns["source"] = np.concatenate([np.arange(len(first)), np.nonzero(later >= 0)[0]])
    columns["n_others"][: len(first)] = n_others
    columns["first_other"][: len(first)] = len(first) + np.cumsum(n_others) - n_others
    index_of = np.argsort(features)[np.count_nonzero(features < 0) :]  # -1 is padding
    for field in ("shift", "mask"):
        columns[field][index_of] = page.places[field]
    return columns, index_of
