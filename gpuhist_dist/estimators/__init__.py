"""scikit-learn estimators, for data in memory or on Dask."""

from gpuhist_dist.estimators.base import GPUHistModel
from gpuhist_dist.estimators.classifier import GPUHistClassifier
from gpuhist_dist.estimators.forests import GPUHistRFClassifier, GPUHistRFRegressor
from gpuhist_dist.estimators.ranker import GPUHistRanker
from gpuhist_dist.estimators.regressor import GPUHistRegressor

__all__ = [
    "GPUHistClassifier",
    "GPUHistModel",
    "GPUHistRFClassifier",
    "GPUHistRFRegressor",
    "GPUHistRanker",
    "GPUHistRegressor",
]
