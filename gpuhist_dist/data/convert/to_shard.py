"""From the tables that users hold to a shard.

Call `infer_schema` on each part of a data set, `merge_schemas`, and then `make_shard` on each rank.
To fit a model, give `make_shard` its schema, or `conform` a shard that exists already.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gpuhist_dist.backend import open_backend, streams
from gpuhist_dist.data.convert.arrays import as_matrix, float32_batches, to_float32
from gpuhist_dist.data.convert.categories import warn_of_bare_codes
from gpuhist_dist.data.convert.conform import match_columns
from gpuhist_dist.data.convert.dict_rows import are_dict_rows, dict_rows_matrix
from gpuhist_dist.data.convert.schemas import infer_schema
from gpuhist_dist.data.convert.sparse import is_sparse, sparse_batch, sparse_shape
from gpuhist_dist.data.convert.tables import as_frame, is_frame
from gpuhist_dist.data.convert.targets import join_targets, read_feature_weights, read_targets
from gpuhist_dist.data.loading import load_batches
from gpuhist_dist.data.shard import Batch, Shard, converted, values_of
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema


def make_shard(
    parts: Iterable[Mapping[str, Any]],
    schema: Schema,
    *,
    missing: float | None = None,
    feature_weights: Any = None,
    first_row: int = 0,
    by_name: bool = True,
    sparse: bool = False,
    copy: bool = False,
) -> Shard:
    """Consecutive parts as one shard.

    A part has `data`, and any of `group` and the fields of `Targets`. Errors count rows from
    `first_row`. `by_name=False` ignores a frame's own names, as it must if `infer_schema` was given
    others. `sparse` is the kind of a shard with no parts. Without `copy`, the shard may read the
    caller's arrays and frames for as long as it lives.
    """
    sources, targets, kinds, n_rows = [], [], set(), 0
    has_arrays = False
    for part in parts:
        count, source = read_rows(part["data"], schema, missing, by_name=by_name, copy=copy)
        targets.append(read_targets(part, count, first_row + n_rows))
        kinds.add(is_sparse(part["data"]))
        n_rows += count
        if count:
            sources.append(source)
            has_arrays |= not (are_dict_rows(part["data"], schema) or is_frame(part["data"]))
    if has_arrays:
        warn_of_bare_codes(schema, schema.categories)
    return Shard(
        schema,
        n_rows,
        lambda: (batch for source in sources for batch in source()),
        join_targets(targets),
        one_kind(kinds or {sparse}),
        read_feature_weights(feature_weights, schema.n_features, schema.names),
    )


def table_shard(table: Any, device: str) -> Shard:
    """A table in its own schema, with its rows converted into the device's memory.

    Any number of threads may call this at once, and any thread may read the result.
    """
    table = as_frame(table) or table
    shard = make_shard([{"data": table}], infer_schema(table))
    with open_backend(device) as backend:
        batches = [loaded.batch for loaded in load_batches(shard.batches(), backend)]
        streams.finish(*map(values_of, batches))
    shard.batches = batches.__iter__
    return shard


def one_kind(sparse: set[bool]) -> bool:
    if len(sparse) > 1:
        raise DataError("some parts of the data are sparse and others dense")
    return True in sparse


def read_rows(
    data: Any, schema: Schema, missing: float | None, *, by_name: bool = True, copy: bool = False
) -> tuple[int, Callable[[], Iterator[Batch]]]:
    """A table's number of rows, and a way to go over them in the schema's encoding."""
    if frame := as_frame(data):
        sources = match_columns(frame.names if by_name else None, frame.shape[1], schema)
        with frame.on_its_stream():
            batch = frame.batch(schema, sources, missing)
        if copy:
            batch = converted(batch)
    elif is_sparse(data):
        match_columns(None, sparse_shape(data)[1], schema, sparse=True)
        batch = sparse_batch(data, missing, schema.n_features, copy)
    elif are_dict_rows(data, schema):
        batch = dict_rows_matrix(data, schema, missing)
    else:
        matrix = as_matrix(data, one_column=schema.n_features == 1)
        match_columns(None, matrix.shape[1], schema)
        if not copy:
            return len(matrix), lambda: float32_batches(matrix, missing)
        batch = to_float32(matrix, missing, copy=True)
    streams.finish(values_of(batch))
    return len(batch), lambda: iter([batch])
