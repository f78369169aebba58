"""Lazy prediction, partition by partition."""

import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from distributed import Client, Future

from gpuhist_dist.backend import Array, on_device, streams, to_host
from gpuhist_dist.booster import Booster
from gpuhist_dist.dask.cluster.calling import client_or_default, for_caller
from gpuhist_dist.dask.cluster.futures import broadcast, fetch
from gpuhist_dist.dask.cluster.warning_relay import WarningRelay
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix
from gpuhist_dist.dask.matrix.layout import PartitionRange, aligned_ranges
from gpuhist_dist.dask.matrix.partition_info import take
from gpuhist_dist.dask.matrix.partition_tasks import as_partitions, graph_over, summarize
from gpuhist_dist.dask.matrix.partitions import by_rows
from gpuhist_dist.data.convert.arrays import concatenate
from gpuhist_dist.data.convert.conform import match_columns
from gpuhist_dist.data.convert.targets import read_targets
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.training.continuation import starting_model


def predict(
    client: Client | None,
    model: Any,
    data: Any,
    output_margin: bool = False,
    missing: float = math.nan,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """Lazy predictions, as `xgboost.dask.predict` gives. See `Booster.predict` for the options.

    `model` is a Booster, a future of one, or what `train` returned. A DataFrame gives a Series or
    DataFrame with its index, where the result has few enough dimensions. All else gives an array.
    """
    options = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "validate_features": validate_features,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }
    client = client_or_default(client)
    request = _Request(options, missing, WarningRelay.to(client))
    return for_caller(client, lambda: _build_graph(client, model, data, None, request))


def inplace_predict(
    client: Client | None,
    model: Any,
    data: Any,
    iteration_range: tuple[int, int] = (0, 0),
    predict_type: str = "value",
    missing: float = math.nan,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """Like `predict`, with the arguments of `Booster.inplace_predict`."""
    if predict_type not in ("value", "margin"):
        raise ParameterError(f"predict_type must be 'value' or 'margin', not {predict_type!r}")
    options = {
        "output_margin": predict_type == "margin",
        "validate_features": validate_features,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }
    client = client_or_default(client)
    request = _Request(options, missing, WarningRelay.to(client))
    return for_caller(client, lambda: _build_graph(client, model, data, base_margin, request))


@dataclass(frozen=True)
class _Request:
    options: dict[str, Any]
    missing: float | None
    relay: WarningRelay
    columns: dict[str, Any] = field(default_factory=dict)
    keep_index: bool = True
    # A result with no rows, which has the type and the other dimensions of every partition's.
    empty: Any = None


class _PartitionList(NamedTuple):
    partitions: list[Any]  # each delayed, or a future
    sizes: list[Any]  # NaN where unknown
    divisions: Any = None


def _build_graph(client: Client, model: Any, data: Any, margin: Any, request: _Request) -> Any:
    if hasattr(model, "get_booster"):  # an estimator has its best round and its `missing`
        rounds = model._iteration_range(request.options["iteration_range"])
        request = replace(request, options=request.options | {"iteration_range": rounds})
        if request.missing is None or math.isnan(request.missing):
            request = replace(request, missing=model.missing)
    matrix = data if isinstance(data, DaskDMatrix) else None
    if matrix:
        request = replace(request, missing=data._missing, columns=data._columns, keep_index=False)
        data = da.empty((0, 0)) if matrix._files else matrix._lazy["data"]
    if isinstance(data, da.Array) and data.ndim == 1:  # for a model of one column
        data = data[:, None]
    data = by_rows(data, "data")
    is_array = isinstance(data, da.Array)
    future = _model_future(client, model)
    booster = Delayed(future.key, {future.key: future})
    names = request.columns.get("feature_names")
    if names is None and not is_array:
        names = list(map(str, data.columns if data.ndim == 2 else [data.name]))
    (empty,) = fetch(client, [client.submit(_empty_result, future, request, names, pure=False)])
    keep_index = request.keep_index and not is_array and empty.ndim <= 2
    request = replace(request, empty=empty, keep_index=keep_index)
    meta = _shaped_like(data._meta, empty, request)

    margins = None if margin is None else _partitions_of(by_rows(margin, "base_margin"))
    if matrix:
        if margins is None and "base_margin" in matrix._lazy:
            margins = _partitions_in(matrix, "base_margin")
        return _by_partition(
            client, booster, _partitions_in(matrix, "data"), margins, request, meta
        )
    if margins is None and keep_index:
        # A Delayed would add a task that all partitions need, and Dask would take quadratic time
        # to order the graph.
        return data.map_partitions(_predict, future, request, meta=meta)
    if margins is None and is_array:
        axes = "iabc"[: empty.ndim]
        new_axes = dict(zip(axes[1:], empty.shape[1:], strict=True))
        arguments = (data, "ij", booster, None, request, None)
        return da.blockwise(_predict_block, axes, *arguments, new_axes=new_axes, meta=meta)
    return _by_partition(client, booster, _partitions_of(data), margins, request, meta)


def _by_partition(
    client: Client,
    booster: Delayed,
    rows: _PartitionList,
    margins: _PartitionList | None,
    request: _Request,
    meta: Any,
) -> Any:
    name = f"gpuhist-predict-{uuid.uuid4().hex}"
    layer: dict[Any, Any] = {f"{name}-request": request}
    slices: list[list[Any]] = [[] for _ in rows.partitions]
    if margins:
        rows, margins = _with_sizes(client, rows), _with_sizes(client, margins)
        for number, (partition, (index, begin, end)) in enumerate(_aligned(rows, margins)):
            slices[partition].append(part := (f"{name}-margins", number))
            layer[part] = (_margins, margins.partitions[index].key, begin, end)
    axes = () if request.keep_index else (0,) * (meta.ndim - 1)
    keys = [(name, index, *axes) for index in range(len(rows.partitions))]
    for key, partition, own in zip(keys, rows.partitions, slices, strict=True):
        layer[key] = (_predict, partition.key, booster.key, f"{name}-request", *own)
    inputs = [booster, *rows.partitions, *(margins.partitions if margins else ())]
    graph = graph_over(name, layer, inputs)
    if request.keep_index:
        from dask.dataframe import from_graph

        return from_graph(graph, meta, rows.divisions or (None,) * (len(keys) + 1), keys, name)
    return da.Array(graph, name, (tuple(rows.sizes), *((n,) for n in meta.shape[1:])), meta=meta)


def _partitions_of(collection: Any) -> _PartitionList:
    if isinstance(collection, da.Array):
        blocks = list(collection.to_delayed(optimize_graph=False).ravel())
        return _PartitionList(blocks, list(collection.chunks[0]))
    frame = collection.optimize()
    divisions = frame.divisions if frame.known_divisions else None
    return _PartitionList(
        frame.to_delayed(optimize_graph=False), [math.nan] * frame.npartitions, divisions
    )


def _partitions_in(matrix: DaskDMatrix, name: str) -> _PartitionList:
    sizes = matrix._sizes[name]
    if matrix._files:
        pieces = as_partitions(f"gpuhist-rows-{matrix._token}", matrix._files.rows.by_piece())
        return _PartitionList(pieces, sizes)
    if held := matrix._held_partitions():
        return _PartitionList(held[name], sizes)
    rows = _partitions_of(matrix._lazy[name])
    # Dask may merge the files of a frame otherwise than it did for the matrix.
    alike = len(rows.sizes) == len(sizes)
    return rows._replace(sizes=sizes) if alike else _with_sizes(matrix._client, rows)


def _with_sizes(client: Client, rows: _PartitionList) -> _PartitionList:
    if not np.isnan(rows.sizes).any():
        return rows
    return rows._replace(sizes=summarize(client, _count_rows, rows.partitions))


def _count_rows(partition: Any) -> int:
    return partition.shape[0]


def _aligned(rows: _PartitionList, margins: _PartitionList) -> Iterator[tuple[int, PartitionRange]]:
    """Each range of the margins, with the number of the partition of rows that it belongs to."""
    if (count := sum(margins.sizes)) != sum(rows.sizes):
        raise DataError(f"base_margin has {count:,} rows, but the data has {sum(rows.sizes):,}")
    for ranges in aligned_ranges({"data": rows.sizes, "margin": margins.sizes}, 0, count):
        yield ranges["data"].partition, ranges["margin"]


def _margins(partition: Any, begin: int, end: int) -> Array:
    return read_targets(
        {"base_margin": take(partition, slice(begin, end))}, end - begin
    ).base_margin


def _model_future(client: Client, model: Any) -> Future:
    if isinstance(model, Future):
        return client.submit(_as_booster, model)
    return broadcast(client, _as_booster(model))


def _as_booster(model: Any) -> Booster:
    booster = starting_model(model["booster"] if isinstance(model, dict) else model)
    if booster is None:
        raise ParameterError("the model must be a Booster, or what train returned, not None")
    return booster


def _empty_result(booster: Booster, request: _Request, names: list[str] | None) -> Array:
    """Also finds wrong options and absent columns before any partition is computed."""
    schema = booster._ensemble.schema
    if names is not None and request.options["validate_features"]:
        match_columns(names, len(names), schema)
    blank = np.full((2, schema.n_features), np.nan, np.float32)
    row = DMatrix._wrap(Shard(schema, len(blank), lambda: [blank]))
    options: dict[str, Any] = request.options | {"validate_features": False}
    return to_host(booster.predict(row, **options))[:0]


def _predict_block(blocks: list[Any], booster: Booster, request: _Request) -> Array:
    return _predict(blocks[0], booster, request)


def _predict(partition: Any, booster: Booster, request: _Request, *margins: Array) -> Any:
    if not partition.shape[0]:
        return _shaped_like(partition, request.empty, request)
    streams.wait_for_writers(partition, *margins)
    options, margin = request.options, concatenate(margins) if margins else None
    explains = any(options.get(f"pred_{kind}") for kind in ("leaf", "contribs", "interactions"))
    renamed = request.columns.get("feature_names") or request.columns.get("feature_types")
    with request.relay.forwarding():
        if hasattr(partition, "shard"):  # the rows of a matrix of files
            rows = DMatrix._wrap(partition.shard())
            rows.set_info(base_margin=margin)
            result = booster.predict(rows, **options)
        elif explains or renamed:
            rows = DMatrix(
                partition, base_margin=margin, missing=request.missing, **request.columns
            )
            result = booster.predict(rows, **options)
        else:
            result = booster.inplace_predict(
                partition,
                predict_type="margin" if options["output_margin"] else "value",
                missing=request.missing,
                base_margin=margin,
                **{n: options[n] for n in ("iteration_range", "validate_features", "strict_shape")},
            )
    return _shaped_like(partition, result.reshape(-1, *request.empty.shape[1:]), request)


def _shaped_like(partition: Any, result: Array, request: _Request) -> Any:
    """The result in the partition's library, and with its index if that is to be kept."""
    library = type(partition).__module__.partition(".")[0]
    if on_device(partition) or library in ("cudf", "cupyx"):
        import cupy

        result = cupy.asarray(result)
    else:
        result = to_host(result)
    if not request.keep_index:
        return result
    frames = __import__("cudf" if library == "cudf" else "pandas")
    if result.ndim == 1:
        return frames.Series(result, index=partition.index, name="prediction")
    return frames.DataFrame(result, index=partition.index)
