"""One type for an id column that the files store in several, in which no id changes."""

import functools
from collections.abc import Sequence

import pyarrow as pa

from gpuhist_dist.data.files.conversion import ColumnTypes, TypedBatch, stored_as, value_type
from gpuhist_dist.data.files.pieces import SourcePiece
from gpuhist_dist.data.files.survey import Survey
from gpuhist_dist.errors import DataError
from gpuhist_dist.executor import TaskRunner
from gpuhist_dist.pipeline import Calls


def common_type(runner: TaskRunner, survey: Survey, column: str, name: str) -> pa.DataType:
    """The first of the files' types that holds every id, or else text.

    The ids are read again only if the types differ. `name` is the column's name in messages.
    """
    stored = list(survey.stored_types[column])
    if len(stored) == 1:
        return stored[0]
    # Floats come last: as one, the id 1000000000000000 would be written as 1e+15.
    candidates = sorted([*map(value_type, stored), pa.int64()], key=pa.types.is_floating)
    check = functools.partial(_types_that_hold, column, candidates, survey.types)
    holding = list(runner.stream(check, survey.pieces))
    for dtype in candidates:
        if all(dtype in types for types, _ in holding):
            return dtype
    for path in filter(None, (path for _, path in holding)):
        raise DataError(
            f"{path}: the id, column {name!r}, has a type that cannot be joined with "
            "that of the other files; store it alike in all"
        )
    return pa.large_string()


def as_type(ids: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
    if ids.type == dtype:
        return ids
    if ids.null_count == len(ids):
        return pa.chunked_array([pa.nulls(len(ids), dtype)])
    return plain_ids(ids).cast(dtype)


def plain_ids(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without a dictionary or an extension type, and with UUIDs in their usual text."""
    if getattr(ids.type, "extension_name", None) == "arrow.uuid":
        return pa.chunked_array([[one and str(one) for one in ids.to_pylist()]], pa.string())
    return ids.cast(getattr(ids.type, "storage_type", value_type(ids.type)))


def _types_that_hold(
    column: str, candidates: Sequence[pa.DataType], types: ColumnTypes, piece: SourcePiece
) -> Calls:
    def check(batch: TypedBatch) -> tuple[list[pa.DataType], str | None]:
        """Those that hold the batch's ids, and its file if they cannot be written as text."""
        ids = plain_ids(batch.table[column])
        holding = [dtype for dtype in candidates if _holds(dtype, ids)]
        try:
            as_type(ids, pa.large_string())
        except pa.ArrowException:
            return holding, batch.origin.path
        return holding, None

    return piece.calls(check, types)


def _holds(dtype: pa.DataType, ids: pa.ChunkedArray) -> bool:
    if ids.type == dtype or ids.null_count == len(ids):
        return True

    def family(one: pa.DataType) -> object:
        return stored_as(one), pa.types.is_boolean(one), getattr(one, "tz", None)

    # A float32's 0.1 survives the cast to float64, but is then written as 0.10000000149.
    inexact = pa.types.is_floating(dtype) and not pa.types.is_integer(ids.type)
    try:
        same = ids.cast(dtype).cast(ids.type).equals(ids)
    except pa.ArrowException:
        return False
    return same and not inexact and family(dtype) == family(ids.type)
