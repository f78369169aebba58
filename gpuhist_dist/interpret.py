"""SHAP values, under the name of `xgboost.interpret`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.convert.conform import conform
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.predict.predictor import PredictOptions, predict

__all__ = ["shap_values"]


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: None = None,
    output_margin: bool = False,
    iteration_range: Sequence[int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each column's contribution to the margins of X, and apart from those the bias.

    `model` is a Booster, or an estimator with its best round and its `missing`. As in XGBoost,
    `output_margin` has no effect, and there can be no `X_background`.
    """
    if X_background is not None:
        raise NotImplementedError("X_background is not supported: the trees' covers stand for it")
    if isinstance(X, DMatrix) and missing is not None:
        raise ParameterError("X is a DMatrix, which has its own `missing`")
    if hasattr(model, "get_booster"):
        missing = model.missing if missing is None else missing
        model, iteration_range = model.get_booster(), model._iteration_range(iteration_range)
    if not isinstance(model, Booster):
        raise TypeError(f"model must be a Booster or an estimator, not {type(model).__name__}")
    if isinstance(X, DMatrix):
        shard = conform(X._shard, model._trained.schema, by_name=validate_features)
    else:
        shard = model._shard_of(X, missing, validate_features)
    options = PredictOptions(
        "contributions", (0, 0) if iteration_range is None else iteration_range
    )
    terms = predict(model._ensemble, shard, model._params, options)
    return terms[..., :-1], terms[..., -1]
