"""The names that scripts import from `xgboost.core`."""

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
]
