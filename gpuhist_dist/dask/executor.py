"""The executor for data on a Dask cluster."""

import functools
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client

from gpuhist_dist.backend import to_host
from gpuhist_dist.booster import Booster
from gpuhist_dist.dask import folds, prediction, training
from gpuhist_dist.dask.cluster import calling
from gpuhist_dist.dask.cluster.futures import fetch
from gpuhist_dist.dask.cluster.task_runner import DaskTaskRunner
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix
from gpuhist_dist.dask.matrix.partition_tasks import summarize
from gpuhist_dist.dask.matrix.partitions import by_rows
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.executor import Executor, is_dask
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.tuning.result import TuneResult


class DaskExecutor(DaskTaskRunner, Executor):
    """With `max_workers`, a fit leaves the other workers to other such fits."""

    def __init__(
        self,
        client: Client | None,
        monitor: Monitor | None = None,
        timeout: float | None = None,
        *,
        max_workers: int | None = None,
        coll_cfg: Any = None,
    ) -> None:
        super().__init__(calling.client_or_default(client), monitor, timeout)
        self._max_workers, self._coll_cfg = max_workers, coll_cfg

    def matrix(self, data: Any, missing: float, enable_categorical: bool, **fields: Any) -> Any:
        return DaskDMatrix(
            self.client, data, missing=missing, enable_categorical=enable_categorical, **fields
        )

    def matrix_from_files(self, data: Any) -> DaskDMatrix:
        return DaskDMatrix._of_files(self.client, lambda: data)

    def train(self, params: Any, dtrain: Any, rounds: int, **options: Any) -> Booster:
        options["coll_cfg"] = self._coll_cfg
        return self._on_workers(training.train, params, dtrain, rounds, **options)["booster"]

    def tune(self, params: Any, dmatrix: Any, trials: int, **options: Any) -> TuneResult:
        return self._on_workers(folds.tune, params, dmatrix, trials, **options)

    def _on_workers(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        token = calling.max_workers.set(self._max_workers)
        try:
            return call(self.client, *arguments, **options)
        finally:
            calling.max_workers.reset(token)

    def predict(self, booster: Booster, data: Any, **options: Any) -> Any:
        result = prediction.inplace_predict(self.client, booster, data, **options)
        return _as_array(result) if result.ndim > 1 else result

    def leaves(self, booster: Booster, data: Any, missing: float, **options: Any) -> Any:
        """A frame gives a frame, except for a forest of several classes. Scripts reshape its
        leaves by round, class and tree, so a matrix finds the sizes of an array's chunks."""
        model, rows = booster._ensemble, data
        if model.num_class > 1 and model.num_parallel_tree > 1 and not isinstance(data, da.Array):
            rows = self.matrix(data, missing, True)
        return prediction.predict(
            self.client, booster, rows, missing=missing, pred_leaf=True, **options
        )

    def summarize_labels(self, function: Callable[[Any], Any], labels: Any) -> list[Any]:
        return summarize(self.client, function, list(np.ravel(by_rows(labels, "y").to_delayed())))

    def map_labels(self, function: Callable[[Any], Any], labels: Any) -> Any:
        labels, function = by_rows(labels, "y"), functools.partial(_keeping_index, function)
        apply = labels.map_blocks if isinstance(labels, da.Array) else labels.map_partitions
        return apply(function, meta=function(labels._meta))

    def map_predictions(self, function: Callable[[Any], Any], predictions: Any) -> Any:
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

    def compute(self, data: Any) -> Any:
        return fetch(self.client, self.client.compute([data]))[0] if is_dask(data) else data


def _as_array(predictions: Any) -> da.Array:
    return predictions if isinstance(predictions, da.Array) else predictions.to_dask_array()


def _keeping_index(function: Callable[[Any], Any], partition: Any) -> Any:
    mapped = function(partition)
    return type(partition)(mapped, index=partition.index) if hasattr(partition, "index") else mapped


def _on_series(function: Callable[[Any], Any], scores: Any) -> Any:
    return type(scores)(function(scores.to_numpy()), index=scores.index, name=scores.name)


def _on_block(function: Callable[[Any], Any], scores: Any) -> Any:
    """Numbers go back to where the scores were; a GPU array cannot hold text."""
    result = function(to_host(scores))
    return array_module(scores).asarray(result) if result.dtype.kind in "biuf" else result
