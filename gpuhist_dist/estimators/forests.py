"""Random forests: one round of many trees."""

from typing import Any, ClassVar, Self

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.estimators.base import Dataset, GPUHistModel
from gpuhist_dist.estimators.classifier import GPUHistClassifier
from gpuhist_dist.estimators.regressor import GPUHistRegressor

DEFAULTS = {"learning_rate": 1.0, "subsample": 0.8, "colsample_bynode": 0.8, "reg_lambda": 1e-5}


class Forest(GPUHistModel):
    _by_position = tuple(DEFAULTS)

    def get_xgb_params(self) -> dict[str, Any]:
        for name in ("early_stopping_rounds", "callbacks", "num_parallel_tree"):
            if getattr(self, name) is not None:
                raise ParameterError(
                    f"a random forest is one round of n_estimators trees, so {name} does not apply"
                )
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1

    def _tune(self, rows: Dataset, trials: int, options: dict[str, Any]) -> Self:
        raise ParameterError("tune searches boosted models, and a random forest is one round")


class GPUHistRFClassifier(GPUHistClassifier, Forest):
    """A random forest of `n_estimators` trees for each class."""

    _defaults: ClassVar = GPUHistClassifier._defaults | DEFAULTS


class GPUHistRFRegressor(GPUHistRegressor, Forest):
    """A random forest of `n_estimators` trees for each target."""

    _defaults: ClassVar = GPUHistRegressor._defaults | DEFAULTS
