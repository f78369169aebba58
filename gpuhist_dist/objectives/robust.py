"""The absolute and the pseudo-Huber loss, on residuals of any size. robust.cu has their rules."""

import math

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.base import as_words
from gpuhist_dist.backend.exact_sums import SUM_WORDS
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.refits import RobustState
from gpuhist_dist.objectives.labels import POSITIVE
from gpuhist_dist.objectives.loss import LeafRefit, bisect
from gpuhist_dist.objectives.quantile import QuantileLoss, QuantileRefit
from gpuhist_dist.objectives.selection import label_limits


class AbsoluteLoss(QuantileLoss):
    """The gradient is the residual's sign, softened over the width of a typical residual as in
    XGBoost 3.4. Otherwise rows that are nearly right would weigh on the splits as much as any."""

    slope = POSITIVE.low  # the least width
    _first_width = POSITIVE.low
    _terms: tuple[str, ...] = ("root_absolute",)

    def prepare(self) -> None:
        super().prepare()
        self.capturable = self.group.capturable
        self._sums = self.backend.empty((self.n_outputs, 2, SUM_WORDS), np.int64)
        self.states = self.backend.records(self.n_outputs, RobustState)
        first = np.array([(self._first_width, math.inf)] * self.n_outputs, RobustState)
        self.backend.write_records(self.states, first)

    def fill_round(self, margins: Array, out: Array) -> None:
        kernels, labels, slope = self.backend.kernels, self.labels, self.slope
        self.backend.clear(self._sums)
        for output, column in enumerate(labels.columns):
            terms = out[output].reshape(-1)[: labels.n_rows]  # free until the gradients fill it
            for term, total in zip(self._terms, self._sums[output], strict=False):
                kernels.pointwise_terms(term, slope, margins[output], column, terms)
                kernels.exact_sum(terms, labels.weights, total)
        self.group.allreduce(self._sums)
        # A fit whose start is given keeps Newton steps on a heavy tail, and so XGBoost's trees.
        tests_tail = not self.start_is_given
        kernels.choose_width(self._sums, labels.total_weight, slope, tests_tail, self.states)
        for output, own in enumerate(self.outputs):
            rows = margins[output], own.labels, own.weights, out[output]
            kernels.robust_gradients(slope, self.states[output : output + 1], *rows)


class PseudoHuberLoss(AbsoluteLoss):
    """Takes XGBoost's Newton steps while they are safe.

    Far from zero the loss is nearly the absolute error, and its hessian vanishes. So once an
    output's residuals are large, or its loss grows, it is trained for good as `AbsoluteLoss` is.
    """

    has_memory = True
    _first_width = 0.0
    _terms = ("root_absolute", "pseudo_huber")

    def prepare(self) -> None:
        if self.params.drops_trees:  # the loss then rises and falls, and tells nothing of a step
            self.has_memory, self._first_width = False, POSITIVE.low
        super().prepare()
        self.slope = max(self.params.huber_slope, POSITIVE.low)
        self.outputs = [own._replace(parameter=self.slope) for own in self.outputs]

    def estimate(self) -> list[float]:
        # With the slope as its width, `absolute` is this gradient over the slope, and is finite.
        def fill(margins: Array, out: Array) -> None:
            self.fill(margins, out, "absolute")

        limits = [label_limits(self.labels, own.labels) for own in self.outputs]
        return bisect(lambda constants: self.sums_at(constants, fill), limits)

    def leaf_refit(self, n_nodes: int) -> LeafRefit:
        return HuberRefit(self, n_nodes)


class HuberRefit(QuantileRefit):
    """Within a slope of its median, a leaf follows the gradient, to the loss's own minimum."""

    _loss: PseudoHuberLoss

    def __init__(self, loss: PseudoHuberLoss, n_nodes: int) -> None:
        super().__init__(loss, n_nodes)
        # A graph searches for medians even during Newton steps, which costs ranks four sums.
        self.capturable &= loss.group.size == 1

    def __call__(self, tree: TreeState, n_nodes: int, margins: Array, output: int) -> None:
        backend, loss = self._backend, self._loss
        state = loss.states[output : output + 1]
        if backend.recording or backend.read(as_words(state), loss.group.check)[0]:  # the width
            searches = self._find_steps(n_nodes, margins, output)
            backend.kernels.follow_gradient(tree, state, loss.slope, searches)
            self._set_leaves(tree, searches, state)
