"""Losses for times to an event, some of which are only known to be longer or shorter."""

import functools
import math

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives import portable
from gpuhist_dist.objectives.labels import FINITE, POSITIVE, Labels, ValueRange
from gpuhist_dist.objectives.loss import Loss, bisect
from gpuhist_dist.params import FLOAT32_MAX, Params

UPPER_BOUND = ValueRange("above 0", POSITIVE.low, math.inf)
LOWER_BOUND = ValueRange("below infinity, and at most label_upper_bound", -math.inf)


def time_bounds(labels: Labels, needed_by: str) -> tuple[Array, Array]:
    labels.check("label_upper_bound", UPPER_BOUND, needed_by)
    upper = labels.field("label_upper_bound")
    labels.check("label_lower_bound", LOWER_BOUND, needed_by, ceilings=upper)
    return labels.field("label_lower_bound"), upper


class AftLoss(Loss):
    capturable = True

    def prepare(self) -> None:
        self.num_target = 1
        self._bounds = time_bounds(self.labels, self.objective.name)

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        distribution, scale = (
            self.params.aft_loss_distribution,
            self.params.aft_loss_distribution_scale,
        )
        fill = self.backend.kernels.aft_gradients
        fill(distribution, scale, margins[0], *self._bounds, self.labels.weights, out[0])

    def leaf_limit(self, output: int, params: Params) -> float:
        # In the tails of the other distributions the hessian vanishes, and Newton steps overshoot.
        # A given start may be many scales away, and keeps XGBoost's steps.
        if params.aft_loss_distribution == "normal" or self.start_is_given:
            return math.inf
        return min(2 * params.aft_loss_distribution_scale / params.num_parallel_tree, FLOAT32_MAX)

    def estimate(self) -> list[float]:
        def gradient_sums(times: list[float]) -> list[float]:
            margins = [portable.log(time) for time in times]
            return self.sums_at(margins, functools.partial(self.gradients, round=0))

        # Censoring can put the best time beyond every bound, and at infinity if all are censored.
        return bisect(gradient_sums, [(1e-30, 1e30)])


class RiskSets:
    """Cox's risk sets: for each row, the rows whose time is not earlier. They span all ranks, so
    every rank keeps a few numbers for each row of the whole data set. See cox.cu."""

    def __init__(self, labels: Labels, needed_by: str) -> None:
        self._labels, xp = labels, labels.backend.xp
        self.own = slice(labels.first_row, labels.first_row + labels.n_rows)
        self.times = labels.all_gather(labels.single_column(FINITE, needed_by))
        keys = self.times.view(np.int32) & 0x7FFFFFFF  # integers in the order of |time|
        self.order = xp.argsort(keys, kind="stable")
        ascending = keys[self.order]
        self.n_not_earlier = len(keys) - 1 - xp.searchsorted(ascending, keys, "left")
        self.n_not_later = xp.searchsorted(ascending, keys, "right") - 1
        self._at_risk = labels.backend.empty(len(keys), np.float64)

    def hazard_at_risk(
        self, scores: Array, are_margins: bool, weights: Array | None = None
    ) -> Array:
        """The total hazard of each risk set, indexed by `n_not_earlier`.

        `weights` are those of all ranks' rows, in the order of time.
        """
        kernels, scores = self._labels.backend.kernels, self._labels.all_gather(scores)
        kernels.hazards_by_falling_time(scores, are_margins, self.order, self._at_risk)
        if weights is not None:
            self._at_risk *= weights[::-1]
        kernels.running_sums(self._at_risk)
        return self._at_risk


class CoxLoss(Loss):
    def prepare(self) -> None:
        self._risk = RiskSets(self.labels, self.objective.name)
        self._inverses = self.backend.empty((2, self.labels.total_rows), np.float64)
        labels, risk = self.labels, self._risk
        self._times, self._weights = risk.times, None
        if labels.weights is not None:
            # Only ratios of weights count in a risk set. Equal weights become exactly 1.
            weights = labels.all_gather(labels.weights).astype(np.float64)
            self._weights = weights[risk.order] / (labels.total_weight / labels.total_rows)
            # An event without weight counts as censored, since its risk set may weigh nothing.
            self._times = self.backend.xp.where(weights > 0, risk.times, np.float32(0))

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        kernels, risk, inverses = self.backend.kernels, self._risk, self._inverses
        at_risk = risk.hazard_at_risk(margins[0], are_margins=True, weights=self._weights)
        kernels.inverse_risks(self._times, risk.order, risk.n_not_earlier, at_risk, inverses)
        if self._weights is not None:
            inverses *= self._weights
        for values in inverses:
            kernels.running_sums(values)
        times, n_not_later = risk.times[risk.own], risk.n_not_later[risk.own]
        kernels.cox_gradients(margins[0], times, self.labels.weights, n_not_later, inverses, out[0])

    def estimate(self) -> list[float]:
        """All constants are equally good, since only ratios of hazards count. This is XGBoost's."""
        fill = functools.partial(self.gradients, round=0)
        (gradient,), (hessian,) = (self.sums_at([0], fill, part) for part in (0, 1))
        return [portable.exp(-gradient / max(hessian, 1e-6))]
