"""The estimators on a cluster: their engine for Dask data, and the names of `xgboost.dask`."""

import functools
from collections.abc import Callable, Generator
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from distributed import Client
from numpy.typing import NDArray

from gpuhist_dist import estimators
from gpuhist_dist.backend import to_host
from gpuhist_dist.booster import Booster
from gpuhist_dist.dask import prediction, training
from gpuhist_dist.dask.cluster.calling import client_or_default, fetch, for_caller
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix, by_rows
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.errors import DataError
from gpuhist_dist.estimators import classes
from gpuhist_dist.estimators.engine import InMemory, is_dask


class OnCluster(InMemory):
    def __init__(self, client: Client | None, coll_cfg: Any = None) -> None:
        self.client, self.coll_cfg = client_or_default(client), coll_cfg

    def matrix(self, data: Any, missing: float, enable_categorical: bool, **fields: Any) -> Any:
        return DaskDMatrix(
            self.client, data, missing=missing, enable_categorical=enable_categorical, **fields
        )

    def train(self, *arguments: Any, **options: Any) -> Booster:
        options["coll_cfg"] = self.coll_cfg
        return training.train(self.client, *arguments, **options)["booster"]

    def predict(self, booster: Booster, data: Any, **options: Any) -> Any:
        result = prediction.inplace_predict(self.client, booster, data, **options)
        return _as_array(result) if result.ndim > 1 else result

    def leaves(self, booster: Booster, data: Any, missing: float, **options: Any) -> Any:
        return prediction.predict(
            self.client, booster, data, missing=missing, pred_leaf=True, **options
        )

    def distinct(self, labels: Any) -> NDArray[Any]:
        parts = np.ravel(by_rows(labels, "y").to_delayed())
        tasks = [dask.delayed(classes.distinct)(part) for part in parts]
        found = [each for each in fetch(self.client, self.client.compute(tasks)) if len(each)]
        if not found:
            raise DataError("the data has no rows")
        return classes.distinct(np.concatenate(found))

    def encode(self, labels: Any, known: NDArray[Any]) -> Any:
        labels = by_rows(labels, "y")
        if classes.are_codes(known):
            return labels  # training checks them
        encode = functools.partial(_encode, known)
        if isinstance(labels, da.Array):
            return labels.map_blocks(encode, meta=encode(labels._meta))
        return labels.map_partitions(encode, meta=encode(labels._meta))

    def by_rows(self, function: Callable[[Any], Any], predictions: Any) -> Any:
        """A Series keeps its index if it stays one value a row. All else becomes an array."""
        if not isinstance(predictions, da.Array) and function(np.zeros(1)).ndim == 1:
            on_series = functools.partial(_on_series, function)
            return predictions.map_partitions(on_series, meta=on_series(predictions._meta))
        scores = _as_array(predictions)
        on_block = functools.partial(_on_block, function)
        meta = on_block(scores._meta.reshape(0, *scores.shape[1:]))
        return scores.map_blocks(
            on_block,
            chunks=(scores.chunks[0], *meta.shape[1:]),
            drop_axis=list(range(meta.ndim, scores.ndim)),
            new_axis=list(range(scores.ndim, meta.ndim)) or None,
            meta=meta,
        )

    def gather(self, *columns: Any) -> list[Any]:
        client = self.client
        fetched = [fetch(client, client.compute([c]))[0] if is_dask(c) else c for c in columns]
        return super().gather(*fetched)


def _as_array(predictions: Any) -> da.Array:
    return predictions if isinstance(predictions, da.Array) else predictions.to_dask_array()


def _encode(known: NDArray[Any], partition: Any) -> Any:
    """A frame keeps its index, by which its pairing with X is checked."""
    codes = classes.encode(partition, known)
    return type(partition)(codes, index=partition.index) if hasattr(partition, "index") else codes


def _on_series(function: Callable[[Any], Any], scores: Any) -> Any:
    return type(scores)(function(scores.to_numpy()), index=scores.index, name=scores.name)


def _on_block(function: Callable[[Any], Any], scores: Any) -> Any:
    """Numbers go back to where the scores were; a GPU array cannot hold text."""
    result = function(to_host(scores))
    return array_module(scores).asarray(result) if result.dtype.kind in "biuf" else result


def _awaitable(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: "DaskModel", X: Any, *arguments: Any, **options: Any) -> Any:
        work = functools.partial(method, self, X, *arguments, **options)
        return for_caller(self.client, work) if is_dask(X) else work()

    return call


class DaskModel(estimators.GPUHistModel):
    """Uses `client`, or else the current one. With an asynchronous client, await each call."""

    _client: Client | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("fit", "predict", "predict_proba", "apply", "score"):
            if DaskModel in cls.__bases__ and hasattr(cls, name):
                setattr(cls, name, _awaitable(getattr(cls, name)))

    def __await__(self) -> Generator[Any, None, Self]:
        """There is nothing to wait for, but XGBoost has asynchronous scripts await a new one."""
        yield from ()
        return self

    @property
    def client(self) -> Client:
        return client_or_default(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def _engine(self, data: Any) -> InMemory:
        return OnCluster(self._client, self.coll_cfg) if is_dask(data) else InMemory()

    def __sklearn_clone__(self) -> Any:
        clone = super().__sklearn_clone__()
        clone.client = self._client
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_client"}


CLUSTER = {"coll_cfg": None}


class DaskGPUHistClassifier(estimators.GPUHistClassifier, DaskModel):
    """GPUHistClassifier with a `client`."""

    _defaults = estimators.GPUHistClassifier._defaults | CLUSTER


class DaskGPUHistRegressor(estimators.GPUHistRegressor, DaskModel):
    """GPUHistRegressor with a `client`."""

    _defaults = estimators.GPUHistRegressor._defaults | CLUSTER


class DaskGPUHistRanker(estimators.GPUHistRanker, DaskModel):
    """GPUHistRanker with a `client`. Queries stay whole, whatever `allow_group_split` allows."""

    _defaults = estimators.GPUHistRanker._defaults | CLUSTER | {"allow_group_split": False}


class DaskGPUHistRFClassifier(estimators.GPUHistRFClassifier, DaskModel):
    """GPUHistRFClassifier with a `client`."""

    _defaults = estimators.GPUHistRFClassifier._defaults | CLUSTER


class DaskGPUHistRFRegressor(estimators.GPUHistRFRegressor, DaskModel):
    """GPUHistRFRegressor with a `client`."""

    _defaults = estimators.GPUHistRFRegressor._defaults | CLUSTER


# Classes rather than aliases, for the reason in gpuhist_dist/sklearn.py.
class DaskXGBClassifier(DaskGPUHistClassifier):
    """DaskGPUHistClassifier, under XGBoost's name."""


class DaskXGBRegressor(DaskGPUHistRegressor):
    """DaskGPUHistRegressor, under XGBoost's name."""


class DaskXGBRanker(DaskGPUHistRanker):
    """DaskGPUHistRanker, under XGBoost's name."""


class DaskXGBRFClassifier(DaskGPUHistRFClassifier):
    """DaskGPUHistRFClassifier, under XGBoost's name."""


class DaskXGBRFRegressor(DaskGPUHistRFRegressor):
    """DaskGPUHistRFRegressor, under XGBoost's name."""
