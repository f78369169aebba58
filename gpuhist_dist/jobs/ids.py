"""One type for an id column that the files store in several, in which no id changes."""

import functools
from collections.abc import Sequence

import pyarrow as pa

from gpuhist_dist.data.files.conversion import PieceReader, stored_as, value_type
from gpuhist_dist.data.files.source import LoadedData
from gpuhist_dist.errors import DataError
from gpuhist_dist.executor import TaskRunner


def common_type(runner: TaskRunner, data: LoadedData, column: str, name: str) -> pa.DataType:
    """The first of the files' types that holds every id, or else text.

    The ids are read again only if the types differ. `name` is the column's name in messages.
    """
    stored = data.stored_types[column]
    if len(stored) == 1:
        return stored[0]
    # Floats come last: as one, the id 1000000000000000 would be written as 1e+15.
    candidates = sorted([*map(value_type, stored), pa.int64()], key=pa.types.is_floating)
    check = functools.partial(_types_that_hold, column, candidates)
    holding = runner.run(check, data.reads)
    for dtype in candidates:
        if all(dtype in types for types, _ in holding):
            return dtype
    for origin, (_, printable) in zip(data.origins, holding, strict=True):
        if not printable:
            raise DataError(
                f"{origin.path}: the id, column {name!r}, has a type that cannot be joined with "
                "that of the other files; store it alike in all"
            )
    return pa.large_string()


def as_type(ids: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
    if ids.type == dtype:
        return ids
    if ids.null_count == len(ids):
        return pa.chunked_array([pa.nulls(len(ids), dtype)])
    return ids.cast(value_type(ids.type)).cast(dtype)


def _types_that_hold(
    column: str, candidates: Sequence[pa.DataType], read: PieceReader
) -> tuple[list[pa.DataType], bool]:
    """Those that hold one piece's ids, and whether the ids can be written as text."""
    ids = read()[column]
    ids = ids.cast(value_type(ids.type))
    holding = [dtype for dtype in candidates if _holds(dtype, ids)]
    try:
        as_type(ids, pa.large_string())
    except pa.ArrowException:
        return holding, False
    return holding, True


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
