"""The approx method: new cuts, weighted by the hessians, before each output's trees."""

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.binning import bin_rows, keeps_rows
from gpuhist_dist.data.cuts import Cuts, find_cuts
from gpuhist_dist.data.pieces import Pieces
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.data.survey import Survey, survey_columns
from gpuhist_dist.params import Params


class Rebinner:
    """Owns its pages, and refills them in place: their layout does not depend on the weights."""

    def __init__(
        self, shard: Shard, params: Params, backend: Backend, group: Group, pairs: Array
    ) -> None:
        self._shard, self._max_bin, self._backend, self._group = (
            shard,
            params.max_bin,
            backend,
            group,
        )
        self._hessian_bits = pairs.view(np.uint32)[:, 1]
        self._pieces = Pieces(shard, backend, keep=keeps_rows(params, backend))
        self.binned = bin_rows(shard, self._pieces, *self._cuts(None), params, backend)

    def __call__(self) -> None:
        backend, binned = self._backend, self.binned
        backend.wait(self._group.check)  # the copies below block, and would not notice a lost peer
        # The absolute value is taken in integers, because CuPy would flush denormals.
        _, binned.cuts = self._cuts((self._hessian_bits & np.uint32(0x7FFFFFFF)).view(np.float32))
        backend.write(binned.edges.values, binned.cuts.edges)
        backend.write(binned.edges.count, binned.cuts.counts)
        binned.fill(self._pieces, backend, self._shard.n_rows)

    def _cuts(self, weights: Array | None) -> tuple[Survey, Cuts]:
        shard, ranks = self._shard, (self._backend, self._group)
        survey = survey_columns(self._pieces, shard.n_rows, shard.schema, weights, *ranks)
        return survey, find_cuts(self._pieces, survey, self._max_bin, *ranks)
