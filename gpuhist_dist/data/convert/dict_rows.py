"""Rows as a server receives them: a dict of each column's cell, or a list of such dicts."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.data.convert.arrays import to_float32
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema

PLAIN_NUMBERS = {int, float, bool, type(None), np.float32, np.float64, np.int32, np.int64}


def are_dict_rows(data: Any, schema: Schema) -> bool:
    if isinstance(data, list | tuple):
        return isinstance(data[0], Mapping) if data else schema.names is not None
    return isinstance(data, Mapping)


def dict_rows_matrix(data: Any, schema: Schema, missing: float | None) -> NDArray[np.float32]:
    """The cells of a frame of these rows, but dates may be text. Other keys are ignored."""
    rows = [data] if isinstance(data, Mapping) else data
    if schema.names is None:
        raise DataError(
            "rows can be dicts only for a model that has column names; pass an array, or set "
            "feature_names"
        )
    try:
        columns = [[row[name] for row in rows] for name in schema.names]
    except (KeyError, TypeError, IndexError):
        columns = _checked_columns(rows, schema.names)
    # A frame takes longer to build than a row to score, so it gets only what is not plain.
    converted: dict[int, Any] = {}
    for feature, cells in enumerate(columns):
        if feature in schema.categories:
            converted[feature] = _known_codes(cells, schema.codes[feature])
        elif feature in schema.times or not PLAIN_NUMBERS.issuperset(map(type, cells)):
            converted[feature] = None
    for feature, found in converted.items():
        if found is None:
            converted[feature] = _through_a_frame(columns[feature], schema, feature, missing)
        columns[feature] = [None] * len(rows)
    try:
        matrix = to_float32(np.array(columns, np.float64), missing)
    except OverflowError:
        raise DataError("a row holds a whole number that is too large for a float") from None
    for feature, found in converted.items():
        matrix[feature] = found
    return matrix.T


def _checked_columns(rows: Sequence[Any], names: Sequence[str]) -> list[list[Any]]:
    """As for a frame, the key 7 stands for the column "7"."""
    by_name = []
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise DataError(f"row {number} is a {type(row).__name__}, but row 0 is a dict")
        by_name.append(cells := {str(key): cell for key, cell in row.items()})
        if absent := [name for name in names if name not in cells]:
            more = f" and {len(absent) - 1} more" * (len(absent) > 1)
            raise DataError(
                f"{f'row {number}' if len(rows) > 1 else 'the row'} lacks the key {absent[0]!r}"
                f"{more} of the model's columns; for a missing value, pass None"
            )
    return [[row[name] for row in by_name] for name in names]


def _known_codes(cells: list[Any], codes: dict[str, int]) -> list[float] | None:
    try:
        return [
            np.nan if cell is None else codes[str(cell) if type(cell) is int else cell]
            for cell in cells
        ]
    except (KeyError, TypeError):
        return None


def _through_a_frame(cells: list[Any], schema: Schema, feature: int, missing: float | None) -> Any:
    from gpuhist_dist.data.convert.frames import cells_as_feature

    for cell in cells:
        if isinstance(cell, Mapping | list | tuple) or np.ndim(cell):
            raise DataError(
                f"{schema.column(feature)} holds a {type(cell).__name__}, but a dict is one row; "
                "pass several rows as a list of dicts, or as a frame"
            )
    cells = list(map(_as_python_time, cells))
    if schema.times.get(feature) == "date":
        cells = [_as_datetime(cell, schema.column(feature)) for cell in cells]
    return cells_as_feature(cells, schema, feature, missing)


def _as_python_time(cell: Any) -> Any:
    """Arrow lacks most of NumPy's units."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell.astype(f"{cell.dtype.kind}8[us]").item()
    return cell


def _as_datetime(cell: Any, column: str) -> Any:
    """JSON holds a date as text. And below a plain date, Arrow would drop the time of day."""
    if not (isinstance(cell, str) or type(cell) is date):
        return cell
    try:
        return datetime.fromisoformat(str(cell))
    except ValueError:
        raise DataError(
            f"{column} holds {cell!r:.40}, which is no date in ISO 8601, such as 2024-05-31 or "
            "2024-05-31T10:00:00+02:00"
        ) from None
