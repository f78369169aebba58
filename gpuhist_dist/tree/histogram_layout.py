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
    each.
    """

    def __init__(self, binned: Binned, first_feature: int, per_tree: int, parts: int) -> None:
        self._binned, self._first_feature, self.parts = binned, first_feature, parts
        page = binned.layout
        self.n_lanes = lanes_for(min(per_tree, page.n_narrow))
        # Sampled columns are packed into fewer lanes when that makes a row shorter.
        self.packs = self.n_lanes < page.n_lanes
        self._stored, self._feature_at = _stored_columns(page)
        self.n_columns = len(self._stored) - page.n_lanes + self.n_lanes
        counts = binned.cuts.max_counts
        self.max_numeric_bins = int(counts[~binned.cuts.categorical].max(initial=0))
        self._room = counts + counts % 2  # two bins fill a 32-byte sector
        largest = np.sort(self._room)[::-1][:per_tree]
        self.part_bins = -(-int(largest.sum()) // parts) + (parts > 1) * int(largest.max(initial=0))
        self.part_bins = max(2, self.part_bins + self.part_bins % 2)

    def stages(self, builds: int) -> int:
        """The number of equal stages of a step's builds. One is sent while the next is built."""
        n_bytes = BIN_BYTES * self.parts * self.part_bins * builds if self.parts > 1 else 0
        most = min(MAX_STAGES, n_bytes // MIN_STAGE_BYTES)
        return max((n for n in range(2, most + 1) if builds % n == 0), default=1)

    def columns(self, sampled: NDArray[np.bool_] | None) -> NDArray[np.void]:
        """[tree, column], from `sampled` [tree, feature]. None stands for one tree with all."""
        binned, page = self._binned, self._binned.layout
        used = (self._feature_at >= 0)[None]
        if sampled is not None:
            used = used & sampled[:, self._first_feature + self._feature_at]
        source = np.broadcast_to(np.arange(used.shape[1]), used.shape)
        if self.packs:
            trees, indices = np.nonzero(used)
            lane_is_used = np.zeros_like(used)
            lane_is_used[trees, self._stored["source"][indices]] = True
            lanes = np.argsort(~lane_is_used[:, : page.n_lanes], kind="stable")[:, : self.n_lanes]
            source = np.hstack([lanes, source[:, page.n_lanes :]])
            used = np.take_along_axis(used, source, axis=1)
        features = self._feature_at[source]

        room = self._room[features] * used
        begin = np.cumsum(room, axis=1) - room
        part = begin * self.parts // np.maximum(room.sum(axis=1, keepdims=True), 1)
        opens_part = np.diff(part, prepend=0) > 0
        columns = self._stored.take(source)
        columns["first_other"] -= page.n_lanes - self.n_lanes
        for field, values in {
            "first_edge": binned.cuts.starts[features],
            "feature": self._first_feature + features,
            "part": part,
            "offset": begin - np.maximum.accumulate(begin * opens_part, axis=1),
            "bins": binned.cuts.counts[features],
            "categorical": binned.cuts.categorical[features],
            "has_missing": binned.has_missing[features],
        }.items():
            columns[field] = values * used
        return columns


def _stored_columns(page: PageLayout) -> tuple[NDArray[np.void], NDArray[np.int32]]:
    """Every column of a page with its place but no bins, and its feature, or -1 for padding."""
    first, later = page.features_by_column[0], page.features_by_column[1:].T
    features = np.concatenate([first, later[later >= 0]])
    n_others = np.count_nonzero(later >= 0, axis=1)
    columns = np.zeros(len(features), Column)
    columns["source"] = np.concatenate([np.arange(len(first)), np.nonzero(later >= 0)[0]])
    columns["n_others"][: len(first)] = n_others
    columns["first_other"][: len(first)] = len(first) + np.cumsum(n_others) - n_others
    for field in ("shift", "mask"):
        columns[field][features >= 0] = page.places[field][features[features >= 0]]
    return columns, features
