"""Losses for times to an event, some of which are only known to be longer or shorter."""

import math

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives import portable
from gpuhist_dist.objectives.labels import FINITE, POSITIVE, Labels, Rule
from gpuhist_dist.objectives.loss import Loss

UPPER_BOUND = Rule("above 0", POSITIVE.low, math.inf)
LOWER_BOUND = Rule("below infinity, and at most label_upper_bound", -math.inf)


def time_bounds(labels: Labels, user: str) -> tuple[Array, Array]:
    labels.check("label_upper_bound", UPPER_BOUND, user)
    upper = labels.field("label_upper_bound")
    labels.check("label_lower_bound", LOWER_BOUND, user, ceilings=upper)
    return labels.field("label_lower_bound"), upper


class AftLoss(Loss):
    def prepare(self) -> None:
        self.num_target = 1
        self._bounds = time_bounds(self.labels, self.objective.name)

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        noise, scale = self.params.aft_loss_distribution, self.params.aft_loss_distribution_scale
        fill = self.backend.kernels.aft_gradients
        fill(noise, scale, margins[0], *self._bounds, self.labels.weights, out[0])


class RiskSets:
    """Who is still at risk at each row's time. That takes the rows of all ranks, so every rank
    keeps a few numbers for each of them."""

    def __init__(self, labels: Labels, user: str) -> None:
        self._labels, xp = labels, labels.backend.xp
        self.own = slice(labels.first_row, labels.first_row + labels.n_rows)
        self.times = labels.everyones(labels.single(FINITE, user))
        keys = self.times.view(np.int32) & 0x7FFFFFFF
        self.order = xp.argsort(keys, kind="stable")
        ascending = keys[self.order]
        self.outlasting = len(keys) - 1 - xp.searchsorted(ascending, keys, "left")
        self.outlasted = xp.searchsorted(ascending, keys, "right") - 1
        self._at_risk = labels.backend.empty(len(keys), np.float64)

    def hazard_at_risk(self, scores: Array, are_margins: bool) -> Array:
        """Indexed by `outlasting`."""
        kernels, scores = self._labels.backend.kernels, self._labels.everyones(scores)
        kernels.latest_first(scores, are_margins, self.order, self._at_risk)
        kernels.running_sums(self._at_risk)
        return self._at_risk


class CoxLoss(Loss):
    def prepare(self) -> None:
        self._risk = RiskSets(self.labels, self.objective.name)
        self._shares = self.backend.empty((2, self.labels.total_rows), np.float64)

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        kernels, risk, shares = self.backend.kernels, self._risk, self._shares
        at_risk = risk.hazard_at_risk(margins[0], are_margins=True)
        kernels.event_shares(risk.times, risk.order, risk.outlasting, at_risk, shares)
        for values in shares:
            kernels.running_sums(values)
        times, outlasted = risk.times[risk.own], risk.outlasted[risk.own]
        kernels.cox_gradients(margins[0], times, self.labels.weights, outlasted, shares, out[0])

    def estimate(self) -> list[float]:
        return [portable.exp(step) for step in self.steps_from_zero()]
