"""Objectives and metrics in scikit-learn's form, `(y_true, y_pred)`, as `train` calls them."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.matrix import DMatrix


class SklearnObjective:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__name__ = _name(function)

    def __call__(self, margins: Any, matrix: DMatrix) -> Any:
        weights = matrix.get_weight()
        if not weights.size:
            return self.function(matrix.get_label(), margins)
        if "sample_weight" not in inspect.signature(self.function).parameters:
            raise ParameterError(
                f"the rows have weights, so the objective {self.__name__} must take sample_weight"
            )
        return self.function(matrix.get_label(), margins, sample_weight=weights)


class SklearnMetrics:
    """With queries, each function scores one query at a time, and a query of one row scores 1."""

    def __init__(self, functions: list[Callable[..., Any]]) -> None:
        names = list(map(_name, functions))
        if len(set(names)) < len(names):
            raise ParameterError(f"each function in eval_metric needs a name of its own: {names}")
        self.functions = functions
        self.__name__ = ", ".join(names)

    def __call__(self, predictions: Any, matrix: DMatrix) -> list[tuple[str, float]]:
        return [(_name(each), _score(each, predictions, matrix)) for each in self.functions]


def _score(function: Callable[..., Any], predictions: Any, matrix: DMatrix) -> float:
    labels, weights = matrix.get_label(), matrix.get_weight()
    starts = matrix.get_uint_info("group_ptr")
    if not starts.size:
        return function(labels, predictions, **({"sample_weight": weights} if weights.size else {}))
    scores = [
        function(labels[begin:end], predictions[begin:end]) if end - begin > 1 else 1.0
        for begin, end in itertools.pairwise(starts)
    ]
    return float(np.average(scores, weights=weights[starts[:-1]] if weights.size else None))


def _name(function: Any) -> str:
    """The name of a function, a `functools.partial` or a callable object."""
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)
