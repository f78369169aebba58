"""Expectiles. The first margin is the lowest one, and the others give the gaps between them."""

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives.loss import GrownTree, TrainingRows, bisect
from gpuhist_dist.objectives.pointwise import PointwiseLoss, clip_leaves, power_of_two
from gpuhist_dist.objectives.selection import label_limits
from gpuhist_dist.params import Params

# The mean absolute deviation of the labels below which the gaps' loss is scaled up.
MIN_SPREAD = 1 / 16


class ExpectileLoss(PointwiseLoss):
    def prepare(self) -> None:
        super().prepare()
        rows = self.labels.n_rows
        self._expectiles = self.backend.empty((self.n_outputs, rows), np.float32)
        # A small gap is about exp(margin), so its hessian falls with the square of the labels'
        # spread, until nothing can split.
        self._expectiles.fill(self.labels.means()[0])
        scratch = self.backend.empty((1, rows, 2), np.float32)
        ((spread,),) = self.mean_terms(["absolute"], 0, self._expectiles, scratch)
        self._gap_scale = power_of_two(1 / (spread * spread)) if 0 < spread < MIN_SPREAD else 1

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        self.objective.link.apply(self.backend, margins, self._expectiles)
        self.fill(self._expectiles, out)
        # Each margin moves all expectiles above it, so the steps of a round's trees add up. With
        # ten outputs at eta=0.3 they would overshoot more each round.
        hessian_scale = max(self.n_outputs * self.params.eta / 2, 1)
        self.backend.kernels.expectile_chain_rule(margins, self._gap_scale, hessian_scale, out)

    def refit_leaves(
        self, grower: GrownTree, rows: TrainingRows, margins: Array, output: int, params: Params
    ) -> None:
        if output and self._gap_scale > 1:  # Newton steps in log(gap) overshoot
            clip_leaves(grower, params.eta / params.num_parallel_tree)

    def estimate(self) -> list[float]:
        limits = [label_limits(self.labels, self.labels.columns[0])] * self.n_outputs
        return bisect(lambda constants: self.sums_at(constants, self.fill), limits)
