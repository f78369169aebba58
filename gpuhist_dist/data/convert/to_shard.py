"""From the tables that users hold to a shard.

`describe` each part of a data set, `merge_schemas`, and then `make_shard` on each rank. To fit a
model, give `make_shard` its schema, or `conform` a shard that exists already.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gpuhist_dist.backend import open_backend, streams
from gpuhist_dist.data.convert.arrays import as_matrix, float32_batches, to_float32
from gpuhist_dist.data.convert.categories import sorted_union, warn_of_bare_codes
from gpuhist_dist.data.convert.conform import conform, match_columns
from gpuhist_dist.data.convert.sparse import is_sparse, sparse_batch, sparse_shape
from gpuhist_dist.data.convert.tables import as_frame, is_frame
from gpuhist_dist.data.convert.targets import join_targets, read_feature_weights, read_targets
from gpuhist_dist.data.limits import check_width, has_large_values, is_rounded, warn_of_rounding
from gpuhist_dist.data.loading import load_batches
from gpuhist_dist.data.shard import Batch, Shard, converted, values_of
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema

__all__ = ["conform", "describe", "make_shard", "merge_schemas"]

FEATURE_TYPES = ("float", "int", "i", "q", "c")


def describe(
    data: Any,
    *,
    feature_names: Iterable[str] | None = None,
    feature_types: Iterable[str] | None = None,
    enable_categorical: bool = True,
) -> Schema:
    """The schema of one table. Only the categories that occur in it are listed."""
    frame = as_frame(data)
    if frame is None:
        matrix = None if is_sparse(data) else as_matrix(data)
        width = sparse_shape(data)[1] if matrix is None else matrix.shape[1]
        check_width(width)
        schema = with_names_and_types(Schema(width), feature_names, feature_types)
        if matrix is not None and matrix.dtype.kind in "iu" and has_large_values(matrix):
            for feature in range(width):
                if is_rounded(matrix[:, feature]):
                    warn_of_rounding(schema.column(feature))
        return schema

    width = frame.shape[1]
    check_width(width)
    schema = with_names_and_types(
        Schema(width), frame.names if feature_names is None else feature_names
    )
    with frame.on_its_stream():
        schema = frame.describe(schema)
    if schema.categories and not enable_categorical:
        raise DataError(
            f"{schema.column(min(schema.categories))} holds text or categories, "
            "which needs enable_categorical=True"
        )
    return with_names_and_types(schema, None, feature_types)


def with_names_and_types(
    schema: Schema, names: Iterable[str] | None, types: Iterable[str] | None = None
) -> Schema:
    """The schema with the names and types that a user gave, where those are not None."""
    if names is not None:
        names = _one_per_column(names, "feature_names", schema.n_features)
        name, count = collections.Counter(names).most_common(1)[0]
        if count > 1:
            raise DataError(f"column names must be unique, but {name!r} occurs {count} times")
        schema = dataclasses.replace(schema, names=names)
    if types is not None:
        if isinstance(types, str):
            types = [types] * schema.n_features
        types = _one_per_column(types, "feature_types", schema.n_features)
        for feature, kind in enumerate(types):
            if kind not in FEATURE_TYPES:
                raise DataError(
                    f"feature_types has {kind!r} for {schema.column(feature)}; "
                    f"use one of {', '.join(FEATURE_TYPES)}"
                )
            if kind != "c" and feature in schema.categories:
                raise DataError(
                    f"feature_types has {kind!r} for {schema.column(feature)}, "
                    "which holds text or categories and so must be 'c'"
                )
        schema = dataclasses.replace(schema, types=types)
    return schema


def renamed(schema: Schema, names: Iterable[str] | None) -> Schema:
    """None takes the names away."""
    return with_names_and_types(dataclasses.replace(schema, names=None), names)


def retyped(schema: Schema, types: Iterable[str] | None) -> Schema:
    """None takes the types away."""
    if types is None and schema.categories:
        raise DataError("feature_types cannot be None while categories have names")
    return with_names_and_types(dataclasses.replace(schema, types=None), None, types)


def _one_per_column(given: Iterable[str], what: str, n_features: int) -> tuple[str, ...]:
    values = (given,) if isinstance(given, str) else tuple(map(str, given))
    if len(values) != n_features:
        raise DataError(f"{what} has {len(values)} entries, but there are {n_features} columns")
    return values


def merge_schemas(schemas: Sequence[Schema]) -> Schema:
    """The schema of a whole data set, from those of its parts. It ignores how rows are split."""
    if not schemas:
        raise DataError("the data has no rows")
    first = schemas[0]
    for other in schemas[1:]:
        if other.n_features != first.n_features:
            raise DataError(
                f"one part of the data has {first.n_features} columns, "
                f"and another {other.n_features}"
            )
        if other.names != first.names:
            raise DataError(
                f"the parts of the data have different columns: {_first_difference(first, other)}"
            )
    categorical = sorted({feature for schema in schemas for feature in schema.categories})
    categories = {
        feature: sorted_union(
            (schema.categories.get(feature, ()) for schema in schemas), first.column(feature)
        )
        for feature in categorical
    }
    # A part in which a column of text is all missing cannot tell that it is one.
    types = first.types and tuple(
        "c" if feature in categories else kind for feature, kind in enumerate(first.types)
    )
    integer_types = {}
    for feature in categorical:
        found = {part.integer_types.get(feature) for part in schemas if feature in part.categories}
        if len(found) == 1 and (shared := found.pop()):
            integer_types[feature] = shared
    times = {feature: kind for part in schemas for feature, kind in part.times.items()}
    return Schema(first.n_features, first.names, types, categories, integer_types, times)


def _first_difference(first: Schema, other: Schema) -> str:
    feature = next(f for f in range(first.n_features) if first.column(f) != other.column(f))
    return f"one has {first.column(feature)} where another has {other.column(feature)}"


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
    `first_row`. `by_name=False` ignores a frame's own names, as it must if `describe` was given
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
            has_arrays |= not is_frame(part["data"])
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
    shard = make_shard([{"data": table}], describe(table))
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
    else:
        matrix = as_matrix(data)
        match_columns(None, matrix.shape[1], schema)
        if not copy:
            return len(matrix), lambda: float32_batches(matrix, missing)
        batch = to_float32(matrix, missing, copy=True)
    streams.finish(values_of(batch))
    return len(batch), lambda: iter([batch])
