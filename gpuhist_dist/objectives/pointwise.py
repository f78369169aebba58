"""Losses that look at one margin and one label, with a tree for each column of labels."""

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives.links import Log
from gpuhist_dist.objectives.loss import Loss

# Keeps the margins of a log link finite when every label is zero.
MIN_MEAN = 1e-16


class PointwiseLoss(Loss):
    """Starts from one Newton step away from a margin of zero."""

    def prepare(self) -> None:
        objective = self.objective
        if objective.alphas:
            column = self.labels.single_column(objective.label_range, objective.name)
            self.outputs = [(column, alpha) for alpha in objective.alphas]
        else:
            self.labels.check("label", objective.label_range, objective.name)
            parameter = next(iter(objective.params.values()), 0.0)
            self.outputs = [(column, parameter) for column in self.labels.columns]

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        fill = self.backend.kernels.pointwise_gradients
        formula, weights = self.objective.formula, self.labels.weights
        for output, (column, parameter) in enumerate(self.outputs):
            fill(formula, parameter, margins[output], column, weights, out[output])

    def estimate(self) -> list[float]:
        steps = self.backend.asarray(np.array(self.steps_from_zero(), np.float32)[:, None])
        predictions = self.objective.predictions(self.backend, steps)
        return self.backend.read(predictions, self.group.check).ravel().tolist()


class MeanLoss(PointwiseLoss):
    """Starts from the mean label, which is the best constant unless positives are rescaled."""

    def estimate(self) -> list[float]:
        if self.objective.params.get("scale_pos_weight", 1) != 1:
            return super().estimate()
        means = self.labels.means()
        if isinstance(self.objective.link, Log):
            return [max(mean, MIN_MEAN) for mean in means]
        return means


class ExpectileLoss(PointwiseLoss):
    def prepare(self) -> None:
        super().prepare()
        self._levels = self.backend.empty((self.n_outputs, self.labels.n_rows), np.float32)

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        self.objective.link.apply(self.backend, margins, self._levels)
        super().gradients(self._levels, out, round)
        self.backend.kernels.expectile_chain_rule(margins, out)

    def estimate(self) -> list[float]:
        (mean,) = self.labels.means()
        self._levels.fill(mean)
        gradients = self.backend.empty((*self._levels.shape, 2), np.float32)
        super().gradients(self._levels, gradients, 0)
        return np.maximum.accumulate(np.add(mean, self.newton_steps(gradients))).tolist()
