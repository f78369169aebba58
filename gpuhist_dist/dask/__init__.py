"""Training and prediction on a Dask cluster, with the calls of `xgboost.dask`."""

import importlib
import importlib.util
from typing import Any

from gpuhist_dist.booster import Booster
from gpuhist_dist.dask.folds import cv, tune
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix, DaskQuantileDMatrix
from gpuhist_dist.dask.prediction import inplace_predict, predict
from gpuhist_dist.dask.training import train
from gpuhist_dist.matrix import DMatrix

__all__ = [
    "Booster",
    "DMatrix",
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "cv",
    "inplace_predict",
    "predict",
    "train",
    "tune",
]

# These need scikit-learn, which is optional, so they are imported at first use.
_ESTIMATORS = [
    prefix + kind
    for prefix in ("DaskGPUHist", "DaskXGB")
    for kind in ("Classifier", "Regressor", "Ranker", "RFClassifier", "RFRegressor")
]


def __getattr__(name: str) -> Any:
    if name in _ESTIMATORS:
        return getattr(importlib.import_module("gpuhist_dist.dask.estimators"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    # help() reads every name, and would end at one that needs scikit-learn.
    return sorted([*__all__, *(_ESTIMATORS if importlib.util.find_spec("sklearn") else ())])
