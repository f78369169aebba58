"""A table's schema, the names and types that a user gives it, and the merging of several."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from gpuhist_dist.data.convert.arrays import as_matrix
from gpuhist_dist.data.convert.categories import sorted_union, with_new_names
from gpuhist_dist.data.convert.sparse import is_sparse, sparse_shape
from gpuhist_dist.data.convert.tables import as_frame
from gpuhist_dist.data.limits import check_width, has_large_values, is_rounded, warn_of_rounding
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Categories, Schema

FEATURE_TYPES = ("float", "int", "i", "q", "c")


def infer_schema(
    data: Any,
    *,
    feature_names: Iterable[str] | None = None,
    feature_types: Iterable[str] | None = None,
    enable_categorical: bool = True,
) -> Schema:
    """The schema of one table. Only the categories that occur in it are listed.

    `feature_types` may be the result of `get_categories`, whose categories then keep their codes.
    """
    if isinstance(feature_types, Mapping):
        own = infer_schema(data, feature_names=feature_names, enable_categorical=enable_categorical)
        return _with_known_categories(own, feature_types)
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
        schema = frame.infer_schema(schema)
    if schema.categories and not enable_categorical:
        raise DataError(
            f"{schema.column(min(schema.categories))} holds text or categories, "
            "which needs enable_categorical=True"
        )
    return with_names_and_types(schema, None, feature_types)


def _with_known_categories(own: Schema, known: Mapping[str, Categories]) -> Schema:
    features = {str(name): f for f, name in enumerate(own.names or range(own.n_features))}
    schema = own
    for column, names in known.items():
        if isinstance(names, str):
            raise DataError("feature_types must be a list, or the result of get_categories")
        feature = features.get(column)
        if feature is None or own.types is None:
            raise DataError(
                f"feature_types has categories for {column!r}, so the data must be a frame with "
                "that column"
            )
        if feature in own.categories:
            with_known = schema.categories | {feature: cast(Categories, tuple(names))}
            schema = dataclasses.replace(schema, categories=with_known)
            schema = with_new_names(
                schema, feature, own.categories[feature], own.integer_types.get(feature)
            )
    return schema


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
        schema = dataclasses.replace(schema, types=types, whole_kinds={})
    return schema


def renamed(schema: Schema, names: Iterable[str] | None) -> Schema:
    """None takes the names away."""
    return with_names_and_types(dataclasses.replace(schema, names=None), names)


def retyped(schema: Schema, types: Iterable[str] | None) -> Schema:
    """None takes the types away."""
    if types is None and schema.categories:
        raise DataError("feature_types cannot be None while categories have names")
    return with_names_and_types(
        dataclasses.replace(schema, types=None, whole_kinds={}), None, types
    )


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
    whole = {
        feature: kind
        for feature, kind in first.whole_kinds.items()
        if all(part.whole_kinds.get(feature) == kind for part in schemas)
    }
    return Schema(first.n_features, first.names, types, categories, integer_types, times, whole)


def _first_difference(first: Schema, other: Schema) -> str:
    feature = next(f for f in range(first.n_features) if first.column(f) != other.column(f))
    return f"one has {first.column(feature)} where another has {other.column(feature)}"
