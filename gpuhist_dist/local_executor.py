"""The executor for data in this process."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpuhist_dist.backend import to_host
from gpuhist_dist.booster import Booster
from gpuhist_dist.data.arguments import shard_of
from gpuhist_dist.executor import Executor, LocalTaskRunner
from gpuhist_dist.matrix import DMatrix

if TYPE_CHECKING:
    from gpuhist_dist.tuning.result import TuneResult


class LocalExecutor(LocalTaskRunner, Executor):
    def matrix(self, data: Any, missing: float, enable_categorical: bool, **fields: Any) -> DMatrix:
        return DMatrix._wrap(shard_of(data, fields, None, missing, enable_categorical, copy=False))

    def matrix_from_files(self, data: Any) -> DMatrix:
        return DMatrix._of_files(data)

    def train(self, params: Any, dtrain: Any, rounds: int, **options: Any) -> Booster:
        from gpuhist_dist.training.local import train  # which a prediction job need not load

        return train(params, dtrain, rounds, **options)

    def tune(self, params: Any, dmatrix: Any, trials: int, **options: Any) -> "TuneResult":
        from gpuhist_dist.tuning.local import tune

        return tune(params, dmatrix, trials, **options)

    def predict(self, booster: Booster, data: Any, **options: Any) -> Any:
        return to_host(booster.inplace_predict(data, **options))

    def leaves(self, booster: Booster, data: Any, missing: float, **options: Any) -> Any:
        return booster.predict(DMatrix(data, missing=missing), pred_leaf=True, **options)

    def summarize_labels(self, function: Callable[[Any], Any], labels: Any) -> list[Any]:
        return [function(labels)]

    def map_labels(self, function: Callable[[Any], Any], labels: Any) -> Any:
        import pandas as pd

        mapped = function(labels)
        return pd.Series(mapped, labels.index) if isinstance(labels, pd.Series) else mapped

    def map_predictions(self, function: Callable[[Any], Any], predictions: Any) -> Any:
        return function(predictions)

    def compute(self, data: Any) -> Any:
        return data
