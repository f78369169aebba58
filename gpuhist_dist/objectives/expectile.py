"""Expectiles. The first margin is the lowest one, and the others give the gaps between them."""

import math

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.objectives.loss import bisect
from gpuhist_dist.objectives.pointwise import PointwiseLoss, power_of_two
from gpuhist_dist.objectives.selection import label_limits
from gpuhist_dist.params import Params

# The mean absolute deviation of the labels below which the gaps' loss is scaled up.
MIN_SPREAD = 1 / 16


class ExpectileLoss(PointwiseLoss):
    capturable = False  # the hessians depend on eta

    def prepare(self) -> None:
        super().prepare()
        labels = self.labels
        self._expectiles = self.backend.empty((self.n_outputs, labels.n_rows), np.float32)
        # A small gap is about exp(margin), so its hessian falls with the square of the labels'
        # spread, until nothing can split.
        terms = self._expectiles[0]
        terms.fill(labels.means()[0])
        self.backend.kernels.pointwise_terms("absolute", 0, terms, labels.columns[0], terms)
        (total,) = exact_sums(self.backend, self.group, [(terms, labels.weights)])
        spread = total / labels.total_weight
        self._gap_scale = power_of_two(1 / (spread * spread)) if 0 < spread < MIN_SPREAD else 1

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        self.objective.link.apply(self.backend, margins, self._expectiles)
        self.fill(self._expectiles, out)
        # Each margin moves all expectiles above it, so the steps of a round's trees add up. With
        # ten outputs at eta=0.3 they would overshoot more each round.
        hessian_scale = max(self.n_outputs * self.params.eta / 2, 1)
        self.backend.kernels.expectile_chain_rule(margins, self._gap_scale, hessian_scale, out)

    def leaf_limit(self, output: int, params: Params) -> float:
        overshoots = output and self._gap_scale > 1  # as Newton steps in log(gap) do
        return params.eta / params.num_parallel_tree if overshoots else math.inf

    def estimate(self) -> list[float]:
        limits = [label_limits(self.labels, self.labels.columns[0])] * self.n_outputs
        return bisect(lambda constants: self.sums_at(constants, self.fill), limits)
