"""The pseudo-Huber loss, on residuals of any size."""

import math
from collections.abc import Callable

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives.labels import POSITIVE
from gpuhist_dist.objectives.loss import GrownTree, TrainingRows, bisect
from gpuhist_dist.objectives.quantile import QuantileLoss
from gpuhist_dist.objectives.selection import Doubles, label_limits
from gpuhist_dist.params import Params

# In slopes. A Newton step on a residual of r slopes is 1 + r**2 times too long, which the default
# eta of 0.3 can absorb up to about here.
MAX_NEWTON_RESIDUAL = 2.5
# A loss this many times its lowest so far shows that Newton steps have overshot all the same.
MAX_LOSS_GROWTH = 1.1


class PseudoHuberLoss(QuantileLoss):
    """Takes XGBoost's Newton steps while they are safe.

    Far from zero the loss is nearly the absolute error, and its hessian vanishes. So once an
    output's residuals are large, or its loss grows, it is trained for good as `AbsoluteLoss` is.
    """

    has_memory = True

    def prepare(self) -> None:
        super().prepare()
        self._slope = max(self.params.huber_slope, POSITIVE.low)
        self.outputs = [own._replace(parameter=self._slope) for own in self.outputs]
        self._lowest_losses = [math.inf] * self.n_outputs

    def estimate(self) -> list[float]:
        # With the slope as its width, `absolute` is this gradient over the slope, and is finite.
        def fill(margins: Array, out: Array) -> None:
            self.fill(margins, out, "absolute")

        limits = [label_limits(self.labels, own.labels) for own in self.outputs]
        return bisect(lambda constants: self.sums_at(constants, fill), limits)

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        slope = self._slope
        means = self.mean_terms(["root_absolute", "pseudo_huber"], slope, margins, out)
        for output, (root, loss) in enumerate(means):
            own, lowest, typical = self.outputs[output], self._lowest_losses[output], root * root
            # A loss far below slope**2 is quadratic, where Newton steps are exact.
            grew = loss > max(MAX_LOSS_GROWTH * lowest, slope * slope / 100)
            # The typical residual overlooks a heavy tail, on which Newton steps are slow. A fit
            # whose start is given keeps them there, and so gives XGBoost's trees.
            heavy_tail = loss > 2 * slope * slope and not self.start_is_given
            far = typical > MAX_NEWTON_RESIDUAL * slope or heavy_tail
            if own.formula == "absolute" or grew or far:
                width = max(typical, slope)
                self.outputs[output] = own._replace(formula="absolute", parameter=width)
            self._lowest_losses[output] = min(lowest, loss)
        super().gradients(margins, out, round)

    def refit_leaves(
        self, grower: GrownTree, rows: TrainingRows, margins: Array, output: int, params: Params
    ) -> None:
        if self.outputs[output].formula == "absolute" and params.eta:
            super().refit_leaves(grower, rows, margins, output, params)

    def leaf_steps(
        self, quantiles: Doubles, grown: Callable[[], Doubles], output: int, learning_rate: float
    ) -> Doubles:
        """Within a slope of its median, a leaf follows the gradient, to the loss's own minimum."""
        if self.outputs[output].parameter > self._slope:
            return quantiles
        near = np.abs(quantiles) <= self._slope
        return np.where(near, grown() * self._slope / learning_rate, quantiles)
