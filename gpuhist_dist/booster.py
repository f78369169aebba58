"""A trained model, with the methods of XGBoost's `Booster`."""

import contextlib
import copy
import os
import pickle
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, TextIO, cast

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.data.convert.conform import conform
from gpuhist_dist.data.convert.schemas import renamed, retyped
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, ModelError, ParameterError
from gpuhist_dist.export.explanation import explain
from gpuhist_dist.export.onnx_graph import to_onnx
from gpuhist_dist.extras import import_extra
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model import dump, files
from gpuhist_dist.model.attributes import RESERVED
from gpuhist_dist.model.config_format import read_config, write_config
from gpuhist_dist.model.description import describe
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.feature_map import FeatureMap
from gpuhist_dist.model.importance import importances
from gpuhist_dist.model.schema import CategoryNames, Schema
from gpuhist_dist.objectives import objective_for
from gpuhist_dist.params import Params, ParamsLike, parse_params
from gpuhist_dist.predict.drops import after_dropping
from gpuhist_dist.predict.predictor import (
    PredictKind,
    PredictOptions,
    is_ready_for_cpu,
    kind_for,
    predict,
    predict_ready_rows,
)
from gpuhist_dist.storage import PathLike, write_atomically
from gpuhist_dist.threads import thread_limit
from gpuhist_dist.xgboost_params import for_xgboost

if TYPE_CHECKING:
    import pandas as pd

ModelSource = PathLike | bytes | bytearray | memoryview
PICKLE_VERSION = 1


class Booster:
    """Made by `train`, or from a file of ours or XGBoost's with `Booster(model_file=...)`."""

    _ensemble: Ensemble
    _params: Params
    _history: dict[str, dict[str, list[Any]]]  # as `evals_result`; never part of the file

    def __init__(
        self,
        params: ParamsLike = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: "Booster | ModelSource | None" = None,
    ) -> None:
        if isinstance(params, str | os.PathLike):
            raise TypeError("parameters come first; load a file with Booster(model_file=...)")
        self._params, self._history = Params(), {}
        self._ensemble = Ensemble(Schema(0), self._params.objective, (0.5,))
        if isinstance(model_file, Booster):
            self._ensemble, self._params = model_file._ensemble.copy(), model_file._params
            self._history = copy.deepcopy(model_file._history)
            vars(self).update(model_file._user_fields())
        elif hasattr(model_file, "save_raw"):  # XGBoost's own
            self.load_model(cast(Any, model_file).save_raw("ubj"))
        elif model_file is not None:
            self.load_model(model_file)
        self.set_param(params or {})
        if cache and model_file is None:
            self._ensemble = _stepping().blank_model(self._params, cache[0])

    @classmethod
    def _wrap(cls, ensemble: Ensemble, params: Params) -> Self:
        booster = cls.__new__(cls)
        booster._ensemble, booster._params, booster._history = ensemble, params, {}
        return booster

    @property
    def _trained(self) -> Ensemble:
        if not self._ensemble.schema.n_features:
            raise ModelError("this Booster holds no model yet: call train, or load_model")
        return self._ensemble

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: Sequence[int] = (0, 0),
        strict_shape: bool = False,
    ) -> NDArray[np.float32]:
        """Predictions, margins, leaves or SHAP values for a matrix, as a NumPy array.

        Columns are matched by name, or by position with `validate_features=False`. All rounds are
        used, also after early stopping: for the best, `iteration_range=(0, best_iteration + 1)`.
        With `training`, the trees that DART's next round would drop are left out.
        """
        if not isinstance(data, DMatrix):
            given = type(data)
            raise TypeError(
                f"predict takes a gpuhist_dist DMatrix, not {given.__module__}.{given.__name__}; "
                "inplace_predict takes arrays and frames"
            )
        kind = kind_for(output_margin, pred_leaf, pred_contribs, approx_contribs, pred_interactions)
        shard = conform(data._shard, self._trained.schema, by_name=validate_features)
        options = PredictOptions(kind, iteration_range, strict_shape)
        drops = training and self._params.drops_trees
        ensemble = after_dropping(self._ensemble, self._params) if drops else self._ensemble
        return predict(ensemble, shard, self._params, options)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: Sequence[int] = (0, 0),
        predict_type: str = "value",
        missing: float | None = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Array:
        """Predict straight from an array, a frame, a dict for one row, or a list of such dicts.

        Data on a GPU gives a CuPy array there. Any number of threads may call this at once.
        """
        if predict_type not in ("value", "margin"):
            raise ParameterError(f"predict_type={predict_type!r} should be 'value' or 'margin'")
        if isinstance(data, DMatrix):
            raise TypeError("inplace_predict takes arrays and frames; predict takes a DMatrix")
        kind: PredictKind = "value" if predict_type == "value" else "margin"
        options = PredictOptions(kind, iteration_range, strict_shape, keep_on_device=True)
        if base_margin is None and is_ready_for_cpu(data, self._trained, self._params):
            return predict_ready_rows(self._ensemble, data, missing, self._params, options)
        shard = self._shard_of(data, missing, validate_features, base_margin)
        return predict(self._ensemble, shard, self._params, options)

    def explain(
        self, X: Any, iteration_range: Sequence[int] = (0, 0), *, missing: float | None = np.nan
    ) -> Any:
        """The SHAP values of the rows' margins as a `shap.Explanation`, ready for `shap.plots`.

        X is a DMatrix that keeps its rows, or anything that `inplace_predict` takes.
        """
        schema = self._trained.schema
        if isinstance(X, DMatrix) and X._shard.binned and X._shard.binned.raw_released:
            raise DataError(
                "a quantile matrix keeps only bins, but shap's plots show the rows' values; pass "
                "the rows themselves, or call predict with pred_contribs=True"
            )
        shard = conform(X._shard, schema) if isinstance(X, DMatrix) else self._shard_of(X, missing)
        return explain(self._ensemble, shard, self._params, iteration_range)

    def _shard_of(
        self, data: Any, missing: float | None, by_name: bool = True, base_margin: Any = None
    ) -> Shard:
        part, schema = {"data": data, "base_margin": base_margin}, self._trained.schema
        with thread_limit(self._params.nthread):
            return make_shard([part], schema, missing=missing, by_name=by_name)

    def to_xgboost(self) -> Any:
        """A copy as a real `xgboost.Booster`, for tools that test for that class."""
        xgboost = import_extra("xgboost", "xgboost", "to_xgboost")
        return xgboost.Booster(model_file=self.save_raw())

    def _up_to_best_round(self) -> Self:
        best = self[: self._ensemble.n_best_rounds] if self.num_boosted_rounds() else self.copy()
        best._ensemble.attributes = self.attributes()
        return best

    def save_model(self, fname: PathLike, *, category_names: bool = True) -> None:
        """Write .json or .onnx by the name's ending, else UBJSON, all at once or not at all.

        ONNX gets the rounds up to early stopping's best. `category_names=False` keeps only the
        codes of categories, as treelite needs.
        """
        if os.fspath(fname).lower().endswith(".onnx"):
            write_atomically(fname, to_onnx(self._trained, category_names))
        else:
            files.save(self._trained, fname, category_names)

    def save_raw(self, raw_format: str = "ubj", *, category_names: bool = True) -> bytearray:
        """The bytes of the model's file, as "ubj" or "json"."""
        return bytearray(files.to_bytes(self._trained, raw_format, category_names))

    def load_model(self, fname: ModelSource) -> None:
        """Replace the model with that of a file or its bytes. An error leaves it as it was."""
        if isinstance(fname, bytes | bytearray | memoryview):
            ensemble = files.from_bytes(fname)
        elif isinstance(fname, str | os.PathLike):
            ensemble = files.load(fname)
        else:
            raise TypeError(f"a model is loaded from a path or bytes, not {type(fname).__name__}")
        self._set_loaded(ensemble)

    def _set_loaded(self, ensemble: Ensemble) -> None:
        """Check a model that was read from a file, and make it this Booster's."""
        link = objective_for(ensemble.objective, ensemble.objective_params).link
        if allowed := link.broken_range(np.array(ensemble.base_score, np.float32)):
            raise ModelError(f"the base_score of a {ensemble.objective} model must be {allowed}")
        stored = ensemble.stored_params()
        if (alphas := stored.get("quantile_alpha")) and list(alphas) != sorted(alphas):
            del stored["quantile_alpha"]  # older XGBoost allowed that; such a model still predicts
        # Keep the user's parameters, but not those that came with the previous model's objective.
        earlier = self._ensemble.objective_params
        kept = {k: value for k, value in self._params.given().items() if value != earlier.get(k)}
        try:
            self._params = parse_params(kept | stored)
        except ParameterError as error:
            raise ModelError(f"the model has a parameter that is not supported: {error}") from None
        self._ensemble, self._history = ensemble, {}

    def set_param(self, params: ParamsLike | str, value: Any = None) -> None:
        """Change how the model runs and how it goes on training; its trees stay as they are."""
        changes = {params: value} if isinstance(params, str) else params
        self._configure(self._params.updated(changes))

    def save_config(self) -> str:
        """Every parameter, as JSON in XGBoost's layout, which XGBoost 3.4.1 loads."""
        params, ensemble = self._params, self._ensemble
        return write_config(params, ensemble, for_xgboost(params, ensemble.schema))

    def load_config(self, config: str) -> None:
        """Replace all parameters with those that `save_config`, ours or XGBoost's, gave."""
        self._configure(read_config(config))

    def _configure(self, params: Params) -> None:
        ensemble = self._ensemble
        known = self._params.num_class, ensemble.num_class
        if self.num_features() and params.num_class not in known:
            raise ParameterError(
                f"num_class={params.num_class}, but the model has {ensemble.num_class} classes"
            )
        if self.num_features() and params.objective != self._params.objective:
            old = objective_for(ensemble.objective, ensemble.objective_params)
            new = objective_for(params.objective, vars(params))
            if type(old.link) is not type(new.link):
                raise ParameterError(
                    f"a model trained for {old.name} cannot become one for {new.name}, "
                    "whose margins are on another scale; output_margin=True gives the margins"
                )
            if old.name != new.name:
                ensemble.objective, ensemble.objective_params = new.name, dict(new.params)
        self._params = params

    def update(self, dtrain: DMatrix, iteration: int, fobj: Any = None) -> None:
        """Add one round, with a custom objective if `fobj` is given. `iteration` is unused."""
        _stepping().update(self, dtrain, fobj)

    def boost(
        self, dtrain: DMatrix, iteration: int, grad: Any = None, hess: Any = None, fobj: Any = None
    ) -> None:
        """Add one round that follows these gradients and hessians, or those that `fobj` gives."""
        if not (grad is None) == (hess is None) == (fobj is not None):
            raise ParameterError("boost takes either grad and hess, or fobj")
        objective = fobj or (lambda margins, matrix: (grad, hess))
        _stepping().update(self, dtrain, objective, keep_row_order=not fobj)

    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: Any = None,
        output_margin: bool = True,
    ) -> str:
        """The scores as a line of the training log. `feval` is a custom metric."""
        return _stepping().eval_set(self, evals, iteration, feval, output_margin)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def attr(self, key: str) -> str | None:
        return self._ensemble.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        """The key-value strings that are saved with the model."""
        return dict(self._ensemble.attributes)

    def set_attr(self, **kwargs: Any) -> None:
        """Store each value as text; None removes its key."""
        if reserved := kwargs.keys() & RESERVED:
            raise ParameterError(f"the attribute {min(reserved)!r} is reserved")
        for key, value in kwargs.items():
            if value is None:
                self._ensemble.attributes.pop(key, None)
            else:
                self._ensemble.attributes[key] = str(value)

    @property
    def best_iteration(self) -> int:
        return int(self._after_early_stopping("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._after_early_stopping("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    def _after_early_stopping(self, key: str) -> str:
        if (value := self.attr(key)) is None:
            raise AttributeError(f"{key} is set only by early stopping")
        return value

    @property
    def feature_names(self) -> list[str] | None:
        names = self._ensemble.schema.names
        return None if names is None else list(names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._ensemble.schema = renamed(self._trained.schema, names)

    @property
    def feature_types(self) -> list[str] | None:
        types = self._ensemble.schema.types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._ensemble.schema = retyped(self._trained.schema, types)

    def get_categories(self, export_to_arrow: bool = False) -> CategoryNames:
        """A dict of the names of each categorical column's codes. It always has `to_arrow`."""
        return self._ensemble.schema.categories_by_name()

    def num_boosted_rounds(self) -> int:
        return self._ensemble.n_rounds

    def num_features(self) -> int:
        return self._ensemble.schema.n_features

    def get_score(self, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, float]:
        """By feature: the number of splits, or their mean or total gain or cover."""
        feature_map = FeatureMap(self._trained.schema, fmap)
        scores = importances(self._ensemble, importance_type)
        return {feature_map.name(feature): score for feature, score in scores.items()}

    def get_fscore(self, fmap: PathLike = "") -> dict[str, float]:
        return self.get_score(fmap)

    def get_dump(
        self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Each tree as "text", "json" or "dot", with the codes of `get_categories`."""
        feature_map = FeatureMap(self._trained.schema, fmap, by_dtype=True)
        return dump.dump_trees(self._ensemble, feature_map, with_stats, dump_format)

    def dump_model(
        self,
        fout: PathLike | TextIO,
        fmap: PathLike = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write `get_dump` to a path or an open text file."""
        text = dump.join_dumps(self.get_dump(fmap, with_stats, dump_format), dump_format)
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def trees_to_dataframe(self, fmap: PathLike = "") -> "pd.DataFrame":
        """A row for each node. A leaf's value stands under Gain."""
        return dump.node_table(self._ensemble, FeatureMap(self._trained.schema, fmap))

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> "pd.DataFrame | NDArray[np.float64]":
        """The upper edge and the count of each bin that holds thresholds of a feature."""
        table = dump.threshold_histogram(self.trees_to_dataframe(fmap), str(feature), bins)
        return table if as_pandas else table.to_numpy()

    def describe(self) -> str:
        """The task, the trees, the columns by importance and the training history.

        Print it, or let a notebook show it as tables.
        """
        return describe(self._trained, self._history)

    def __repr__(self) -> str:
        model = self._ensemble
        if not self.num_features():
            return "<Booster with no model>"
        return (
            f"<Booster for {model.objective}: {model.n_rounds:,} rounds, "
            f"{self.num_features():,} columns>"
        )

    def __getitem__(self, rounds: Any) -> Self:
        """A model of some rounds, with the same intercept and columns, and no best iteration."""
        return self._wrap(self._trained.sliced(rounds), self._params)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(self.num_boosted_rounds()))

    def copy(self) -> Self:
        return type(self)(model_file=self)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def reset(self) -> Self:
        """Free the packed trees that predictions cache."""
        self._ensemble = self._ensemble.copy()
        return self

    def _user_fields(self) -> dict[str, Any]:
        """What a script has hung on this object, such as `booster.threshold = 0.3`."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __getstate__(self) -> dict[str, Any]:
        """Only the model's file and plain values, so that later releases can read the pickle.

        A GPU `device` is left out, since the reader may have none. The user's own fields are kept
        if they can be pickled.
        """
        fields = {}
        for name, value in self._user_fields().items():
            with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
                pickle.dumps(value)
                fields[name] = value
        params = self._params.given()
        if self._params.device != "cpu":
            params.pop("device", None)
        return {
            "version": PICKLE_VERSION,
            "model": bytes(self.save_raw("ubj")) if self.num_features() else None,
            "params": params,
            "history": self._history,
            "whole_kinds": self._ensemble.schema.whole_kinds,
            "attributes": self.attributes(),  # a booster without a model has them too
            "user_fields": fields,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version", 1) > PICKLE_VERSION:
            raise ModelError("a later release pickled this Booster; upgrade gpuhist_dist")
        Booster.__init__(self, model_file=state["model"])
        self._params, self._history = parse_params(state["params"]), state["history"]
        self._ensemble.attributes = state["attributes"]
        self._ensemble.schema.whole_kinds.update(state.get("whole_kinds", {}))
        vars(self).update(state.get("user_fields", {}))


def _stepping() -> Any:
    """Imported late: training imports this module, and XGBoost's Booster has `update`."""
    from gpuhist_dist.training import stepping

    return stepping
