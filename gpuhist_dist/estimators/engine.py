"""The few steps in which an estimator's work depends on where the data is."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhist_dist.backend import to_host
from gpuhist_dist.booster import Booster
from gpuhist_dist.data.convert.arguments import shard_of
from gpuhist_dist.estimators import classes
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.training.local import train


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


class InMemory:
    """Data in this process. `dask.estimators.OnCluster` is the other engine."""

    def matrix(self, data: Any, missing: float, enable_categorical: bool, **fields: Any) -> Any:
        # The matrix ends with the fit, so it can read the caller's arrays instead of a copy.
        return DMatrix._wrap(shard_of(data, fields, None, missing, enable_categorical, copy=False))

    def train(self, *arguments: Any, **options: Any) -> Booster:
        return train(*arguments, **options)

    def predict(self, booster: Booster, data: Any, **options: Any) -> Any:
        return to_host(booster.inplace_predict(data, **options))

    def leaves(self, booster: Booster, data: Any, missing: float, **options: Any) -> Any:
        return booster.predict(DMatrix(data, missing=missing), pred_leaf=True, **options)

    def distinct(self, labels: Any) -> NDArray[Any]:
        return classes.distinct(labels)

    def encode(self, labels: Any, known: NDArray[Any]) -> Any:
        codes = classes.encode(labels, known)
        # The index is kept, since it can show that the labels are in another order than the rows.
        return pd.Series(codes, labels.index) if isinstance(labels, pd.Series) else codes

    def by_rows(self, function: Callable[[Any], Any], predictions: Any) -> Any:
        return function(predictions)

    def gather(self, *columns: Any) -> list[Any]:
        """The columns as scikit-learn's metrics take them."""
        return [None if each is None else np.asarray(classes.on_host(each)) for each in columns]
