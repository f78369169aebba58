"""Losses that look at one margin and one label, with a tree for each column of labels."""

import math
from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives import portable
from gpuhist_dist.objectives.links import IDENTITY, Log, Logit
from gpuhist_dist.objectives.loss import Loss
from gpuhist_dist.objectives.selection import label_limits
from gpuhist_dist.params import Params

# Keeps the margins of a log link finite when every label is zero.
MIN_MEAN = 1e-16
# Under a log link, one round changes a prediction by at most a factor of e**4.
MAX_LOG_STEP = 4.0
# Formulas whose gains, on small labels, fall with the square of the labels' unit.
QUADRATIC = ("squared", "squared_log", "pseudo_huber", "asymmetric_squared")
# Labels count as small if both their variance and their sum of squared deviations are below these.
SMALL_VARIANCE, SMALL_SUM_OF_SQUARES = 1 / 1024, 1 / 16


class Output(NamedTuple):
    """What the gradient kernel is given for one output."""

    labels: Array
    formula: str
    parameter: float
    weights: Array | None


class PointwiseLoss(Loss):
    capturable = True

    def prepare(self) -> None:
        objective, labels = self.objective, self.labels
        if objective.alphas:
            column = labels.single_column(objective.label_range, objective.name)
            pairs = [(column, alpha) for alpha in objective.alphas]
        else:
            labels.check("label", objective.label_range, objective.name)
            parameter = next(iter(objective.params.values()), 0.0)
            pairs = [(column, parameter) for column in labels.columns]
        self.outputs = [
            Output(column, objective.formula, parameter, labels.weights)
            for column, parameter in pairs
        ]
        if objective.formula in QUADRATIC:
            # Small labels would stop splitting early, so they get the minimum gain that they
            # would have in units of their standard deviation.
            limit = min(SMALL_VARIANCE, SMALL_SUM_OF_SQUARES / labels.total_weight)
            self.min_gain *= min((v for v in labels.variances() if 0 < v < limit), default=1)

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        self.fill(margins, out)

    def fill(self, margins: Array, out: Array, formula: str = "") -> None:
        """The gradients of each output's own formula, or of `formula`."""
        for own, own_margins, pairs in zip(self.outputs, margins, out, strict=True):
            self.backend.kernels.pointwise_gradients(
                formula or own.formula, own.parameter, own_margins, own.labels, own.weights, pairs
            )

    def sums_at_zero(self, formula: str, part: int) -> list[float]:
        """Each output's sum of a formula's gradients (part 0) or hessians (1), at margins of 0."""
        zeros = [0.0] * self.n_outputs
        return self.sums_at(zeros, lambda margins, out: self.fill(margins, out, formula), part)

    def weighted_means(self, formula: str) -> list[float]:
        """The mean of -gradient at margins of 0, with the weights and `scale_pos_weight`."""
        sums = zip(self.sums_at_zero(formula, 0), self.sums_at_zero("squared", 1), strict=True)
        return [0 - total / weight if weight else 0.0 for total, weight in sums]

    def scale_loss(self, output: int, factor: float) -> None:
        """Multiply one output's loss by a power of two near `factor`.

        That leaves its minimum where it is. It is for hessians so small that `min_child_weight`
        and `reg_lambda`, whose defaults assume about 1 for each row, would prevent any split.
        """
        own = self.outputs[output]
        weights = self.backend.empty(self.labels.n_rows, np.float32)
        weights.fill(power_of_two(factor))
        if own.weights is not None:
            weights *= own.weights
        self.outputs[output] = own._replace(weights=weights)


def power_of_two(value: float) -> float:
    """The largest that is at most `value`, up to 2**100. Multiplying by it does not round."""
    return math.ldexp(0.5, math.frexp(min(value, 2.0**100))[1])


class HingeLoss(PointwiseLoss):
    def estimate(self) -> list[float]:
        """The more common class."""
        return [float(total < 0) for total in self.sums_at_zero("hinge", 0)]


class MeanLoss(PointwiseLoss):
    """A loss whose best constant prediction is the mean label."""

    def prepare(self) -> None:
        super().prepare()
        labels = self.labels
        rescaled = self.objective.params.get("scale_pos_weight", 1) != 1
        self._means = self.weighted_means("squared") if rescaled else labels.means()
        for output, mean in enumerate(self._means):
            # Labels such as 0.001 are rates in a small unit. Labels that reach 1 count events,
            # and if those are too few to split on, they are too few to learn from.
            hessian = self._hessian_at(mean) if mean > 0 else 1
            too_small = hessian < 1 / 64 and hessian * labels.total_weight < 32
            if too_small and label_limits(labels, labels.columns[output])[1] < 1:
                self.scale_loss(output, 1 / hessian)

    def _hessian_at(self, mean: float) -> float:
        """About a row's hessian, when its label and its prediction are a small `mean`."""
        if self.objective.formula == "tweedie":
            return portable.exp((2 - self.params.tweedie_variance_power) * portable.log(mean))
        return mean if self.objective.formula in ("logistic", "poisson") else 1

    def estimate(self) -> list[float]:
        if self.objective.formula == "logistic" and self.objective.link is IDENTITY:
            return list(Logit().margins(np.array(self._means, np.float32)))  # binary:logitraw
        if isinstance(self.objective.link, Logit) and self.params.scale_pos_weight != 1:
            return self._newton_step_from_zero()
        if isinstance(self.objective.link, Log):
            return [max(mean, MIN_MEAN) for mean in self._means]
        return self._means

    def _newton_step_from_zero(self) -> list[float]:
        """XGBoost's start, which trains as well as the mean does and keeps the models alike."""
        sums = zip(*(self.sums_at_zero("logistic", part) for part in (0, 1)), strict=True)
        steps = np.array([[0 - g / max(h, 1e-6)] for g, h in sums], np.float32)
        predictions = self.objective.predictions(self.backend, self.backend.asarray(steps))
        return self.backend.read(predictions, self.group.check).ravel().tolist()


class LogLinkLoss(MeanLoss):
    """Gamma, Tweedie and Poisson, whose Newton steps can overshoot without limit.

    For gamma, a leaf whose labels are 1/100 of its prediction takes a step of -99 where the
    best is log(1/100) = -4.6, and the margins then overflow. So the leaves are clipped.
    """

    def prepare(self) -> None:
        super().prepare()
        # Poisson's hessian is multiplied by exp(max_delta_step), which would stop all learning.
        if self.objective.formula == "poisson" and self.params.leaf_bound > MAX_LOG_STEP:
            self.outputs = [own._replace(parameter=0.0) for own in self.outputs]

    def leaf_limit(self, output: int, params: Params) -> float:
        bound = params.leaf_bound or math.inf
        if self.objective.formula == "tweedie":
            power = params.tweedie_variance_power
            bound = min(bound, 1 / max(min(power - 1, 2 - power), 1e-9))
        may_exceed = bound * params.eta > MAX_LOG_STEP
        return MAX_LOG_STEP / params.num_parallel_tree if may_exceed else math.inf


class SquaredLogLoss(PointwiseLoss):
    """XGBoost's hessian only suits small labels and a start below them.

    It falls as 1 / (1 + prediction)**2, so nothing splits on labels near 300, and it vanishes
    where a prediction is e times its label, so steps down overshoot. It is kept for a fit on small
    labels whose start is given. Any other scales the loss and uses `squared_log_secant`.
    """

    def prepare(self) -> None:
        super().prepare()
        self._best = [portable.exp(mean) - 1 for mean in self.weighted_means("squared_log")]
        for output, best in enumerate(self._best):
            if self.start_is_given and best < 10:
                continue
            self.outputs[output] = self.outputs[output]._replace(formula="squared_log_secant")
            if best > 2:
                self.scale_loss(output, (1 + best) * (1 + best) / 4)

    def estimate(self) -> list[float]:
        return self._best
