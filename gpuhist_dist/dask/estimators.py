"""The estimators on a cluster, under the names of `xgboost.dask`."""

import functools
from collections.abc import Callable, Generator
from typing import Any, Self

from distributed import Client

from gpuhist_dist import estimators
from gpuhist_dist.dask.cluster.calling import client_or_default, for_caller
from gpuhist_dist.dask.executor import DaskExecutor
from gpuhist_dist.executor import Executor, is_dask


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
        for name in ("fit", "tune", "predict", "predict_proba", "apply", "score"):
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

    def set_params(self, **params: Any) -> Self:
        self._client = params.pop("client", self._client)
        return super().set_params(**params)

    def _executor(self, data: Any) -> Executor:
        if is_dask(data):
            return DaskExecutor(self._client, coll_cfg=self.coll_cfg)
        return super()._executor(data)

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
