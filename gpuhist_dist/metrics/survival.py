"""Metrics for times to an event."""

import math

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.metrics.metric import Metric
from gpuhist_dist.objectives.survival import RiskSets, time_bounds


class IntervalMean(Metric):
    """`aft-nloglik` and `interval-regression-accuracy`, whose scores are logs of times."""

    def prepare(self) -> None:
        self.need_outputs(1)
        self._bounds = time_bounds(self.labels, self.needed_by)

    def queue(self, scores: Array, sums: Array) -> None:
        kernels, params = self.backend.kernels, self.params
        args = (scores[0], *self._bounds, self.workspace.terms)
        if self.name.family == "aft-nloglik":
            kernels.aft_terms(
                params.aft_loss_distribution, params.aft_loss_distribution_scale, *args
            )
        else:
            kernels.within_bounds(*args)
        self.add_terms(sums[0])

    def value(self, sums: list[float]) -> float:
        return sums[0] / self.labels.total_weight


class CoxLikelihood(Metric):
    """The mean over the events, without weights, as in XGBoost."""

    capturable = False

    def prepare(self) -> None:
        self.need_outputs(1)
        self._risk = RiskSets(self.labels, self.needed_by)
        self._events = int(self.backend.xp.count_nonzero(self._risk.times.view(np.int32) > 0))

    def queue(self, scores: Array, sums: Array) -> None:
        kernels, risk, terms = self.backend.kernels, self._risk, self.workspace.terms
        at_risk = risk.hazard_at_risk(scores[0], are_margins=False)
        times, n_not_earlier = risk.times[risk.own], risk.n_not_earlier[risk.own]
        kernels.cox_terms(scores[0], times, n_not_earlier, at_risk, terms)
        kernels.exact_sum(terms, None, sums[0])

    def value(self, sums: list[float]) -> float:
        if not self._events:
            return self.undefined("every row is censored")
        if not math.isfinite(sums[0]):
            return self.undefined("a predicted hazard is beyond float32's range", sums[0])
        return sums[0] / self._events
