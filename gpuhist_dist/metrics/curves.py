"""Metrics that depend on the order of all rows. Every rank gathers all scores and sorts them."""

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.errors import DataError
from gpuhist_dist.metrics.metric import Metric
from gpuhist_dist.objectives.labels import BINARY, PROBABILITY, class_range

MAX_ROWS = 2**31
ANY_CLASS = -1


class Curve(Metric):
    n_sums = 0

    def gather(self, columns: list[Array]) -> None:
        labels = self.labels
        if labels.total_rows > MAX_ROWS:
            raise DataError(
                f"{self.needed_by} takes at most {MAX_ROWS:,} rows; evaluate on a sample"
            )
        self.columns = [labels.all_gather(column) for column in columns]
        self._weights = None if labels.weights is None else labels.all_gather(labels.weights)
        self.capturable = self.group.size == 1
        self._curve, self._scratch = self.workspace.curve_arrays()

    def cumulative_weights(
        self, scores: Array, column: Array, positive: int
    ) -> tuple[Array, Array, Array]:
        """Sorted keys, and the running weights of positives and negatives along them."""
        kernels, labels, scratch = self.backend.kernels, self.labels, self._scratch
        keys, positives, negatives = self._curve
        kernels.sort_scores(labels.all_gather(scores), keys, positives, scratch)
        weights = self._weights, labels.weight_scale
        kernels.running_weights(keys, column, positive, *weights, positives, negatives, scratch)
        return keys, positives, negatives


class CurveArea(Curve):
    """`auc` and `aucpr`. Classes are taken one against the rest."""

    def prepare(self) -> None:
        classes = self.params.num_class
        if classes > 1:
            self.gather([self.labels.single_column(class_range(classes), self.needed_by)])
            self._outputs = [(self.columns[0], positive) for positive in range(classes)]
        else:
            self.need_outputs(self.labels.n_targets)
            self.labels.check("label", PROBABILITY, self.needed_by)
            self.gather(self.labels.columns)
            self._outputs = [(column, ANY_CLASS) for column in self.columns]
        self.n_words = 3 * len(self._outputs)

    def queue(self, scores: Array, words: Array) -> None:
        for output, (column, positive) in enumerate(self._outputs):
            curve = self.cumulative_weights(scores[output], column, positive)
            result = words[3 * output : 3 * output + 3]
            self.backend.kernels.curve_area(*curve, self.name.family == "aucpr", result)

    def value(self, words: list[int]) -> float:
        areas, positives, negatives = words[::3], words[1::3], words[2::3]
        if not all(positives + negatives):
            return self.undefined("a class has no rows, or all of them")
        by_prevalence = self.params.num_class > 1 and self.name.family == "auc"
        weights = positives if by_prevalence else [1] * len(areas)
        total = sum(area * weight for area, weight in zip(areas, weights, strict=True))
        return min(total / (sum(weights) << 60), 1.0)


class Ams(Curve):
    """`ams@share`, of the top share of the rows; with 0 or 1, of the best share."""

    n_words = 1

    def prepare(self) -> None:
        self.gather([self.single_column(BINARY)])

    def queue(self, scores: Array, words: Array) -> None:
        rows = self.labels.total_rows
        top = int(np.float32(self.name.argument) * np.float32(rows))
        search = not 0 < top < rows
        positions = range(rows - 1) if search else range(top - 1, top)
        best = words.view(np.float64)
        curve = self.cumulative_weights(scores[0], self.columns[0], ANY_CLASS)
        self.backend.kernels.best_ams(*curve, self.labels.weight_scale, positions, search, best)

    def value(self, words: list[int]) -> float:
        return float(np.int64(words[0]).view(np.float64))
