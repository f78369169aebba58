"""Training and prediction on a Dask cluster, with the calls of `xgboost.dask`."""

import importlib
from typing import Any

from gpuhist_dist.dask.matrix import DaskDMatrix, DaskQuantileDMatrix
from gpuhist_dist.dask.prediction import inplace_predict, predict
from gpuhist_dist.dask.training import train

__all__ = ["DaskDMatrix", "DaskQuantileDMatrix", "inplace_predict", "predict", "train"]


def __getattr__(name: str) -> Any:
    # The estimators need scikit-learn, which is optional.
    if name.startswith(("DaskXGB", "DaskGPUHist")):
        return getattr(importlib.import_module("gpuhist_dist.dask.estimators"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
