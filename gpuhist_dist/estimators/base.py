"""What all the estimators share: fitting, predicting and the model they hold."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import History
from gpuhist_dist.errors import DataError, GPUHistError, ParameterError
from gpuhist_dist.estimators import saving
from gpuhist_dist.estimators.classes import on_host
from gpuhist_dist.estimators.functions import SklearnMetrics, SklearnObjective
from gpuhist_dist.estimators.parameters import SKLEARN_NAMES, EstimatorParams
from gpuhist_dist.executor import Executor, is_dask
from gpuhist_dist.local_executor import LocalExecutor
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model import attributes
from gpuhist_dist.model.importance import importances
from gpuhist_dist.params import ALIASES, Params, listed_metrics, main_names, parse_params
from gpuhist_dist.threads import thread_limit
from gpuhist_dist.tracking import tracked
from gpuhist_dist.training.continuation import starting_model
from gpuhist_dist.training.custom import is_objective_class

Dataset = dict[str, Any]  # X with its labels, weights and so on, as DMatrix's keywords
IterationRange = tuple[int, int] | None
FIXED_BY_FIT = {"objective", "num_class", "num_target"}  # they say what the trees mean
FIT_NAMES = {
    "weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
    "group": "eval_group",
    "qid": "eval_qid",
}


class GPUHistModel(EstimatorParams):
    """The base of the estimators. Its keywords are the training parameters, and also these:

    Args:
        n_estimators: The number of rounds, 100 unless set.
        objective: A name, or a function `(y_true, margins) -> (gradient, hessian)`.
        eval_metric: A name or a function `(y_true, y_pred) -> score`, or a list of them.
        early_stopping_rounds: Stop when the last metric of the last `eval_set` has not improved
            for this many rounds. Predictions then use the rounds up to the best.
        callbacks: Instances of `gpuhist_dist.callback.TrainingCallback`.
        missing: The value that marks a missing cell.
        importance_type: What `feature_importances_` measures, "gain" unless set.
        enable_categorical, feature_types, feature_weights: As for `DMatrix`.
    """

    _defaults: ClassVar[dict[str, Any]] = EstimatorParams._defaults  # generates the signature
    _saved_type: ClassVar[str | None] = None  # what the estimator is called in a model's file
    _Booster: Booster
    objective: Any

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on arrays, sparse matrices or frames: in this process, or on Dask if they are.

        `eval_set` lists pairs of X and y, which are scored as "validation_0", "validation_1"...
        and printed every `verbose` rounds. `xgb_model` is a model to add to.
        """
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        sets = eval_datasets(
            eval_set, weight=sample_weight_eval_set, base_margin=base_margin_eval_set
        )
        return self._fit(rows, sets, verbose, xgb_model, feature_weights)

    def tune(
        self,
        X: Any,
        y: Any,
        trials: int = 32,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        **options: Any,
    ) -> Self:
        """Fit by `gpuhist_dist.tune`, whose `options` these are. Keywords that are set stay fixed.

        `tuning_` then has the result, and `best_params_` the best trial's keywords.
        """
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        return self._tune(rows, trials, options)

    def _tune(self, rows: Dataset, trials: int, options: dict[str, Any]) -> Self:
        for name in ("n_estimators", "early_stopping_rounds", "callbacks"):
            if getattr(self, name) is not None:
                raise ParameterError(
                    f"tune chooses when each trial stops, so leave {name} unset; max_trees and "
                    "time_budget are its limits"
                )
        params, functions = self._training_arguments()
        if "obj" in functions:
            raise ParameterError("tune needs the name of a built-in objective, not a function")
        if callable(metric := options.get("metric")):
            options["metric"] = SklearnMetrics([metric])
        elif metric is None:
            options["metric"] = functions.get("custom_metric")
        executor = self._executor(rows["data"])
        classes, matrix, _ = self._matrices(executor, params, rows, [], None, None)
        with tracked() as fit:
            result = executor.tune(params, matrix, trials, **options)
            self._set_booster(result.booster, classes)
            fit.model = self
        settings = next(row["params"] for row in result._rows if row["best"])
        self.best_params_ = {SKLEARN_NAMES.get(name, name): each for name, each in settings.items()}
        self.best_params_["n_estimators"], self.tuning_ = result.rounds, result
        return self

    def _matrices(
        self,
        executor: Executor,
        params: dict[str, Any],
        rows: Dataset,
        sets: list[Dataset],
        start: Booster | None,
        feature_weights: Any,
    ) -> tuple[Any, Any, list[tuple[Any, str]]]:
        """The classes, the training matrix and the evaluation sets. This completes `params`."""
        if rows["label"] is None:
            name = type(self).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None")
        if feature_weights is not None and self.feature_weights is not None:
            raise ParameterError("give feature_weights to the constructor or to fit, not to both")
        # Parsed first, so that a misspelt parameter fails before the data is read.
        parsed = parse_params(params)
        params["num_class"] = parsed.num_class or None

        # An evaluation set that repeats the training rows shares their matrix.
        repeats = [all(each[name] is rows[name] for name in rows) for each in sets]
        others = [each for each, repeat in zip(sets, repeats, strict=True) if not repeat]
        classes = self._encode_labels(executor, [rows, *others], params, start)
        common = {
            "missing": self.missing,
            "enable_categorical": self.enable_categorical,
            "feature_types": self.feature_types,
        }
        weights = self.feature_weights if feature_weights is None else feature_weights
        with thread_limit(parsed.nthread):
            dtrain = executor.matrix(**rows, **common, feature_weights=weights)
            evals = []
            for number, each in enumerate(sets):
                matrix = dtrain if repeats[number] else executor.matrix(**each, **common)
                evals.append((matrix, f"validation_{number}"))
        return classes, dtrain, evals

    def _fit(
        self, rows: Dataset, sets: list[Dataset], verbose: Any, xgb_model: Any, feature_weights: Any
    ) -> Self:
        params, functions = self._training_arguments()
        executor, start = self._executor(rows["data"]), starting_model(xgb_model)
        classes, dtrain, evals = self._matrices(
            executor, params, rows, sets, start, feature_weights
        )
        with tracked() as fit:
            booster = executor.train(
                params,
                dtrain,
                self.get_num_boosting_rounds(),
                evals=evals,
                early_stopping_rounds=self.early_stopping_rounds,
                verbose_eval=verbose,
                xgb_model=start,
                callbacks=self.callbacks,
                **functions,
            )
            # Drop what a starting model's file says about the estimator that saved it.
            booster.set_attr(**dict.fromkeys([attributes.ESTIMATOR, attributes.DATA_SETTINGS]))
            self._set_booster(booster, classes)
            fit.model = self
        return self

    def _training_arguments(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters, and apart from them the objective and metrics that are functions."""
        params, functions = self.get_xgb_params(), dict[str, Any]()
        if is_objective_class(self.objective):
            functions["obj"] = self.objective
        elif callable(self.objective):
            functions["obj"] = SklearnObjective(self.objective)
        params["objective"] = params.get("objective") or self._defaults["objective"]
        metrics = listed_metrics(self.eval_metric)
        params["eval_metric"] = [each for each in metrics if each and not callable(each)] or None
        if custom := list(filter(callable, metrics)):
            functions["custom_metric"] = SklearnMetrics(custom)
        return params, functions

    def _executor(self, data: Any) -> Executor:
        if not is_dask(data):
            return LocalExecutor()
        from gpuhist_dist.dask.executor import DaskExecutor

        return DaskExecutor(None)

    def _for_scoring(self, X: Any, *columns: Any) -> list[Any]:
        """Columns that go with X, as scikit-learn's metrics take them."""
        computed = map(self._executor(X).compute, columns)
        return [None if each is None else np.asarray(on_host(each)) for each in computed]

    def _encode_labels(
        self,
        executor: Executor,
        tables: list[Dataset],
        params: dict[str, Any],
        start: Booster | None,
    ) -> Any:
        """A classifier replaces each table's labels, completes `params` and returns the classes."""

    def _set_booster(self, booster: Booster, classes: Any = None) -> None:
        self._Booster = booster
        for outdated in ("tuning_", "best_params_"):
            self.__dict__.pop(outdated, None)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Any:
        """A NumPy array, or a lazy Dask collection for Dask data."""
        return self._predict(X, output_margin, validate_features, base_margin, iteration_range)

    def _predict(
        self, X: Any, margin: bool, validate: bool, base: Any, rounds: IterationRange
    ) -> Any:
        if isinstance(X, DMatrix):
            raise TypeError(
                "an estimator takes arrays and frames; its get_booster() takes a DMatrix"
            )
        return self._executor(X).predict(
            self._configured_booster(),
            X,
            predict_type="margin" if margin else "value",
            missing=self.missing,
            validate_features=validate,
            base_margin=base,
            iteration_range=self._iteration_range(rounds),
        )

    def apply(self, X: Any, iteration_range: IterationRange = None) -> Any:
        """The leaf that each row reaches in each tree."""
        rounds = self._iteration_range(iteration_range)
        return self._executor(X).leaves(
            self._configured_booster(), X, self.missing, iteration_range=rounds
        )

    def explain(self, X: Any, iteration_range: IterationRange = None) -> Any:
        """The SHAP values of the rows' margins, as a `shap.Explanation`."""
        rounds = self._iteration_range(iteration_range)
        return self._configured_booster().explain(X, rounds, missing=self.missing)

    def to_xgboost(self) -> Any:
        """A real `xgboost.Booster` of the rounds that `predict` uses."""
        return self.get_booster()._up_to_best_round().to_xgboost()

    def set_params(self, **params: Any) -> Self:
        """A fitted model takes the new values too, but for its objective. `fit` checks them."""
        super().set_params(**params)
        for name, value in params.items():
            main = ALIASES.get(name, name)
            if self.__sklearn_is_fitted__() and main in Params.model_fields.keys() - FIXED_BY_FIT:
                booster = self._Booster
                with contextlib.suppress(ParameterError):
                    booster._configure(parse_params(booster._params.given() | {main: value}))
        return self

    def _configured_booster(self) -> Booster:
        """The model, with the estimator's current `device` and `n_jobs`."""
        booster = self.get_booster()
        wanted = main_names({"device": self.device, "n_jobs": self.n_jobs})
        if any(getattr(booster._params, name) != value for name, value in wanted.items()):
            booster.set_param(wanted)
        return booster

    def _iteration_range(self, asked: IterationRange) -> tuple[int, int]:
        """An end of 0 means the best round, or the last if there was no early stopping."""
        if asked is not None and np.shape(asked) != (2,):
            raise ParameterError(f"iteration_range={asked!r} should be a pair, such as (0, 10)")
        first, last = (0, 0) if asked is None else asked
        return first, last or self.get_booster()._ensemble.n_best_rounds

    def get_booster(self) -> Booster:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} needs fit or load_model first")
        return self._Booster

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model in XGBoost's format, with its classes and the settings for data.

        Those are `missing`, `feature_types` and `enable_categorical`. Of the training parameters
        only the objective's are kept; a pickle keeps all. A name that ends in .onnx gives ONNX.
        """
        saving.with_settings(self.get_booster(), self, self._saved_type).save_model(fname)

    def load_model(self, fname: Any) -> None:
        """Take a file's model and objective, and its settings where ours are at their defaults."""
        booster = Booster(model_file=fname)
        saving.check_type(booster, self._saved_type, self.objective)
        settings = saving.stored_settings(booster)
        booster.set_attr(**{attributes.DATA_SETTINGS: None})  # from now on they are parameters
        self._set_booster(booster)
        # Reset the settings that an earlier file supplied, so that this file can replace them.
        for name, value in getattr(self, "_loaded_settings", {}).items():
            if np.array_equal(getattr(self, name), value):
                setattr(self, name, self._defaults[name])
        self._loaded_settings = {k: v for k, v in settings.items() if saving.is_default(self, k)}
        self.set_params(**self._loaded_settings)
        if not callable(self.objective):  # no file can hold a function
            self.objective = booster._ensemble.objective

    def evals_result(self) -> History:
        if not self.get_booster()._history:
            raise GPUHistError("there are no scores, since fit was given no eval_set")
        return self.evals_result_

    @property
    def evals_result_(self) -> History:
        if not (history := self.get_booster()._history):
            raise AttributeError("there is no evals_result_, since fit was given no eval_set")
        return history

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("there is no feature_names_in_, since X had no column names")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> NDArray[np.float32]:
        """Each column's share of `importance_type`. As in XGBoost, all rounds count."""
        scores = importances(self.get_booster()._ensemble, self.importance_type or "gain")
        shares = np.zeros(self.n_features_in_)
        shares[list(scores)] = list(scores.values())
        return (shares / (shares.sum() or 1)).astype(np.float32)

    @property
    def intercept_(self) -> NDArray[np.float32]:
        return np.array(self.get_booster()._ensemble.base_score, np.float32)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        # Data is checked by our own readers, whose messages are not scikit-learn's.
        tags.no_validation = True
        return tags


def eval_datasets(eval_set: Sequence[tuple[Any, Any]] | None, **extras: Any) -> list[Dataset]:
    """`extras` has, for each field of a matrix, None or a value for each evaluation set."""
    pairs = list(eval_set or ())
    if not all(isinstance(p, tuple | list) and len(p) == 2 and p[1] is not None for p in pairs):
        raise DataError("eval_set must be a list of pairs, such as [(X_valid, y_valid)]")
    sets = [{"data": X, "label": y, **dict.fromkeys(extras)} for X, y in pairs]
    for field, values in extras.items():
        if values is None:
            continue
        if len(values) != len(sets):
            raise DataError(f"{FIT_NAMES[field]} must have one entry for each pair of eval_set")
        for rows, value in zip(sets, values, strict=True):
            rows[field] = value
    return sets
