"""Metrics that are a weighted mean of a term for each row."""

import math
from typing import NamedTuple

from gpuhist_dist.backend import Array
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.metrics.metric import Metric
from gpuhist_dist.objectives.labels import (
    ABOVE_MINUS_ONE,
    FINITE,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    ValueRange,
    class_range,
)
from gpuhist_dist.params import FLOAT32_MAX


class Formula(NamedTuple):
    term: str  # the name of its function in the kernels
    label_range: ValueRange = FINITE
    root: bool = False


FORMULAS = {
    "rmse": Formula("squared", root=True),
    "rmsle": Formula("squared_log", ABOVE_MINUS_ONE, root=True),
    "mae": Formula("absolute"),
    "mape": Formula("relative"),
    "mphe": Formula("pseudo_huber"),
    "logloss": Formula("cross_entropy", PROBABILITY),
    "error": Formula("misclassified", PROBABILITY),
    "poisson-nloglik": Formula("poisson", NOT_NEGATIVE),
    "gamma-deviance": Formula("gamma_deviance", NOT_NEGATIVE),
    "gamma-nloglik": Formula("gamma_likelihood", NOT_NEGATIVE),
    "tweedie-nloglik": Formula("tweedie", NOT_NEGATIVE),
    "quantile": Formula("pinball"),
    "expectile": Formula("asymmetric_squared"),
}
# At these powers the Tweedie formula divides by zero, and the distribution is a simpler one.
TWEEDIE_LIMITS: dict[float | None, str] = {1: "poisson-nloglik", 2: "gamma-nloglik"}


class PointwiseMean(Metric):
    """With several outputs, the mean is over all of them."""

    def prepare(self) -> None:
        family, argument = self.name.family, self.name.argument
        self._formula = FORMULAS[family]
        if family == "tweedie-nloglik" and argument in TWEEDIE_LIMITS:
            self._formula = FORMULAS[TWEEDIE_LIMITS[argument]]
        if family == "logloss" and self.params.objective == "binary:logitraw":
            self._formula = self._formula._replace(term="logit_cross_entropy")
        if family in ("quantile", "expectile"):
            alphas = getattr(self.params, f"{family}_alpha")
            if not alphas:
                raise ParameterError(f"{self.needed_by} needs {family}_alpha")
            column = self.labels.single_column(FINITE, self.needed_by)
            self._outputs = [(column, alpha) for alpha in alphas]
            self.need_outputs(len(alphas))
            return
        self.need_outputs(self.labels.n_targets)
        self.labels.check("label", self._formula.label_range, self.needed_by)
        default = max(self.params.huber_slope, POSITIVE.low) if family == "mphe" else 0.5
        parameter = default if argument is None else max(-FLOAT32_MAX, min(argument, FLOAT32_MAX))
        self._outputs = [(column, parameter) for column in self.labels.columns]

    def queue(self, scores: Array, sums: Array) -> None:
        fill = self.backend.kernels.pointwise_terms
        for output, (column, parameter) in enumerate(self._outputs):
            fill(self._formula.term, parameter, scores[output], column, self.workspace.terms)
            self.add_terms(sums[0])

    def value(self, sums: list[float]) -> float:
        mean = sums[0] / (self.labels.total_weight * len(self._outputs))
        if not math.isfinite(mean):
            zero = "a label is 0, or " * (self.name.family == "mape")
            return self.undefined(f"{zero}a prediction or its error is not finite in float32", mean)
        return math.sqrt(mean) if self._formula.root else mean


class ClassMean(Metric):
    """`mlogloss` and `merror`."""

    def prepare(self) -> None:
        if self.params.num_class < 2:
            binary = self.name.family.removeprefix("m")
            raise ParameterError(f"{self.needed_by} needs num_class; for two classes use {binary}")
        self._classes = self.labels.single_column(
            class_range(self.params.num_class), self.needed_by
        )

    def queue(self, scores: Array, sums: Array) -> None:
        kernels, terms = self.backend.kernels, self.workspace.terms
        if self.name.family == "merror":
            kernels.best_class(scores, terms)
            kernels.pointwise_terms("different", 0, terms, self._classes, terms)
        else:
            kernels.true_class_score(scores, self._classes, terms)
            kernels.pointwise_terms("negative_log", 0, terms, self._classes, terms)
        self.add_terms(sums[0])

    def value(self, sums: list[float]) -> float:
        return sums[0] / self.labels.total_weight
