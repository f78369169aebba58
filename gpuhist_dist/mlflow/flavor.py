"""A model as an MLflow folder, which holds its ordinary file."""

import importlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.models import Model, ModelSignature, infer_signature
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType

from gpuhist_dist.booster import Booster
from gpuhist_dist.errors import DataError, ModelError, ParameterError
from gpuhist_dist.storage import as_storage_errors
from gpuhist_dist.version import __version__

FLAVOR_NAME = "gpuhist_dist"
# The classes that a folder may name. It is not trusted to name any other code.
ESTIMATORS = ("RFClassifier", "RFRegressor", "Classifier", "Regressor", "Ranker", "Model")
READ_TIMES = {
    "date": lambda text: pd.to_datetime(text, utc=True, format="ISO8601"),
    "duration": pd.to_timedelta,
}


def save_model(
    xgb_model: Any,
    path: str | os.PathLike[str],
    *,
    signature: Any = None,
    input_example: Any = None,
    model_format: str = "ubj",
    mlflow_model: Model | None = None,
    **options: Any,
) -> None:
    """Write a Booster or an estimator to a new folder, as `mlflow.xgboost.save_model` does.

    `options` are `conda_env`, `code_paths`, `pip_requirements`, `extra_pip_requirements` and
    `metadata`. Without `signature` and `input_example`, the model's own columns make the signature.
    """
    if model_format not in ("json", "ubj"):
        raise ParameterError(f"model_format={model_format!r} should be 'json' or 'ubj'")
    class_name, described = _class_name(xgb_model), mlflow_model or Model()
    if signature is None:
        signature = _signature(Pyfunc(xgb_model), input_example)
    if input_example is None:  # MLflow would warn that it cannot check a signature argument
        described.signature, signature = signature or None, False
    if not (options.get("conda_env") or options.get("pip_requirements")):
        extras = "" if class_name == "Booster" else "[sklearn]"
        more = options.pop("extra_pip_requirements", None) or ()
        more = [f"-r {more}"] if isinstance(more, str) else more
        options["pip_requirements"] = [f"gpuhist_dist{extras}=={__version__}", *more]
    with as_storage_errors(f"cannot write {path}"), tempfile.TemporaryDirectory() as folder:
        xgb_model.save_model(file := Path(folder, f"model.{model_format}"))
        data = f"data/{file.name}"
        described.add_flavor(FLAVOR_NAME, version=__version__, data=data, model_class=class_name)
        mlflow.pyfunc.save_model(
            path,
            loader_module=__name__,
            data_path=str(file),
            mlflow_model=described,
            signature=signature,
            input_example=input_example,
            **options,
        )


def log_model(xgb_model: Any, artifact_path: str | None = None, **options: Any) -> Any:
    """Log a model to the active run. `options` are `save_model`'s and those of `Model.log`."""
    return Model.log(artifact_path, sys.modules[__name__], xgb_model=xgb_model, **options)


def load_model(model_uri: str | os.PathLike[str], dst_path: str | None = None) -> Any:
    """The Booster or the estimator that was saved or logged."""
    uri = os.fspath(model_uri)
    return _load(Path(mlflow.artifacts.download_artifacts(uri, dst_path=dst_path)))


def _load_pyfunc(data_path: str) -> "Pyfunc":
    """MLflow calls this by its name."""
    return Pyfunc(_load(Path(data_path).parents[1]))


def _load(folder: Path) -> Any:
    flavors = Model.load(folder).flavors
    if (flavor := flavors.get(FLAVOR_NAME)) is None:
        raise ModelError(f"{folder} holds no model of ours; its flavours are {', '.join(flavors)}")
    name = flavor["model_class"]
    if name not in ("Booster", *(f"GPUHist{kind}" for kind in ESTIMATORS)):
        raise ModelError(f"{folder} holds a model of the unknown class {name!r}")
    model = getattr(importlib.import_module("gpuhist_dist"), name)()
    model.load_model(folder / flavor["data"])
    return model


def _class_name(model: Any) -> str:
    if isinstance(model, Booster):
        return "Booster"
    bases = {base.__name__ for base in type(model).__mro__}
    for kind in ESTIMATORS:
        if f"GPUHist{kind}" in bases:
            return f"GPUHist{kind}"
    raise TypeError(f"the model must be a Booster or an estimator of ours, not {type(model)}")


class Pyfunc:
    """What `mlflow.pyfunc` serves: the predictions of the rounds up to the best."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.booster: Booster = model if isinstance(model, Booster) else model.get_booster()

    def get_raw_model(self) -> Any:
        return self._model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        options = {"iteration_range": (0, self.booster._ensemble.n_best_rounds)} | (params or {})
        if isinstance(model_input, pd.DataFrame):
            model_input = self._with_times(model_input)
        if self._model is self.booster:
            return self.booster.inplace_predict(model_input, **options)
        return self._model.predict(model_input, **options)

    def _with_times(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A request in JSON or CSV has its dates and durations as text."""
        schema, frame = self.booster._trained.schema, frame.copy(deep=False)
        kinds = {schema.names[f]: kind for f, kind in schema.times.items()} if schema.names else {}
        for name, cells in frame.items():
            if (kind := kinds.get(str(name))) and pd.api.types.infer_dtype(cells) == "string":
                try:
                    frame[name] = READ_TIMES[kind](cells)
                except ValueError as error:
                    raise DataError(f"column {name!r} must hold a {kind} in ISO 8601") from error
        return frame


def _signature(pyfunc: Pyfunc, example: Any) -> ModelSignature:
    """Columns take any type, since MLflow's `double` refuses int64, and its `string` a category.

    Its `datetime` would take a request's milliseconds since 1970 for nanoseconds.
    """
    schema = pyfunc.booster._trained.schema
    if example is not None and not isinstance(example, pd.DataFrame):
        return infer_signature(example, pyfunc.predict(example))
    row: Any = np.full((1, schema.n_features), np.nan)
    names: list[Any] = [None] * schema.n_features
    if schema.names is not None:
        row = dict.fromkeys(schema.names)
        # MLflow would not find the column "0" in a frame that has 0, so those go by position.
        names = names if all(map(str.isdecimal, row)) else list(row)
    inputs: list[Any] = [ColSpec(_column_type(example, name), name) for name in names]
    result = np.asarray(pyfunc.predict(row if example is None else example))
    dtype = np.dtype(str) if result.dtype.kind in "OU" else result.dtype
    return ModelSignature(Schema(inputs), Schema([TensorSpec(dtype, (-1, *result.shape[1:]))]))


def _column_type(example: pd.DataFrame | None, name: str | None) -> Any:
    """The type of the example's column, where MLflow has one that takes the column as it is."""
    if example is None or name not in example:
        return AnyType()
    cells = example[name]
    plain = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "bif"
    if plain or (pd.api.types.infer_dtype(cells) == "string" and cells.notna().any()):
        return (
            infer_signature((cells if plain else cells.dropna()).to_frame()).inputs.inputs[0].type
        )
    return AnyType()
