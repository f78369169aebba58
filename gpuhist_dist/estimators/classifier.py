"""The classifier."""

import functools
from typing import Any, ClassVar

import numpy as np
import scipy.special
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from gpuhist_dist.booster import Booster
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.estimators import classes as labels
from gpuhist_dist.estimators.base import Dataset, GPUHistModel, IterationRange
from gpuhist_dist.executor import Executor, is_dask


class GPUHistClassifier(ClassifierMixin, GPUHistModel):
    """Boosted trees for classes, whose labels may be any whole numbers or text.

    A y with several columns of 0 and 1 has a label in each. See GPUHistModel for the keywords.
    """

    _defaults: ClassVar = GPUHistModel._defaults | {"objective": "binary:logistic"}
    _saved_type = "classifier"

    def _encode_labels(
        self,
        executor: Executor,
        tables: list[Dataset],
        params: dict[str, Any],
        start: Booster | None,
    ) -> NDArray[Any]:
        y = tables[0]["label"]
        classes = _find_classes(executor, y) if start is None else labels.stored(start)
        if len(classes) < 2:
            if classes.dtype.kind in "UO" or not np.isin(classes, (0, 1)).all():
                raise DataError(f"y has only one class, {classes.tolist()[0]!r}")
            classes = np.array([0, 1], classes.dtype)
        shape = getattr(y, "shape", None) or np.asarray(y).shape
        if shape[1:] not in ((), (1,)) and classes.tolist() != [0, 1]:
            raise DataError("a y of several columns must hold only 0 and 1: one label in each")

        objective = params["objective"]
        if len(classes) > 2 and not objective.startswith("multi:"):
            objective = "multi:softprob"
        count = params["num_class"] or len(classes)
        if objective.startswith("multi:"):
            if count > len(classes) and labels.are_codes(np.union1d(classes, range(count))):
                classes = np.arange(count)  # some classes do not occur in these rows
            if count != len(classes):
                raise ParameterError(f"num_class={count}, but y has {len(classes)} classes")
            params["num_class"] = count
        params["objective"] = objective
        encode = functools.partial(labels.encode, classes=classes)
        for rows in tables:
            # Lazy labels that are codes already need no tasks: training checks them.
            if not (is_dask(y) and is_dask(rows["label"]) and labels.are_codes(classes)):
                rows["label"] = executor.map_labels(encode, rows["label"])
        return classes

    def _set_booster(self, booster: Booster, classes: Any = None) -> None:
        if classes is not None:
            labels.store(booster, classes)
        self.classes_ = labels.stored(booster) if classes is None else classes
        self.n_classes_ = len(self.classes_)
        super()._set_booster(booster)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Any:
        """The likeliest class of each row."""
        if output_margin:
            return self._predict(X, True, validate_features, base_margin, iteration_range)
        scores = self._scores(X, validate_features, base_margin, iteration_range)
        # Scripts also give an estimator a model by setting `_Booster`.
        classes = self.classes_ if hasattr(self, "classes_") else labels.stored(self._Booster)
        choose = functools.partial(_likeliest, classes, self._Booster._ensemble.objective)
        return self._executor(X).map_predictions(choose, scores)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Any:
        """A column for each of `classes_` or, for several labels, for each label."""
        scores = self._scores(X, validate_features, base_margin, iteration_range)
        convert = functools.partial(_probabilities, self._Booster._ensemble.objective)
        return self._executor(X).map_predictions(convert, scores)

    def _scores(self, X: Any, validate: bool, base_margin: Any, rounds: IterationRange) -> Any:
        margins = self.get_booster()._ensemble.objective == "multi:softmax"
        return self._predict(X, margins, validate, base_margin, rounds)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        actual, predicted, weights = self._for_scoring(X, y, self.predict(X), sample_weight)
        return float(accuracy_score(actual, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _find_classes(executor: Executor, y: Any) -> NDArray[Any]:
    by_partition = executor.summarize_labels(labels.distinct, y)
    found = [each for each in by_partition if len(each)] or by_partition
    return found[0] if len(found) == 1 else labels.distinct(np.concatenate(found))


def _probabilities(objective: str, scores: NDArray[Any]) -> NDArray[Any]:
    if objective == "multi:softmax":
        return scipy.special.softmax(scores, axis=1)
    if objective == "binary:logitraw":
        scores = scipy.special.expit(scores)
    return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores


def _likeliest(classes: NDArray[Any], objective: str, scores: NDArray[Any]) -> NDArray[Any]:
    if objective.startswith("multi:"):
        return classes[scores.argmax(axis=1)]
    return classes[(scores > (0 if objective == "binary:logitraw" else 0.5)).astype(np.intp)]
