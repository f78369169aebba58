"""The softmax loss, with a tree for each class."""

import math

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives import portable
from gpuhist_dist.objectives.labels import class_range
from gpuhist_dist.objectives.loss import Loss


class SoftmaxLoss(Loss):
    capturable = True

    def prepare(self) -> None:
        self._classes = self.labels.single_column(class_range(self.num_class), self.objective.name)

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        fill = self.backend.kernels.softmax_gradients
        fill(margins, self._classes, self.labels.weights, out)

    def estimate(self) -> list[float]:
        """The log of each class's share, centred on zero."""
        labels = self.labels
        totals = self.backend.zeros((self.num_class, 32), np.int64)
        self.backend.kernels.class_totals(
            self._classes, labels.weights, labels.weight_scale, totals
        )
        self.group.allreduce(totals)
        weights = self.backend.read(totals, self.group.check).sum(axis=1)
        logs = [portable.log(share + 1e-6) for share in weights / weights.sum()]
        centre = math.fsum(logs) / len(logs)
        return [value - centre for value in logs]
