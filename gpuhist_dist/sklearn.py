"""The estimators under the names of `xgboost.sklearn`.

They are classes rather than aliases, since `make_pipeline` names a step after its class, and
scripts refer to it as in "xgbclassifier__max_depth".
"""

from gpuhist_dist import estimators
from gpuhist_dist.estimators import GPUHistModel as XGBModel

__all__ = [
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
]


class XGBClassifier(estimators.GPUHistClassifier):
    """GPUHistClassifier, under XGBoost's name."""


class XGBRegressor(estimators.GPUHistRegressor):
    """GPUHistRegressor, under XGBoost's name."""


class XGBRanker(estimators.GPUHistRanker):
    """GPUHistRanker, under XGBoost's name."""


class XGBRFClassifier(estimators.GPUHistRFClassifier, XGBClassifier):
    """GPUHistRFClassifier, under XGBoost's name."""


class XGBRFRegressor(estimators.GPUHistRFRegressor, XGBRegressor):
    """GPUHistRFRegressor, under XGBoost's name."""
