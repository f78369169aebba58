"""Metrics that depend on the order of all rows. Every rank gathers all scores and sorts them."""

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.errors import DataError
from gpuhist_dist.metrics.metric import Finish, Metric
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

    def cumulative_weights(
        self, scores: Array, column: Array, positive: int
    ) -> tuple[Array, Array, Array]:
        """Sorted keys, and the running weights of positives and negatives along them."""
        backend, labels = self.backend, self.labels
        keys, positives, negatives = (backend.empty(labels.total_rows, np.int64) for _ in range(3))
        backend.kernels.descending_keys(labels.all_gather(scores), keys)
        keys.sort()
        backend.kernels.split_weights(
            keys, column, positive, self._weights, labels.weight_scale, positives, negatives
        )
        positives = positives.cumsum()
        return keys, positives, negatives.cumsum()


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

    def start(self, scores: Array, sums: Array) -> Finish:
        precision_recall = self.name.family == "aucpr"
        results = self.backend.zeros((len(scores), 3), np.int64)
        for output, (column, positive) in enumerate(self._outputs):
            curve = self.cumulative_weights(scores[output], column, positive)
            self.backend.kernels.curve_area(*curve, precision_recall, results[output])
        pending = self.backend.start_read(results)

        def finish(_: list[float]) -> float:
            areas, positives, negatives = pending(self.group.check).T.tolist()
            if not all(positives + negatives):
                return self.undefined("a class has no rows, or all of them")
            by_prevalence = self.params.num_class > 1 and not precision_recall
            weights = positives if by_prevalence else [1] * len(areas)
            total = sum(area * weight for area, weight in zip(areas, weights, strict=True))
            return min(total / (sum(weights) << 60), 1.0)

        return finish


class Ams(Curve):
    """`ams@share`, of the top share of the rows; with 0 or 1, of the best share."""

    def prepare(self) -> None:
        self.gather([self.single_column(BINARY)])

    def start(self, scores: Array, sums: Array) -> Finish:
        rows = self.labels.total_rows
        top = int(np.float32(self.name.argument) * np.float32(rows))
        search = not 0 < top < rows
        positions = range(rows - 1) if search else range(top - 1, top)
        best = self.backend.zeros(1, np.float64)
        curve = self.cumulative_weights(scores[0], self.columns[0], ANY_CLASS)
        self.backend.kernels.best_ams(*curve, self.labels.weight_scale, positions, search, best)
        pending = self.backend.start_read(best)
        return lambda _: float(pending(self.group.check)[0])
