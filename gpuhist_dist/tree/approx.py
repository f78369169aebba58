"""The approx method: new cuts, weighted by the hessians, before each output's trees."""

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.binning.binned import bin_rows, keeps_rows
from gpuhist_dist.data.binning.column_stats import ColumnStats, column_stats
from gpuhist_dist.data.binning.cuts import Cuts, find_cuts
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.params import Params

MAGNITUDE = np.uint32(0x7FFFFFFF)


class Rebinner:
    """Owns its pages, and refills them in place: their layout does not depend on the hessians."""

    def __init__(
        self, shard: Shard, params: Params, backend: Backend, group: Group, gpairs: Array
    ) -> None:
        self._shard, self._max_bin = shard, params.max_bin
        self._backend, self._group = backend, group
        self._hessian_bits = gpairs.view(np.uint32)[:, 1]
        self._loader = BatchLoader(shard, backend, keep=keeps_rows(params, backend))
        weights = shard.targets.weight
        if weights is not None:
            weights = backend.xp.ascontiguousarray(backend.asarray(weights))
        self._counted = None if weights is None else (weights.view(np.uint32) & MAGNITUDE) != 0
        self.binned = bin_rows(shard, self._loader, *self._cuts(weights), params, backend)

    def __call__(self) -> None:
        backend, binned = self._backend, self.binned
        backend.wait(self._group.check)  # the copies below block, and would not notice a lost peer
        # The layout holds only if the same rows count every time, so a row of nonzero weight gets
        # a hessian of at least the smallest float: set in integers, as CuPy flushes denormals.
        bits = backend.xp.maximum(self._hessian_bits & MAGNITUDE, np.uint32(1))
        if self._counted is not None:
            bits *= self._counted
        _, binned.cuts = self._cuts(bits.view(np.float32))
        self._shard.approx_cuts = binned.cuts
        backend.write(binned.edges.values, binned.cuts.edges)
        backend.write(binned.edges.count, binned.cuts.counts)
        binned.fill(self._loader, backend, self._shard.n_rows)

    def _cuts(self, weights: Array | None) -> tuple[ColumnStats, Cuts]:
        shard, ranks = self._shard, (self._backend, self._group)
        stats = column_stats(self._loader, shard.n_rows, shard.schema, weights, *ranks)
        return stats, find_cuts(self._loader, stats, self._max_bin, *ranks)
