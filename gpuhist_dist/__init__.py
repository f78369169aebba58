"""Gradient-boosted trees on many GPUs, with XGBoost's interface."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from gpuhist_dist.config import config_context, get_config, set_config
from gpuhist_dist.errors import (
    CollectiveError,
    DataError,
    DeviceError,
    GPUHistError,
    GPUHistWarning,
    ModelError,
    ParameterError,
    StorageError,
    SynchronizationError,
)
from gpuhist_dist.version import __version__

if TYPE_CHECKING:
    from gpuhist_dist.booster import Booster
    from gpuhist_dist.core import build_info
    from gpuhist_dist.matrix import DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
    from gpuhist_dist.plotting import plot_importance, plot_learning_curve, plot_tree, to_graphviz
    from gpuhist_dist.training.cross_validation import cv
    from gpuhist_dist.training.local import train
    from gpuhist_dist.tuning.local import tune

# The estimators are left out, since a star import must work without scikit-learn.
__all__ = [
    "Booster",
    "CollectiveError",
    "DMatrix",
    "DataError",
    "DataIter",
    "DeviceError",
    "ExtMemQuantileDMatrix",
    "GPUHistError",
    "GPUHistWarning",
    "ModelError",
    "ParameterError",
    "QuantileDMatrix",
    "StorageError",
    "SynchronizationError",
    "__version__",
    "build_info",
    "config_context",
    "cv",
    "get_config",
    "plot_importance",
    "plot_learning_curve",
    "plot_tree",
    "set_config",
    "to_graphviz",
    "train",
    "tune",
]

# Names are imported at first use, so that importing the package loads no heavy library.
_MODULE_OF = {
    "Booster": "booster",
    "build_info": "core",
    "train": "training.local",
    "cv": "training.cross_validation",
    "tune": "tuning.local",
    **dict.fromkeys(["DMatrix", "QuantileDMatrix", "ExtMemQuantileDMatrix", "DataIter"], "matrix"),
    **dict.fromkeys(
        ["plot_importance", "plot_tree", "plot_learning_curve", "to_graphviz"], "plotting"
    ),
    **{
        prefix + kind: module
        for prefix, module in (("GPUHist", "estimators"), ("XGB", "sklearn"))
        for kind in ("Model", "Classifier", "Regressor", "Ranker", "RFClassifier", "RFRegressor")
    },
}
_MODULES = (
    "callback", "collective", "config", "core", "dask", "interpret", "objective", "plotting",
    "sklearn", "training",
)  # fmt: skip
_NOT_SUPPORTED = dict.fromkeys(
    ["RabitTracker", "tracker", "spark", "federated"],
    "train on several machines with gpuhist_dist.dask",
)


def __getattr__(name: str) -> Any:
    if name in (*_MODULES, "mlflow"):  # which `dir` leaves out, since it needs an extra
        return importlib.import_module(f"{__name__}.{name}")
    if name in _NOT_SUPPORTED:
        raise AttributeError(f"XGBoost's {name} is not supported: {_NOT_SUPPORTED[name]}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    # help() reads every name, and would end at one that needs scikit-learn.
    if not importlib.util.find_spec("sklearn"):
        return sorted({*__all__, *_MODULES} - {"sklearn"})
    return sorted({*__all__, *_MODULE_OF, *_MODULES})
