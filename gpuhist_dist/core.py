"""The names that scripts import from `xgboost.core`."""

import importlib.util

from gpuhist_dist.booster import Booster
from gpuhist_dist.errors import GPUHistError as XGBoostError
from gpuhist_dist.matrix import DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]


def build_info() -> dict[str, bool]:
    """Which optional libraries are installed, under XGBoost's keys. See also `gpuhist doctor`."""
    cuda, rmm = (importlib.util.find_spec(name) is not None for name in ("cupy", "rmm"))
    unused = dict.fromkeys(["DEBUG", "USE_DLOPEN_NCCL", "USE_FEDERATED", "USE_OPENMP"], False)
    return {"USE_CUDA": cuda, "USE_NCCL": cuda, "USE_RMM": rmm, **unused}
