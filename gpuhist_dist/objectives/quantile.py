"""Losses whose best constant is a quantile. Their gradients shape a tree, and then each leaf is
refitted to the exact quantile of its residuals over all ranks."""

import math
from collections.abc import Callable

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives.labels import POSITIVE
from gpuhist_dist.objectives.loss import GrownTree, TrainingRows
from gpuhist_dist.objectives.pointwise import PointwiseLoss
from gpuhist_dist.objectives.selection import Doubles, label_quantile, leaf_quantiles
from gpuhist_dist.params import Params


class QuantileLoss(PointwiseLoss):
    def prepare(self) -> None:
        super().prepare()
        self._alphas = self.objective.alphas or (0.5,) * self.n_outputs
        self._leaves = self.backend.zeros(self.labels.n_rows, np.int32)
        self._before_forest: Array | None = None

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        self.fill(margins, out)
        # A forest's trees are all fitted to the same residuals, while each one moves the margins.
        self._before_forest = margins.copy() if self.params.num_parallel_tree > 1 else None

    def estimate(self) -> list[float]:
        pairs = zip(self.outputs, self._alphas, strict=True)
        return [label_quantile(self.labels, own.labels, alpha) for own, alpha in pairs]

    def refit_leaves(
        self, grower: GrownTree, rows: TrainingRows, margins: Array, output: int, params: Params
    ) -> None:
        rows.find_leaves(self._leaves)
        margins = margins if self._before_forest is None else self._before_forest
        column, alpha = self.outputs[output].labels, self._alphas[output]
        quantiles, weights = leaf_quantiles(
            self.labels, column, margins[output], self._leaves, grower.node_count(), alpha
        )

        def grown() -> Doubles:  # a function, since reading the leaves waits for the device
            return np.where(weights > 0, grower.leaf_values(), 0).astype(np.float64)

        learning_rate = params.eta / params.num_parallel_tree
        steps = self.leaf_steps(quantiles, grown, output, learning_rate)
        directions = params.monotone_constraints
        if any(directions.values() if isinstance(directions, dict) else directions):
            steps = _nearest_multiple(grown(), steps, weights)
        if params.max_delta_step:
            steps = steps.clip(-params.max_delta_step, params.max_delta_step)
        with np.errstate(over="ignore"):  # training reports a leaf that is not finite
            grower.set_leaf_values((steps * learning_rate).astype(np.float32))

    def leaf_steps(
        self, quantiles: Doubles, grown: Callable[[], Doubles], output: int, learning_rate: float
    ) -> Doubles:
        """Each leaf's step before the learning rate. `grown` gives the grower's leaf values."""
        return quantiles


class AbsoluteLoss(QuantileLoss):
    """The gradient is the residual's sign, softened over the width of a typical residual as in
    XGBoost 3.4. Otherwise rows that are nearly right would weigh on the splits as much as any."""

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        for output, (root,) in enumerate(self.mean_terms(["root_absolute"], 0, margins, out)):
            width = max(root * root, POSITIVE.low)
            self.outputs[output] = self.outputs[output]._replace(parameter=width)
        super().gradients(margins, out, round)


def _nearest_multiple(grown: Doubles, steps: Doubles, weights: Doubles) -> Doubles:
    """The multiple of the grown leaves that is nearest to `steps`. It is as monotone as they."""
    squares = math.fsum(weights * grown * grown)
    return grown * (max(math.fsum(weights * grown * steps), 0) / squares if squares else 0)
