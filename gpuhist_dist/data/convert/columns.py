"""One column of a frame, as numbers or as categories.

Narwhals hides which library a frame is from. Host columns are then read through Arrow, and
cuDF's stay on the device.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhist_dist.backend import Array, to_host
from gpuhist_dist.data.convert.arrays import array_module, seconds
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Categories, TimeKind


@dataclass(frozen=True)
class DictionaryEncoded:
    """A column as indices into a list of values, with -1 for missing."""

    values: Sequence[Any]
    indices: Array
    value_type: object = None  # as pandas or Arrow gives it

    def integer_type(self) -> str | None:
        """NumPy's name for the type of the values, if they are integers."""
        found = re.match(r"u?int\d+", str(self.value_type).lower())
        return found[0] if found else None

    def used(self) -> list[int]:
        """The indices that occur. A dtype may list more, which must not change a model."""
        xp = array_module(self.indices)
        seen = xp.zeros(len(self.values) + 1, np.bool_)
        seen[self.indices] = True
        return np.flatnonzero(to_host(seen)[:-1]).tolist()

    def names(self, used: list[int]) -> Categories:
        return category_names([self.values[position] for position in used])


def category_names(values: list[Any]) -> Categories:
    """Integers if all are whole numbers, and otherwise text: what a model file can hold."""
    names = [_category_name(value) for value in values]
    if all(isinstance(name, int) for name in names):
        return tuple(names)
    return tuple(map(str, names))


def _category_name(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return int(value) if whole and -(2**63) <= value < 2**63 else str(value)


class Column(ABC):
    is_categorical: bool  # whether it holds text or categories, rather than numbers or times
    time: TimeKind | None = None

    @abstractmethod
    def numbers(self) -> Array:
        """The values of a column that is not categorical, with NaN for missing."""

    @abstractmethod
    def encoded(self) -> DictionaryEncoded: ...


def read_column(series: nw.Series[Any], what: str) -> Column:
    if series.implementation.is_cudf():
        return _CudfColumn(series, what)
    if not series.implementation.is_pandas_like():
        if series.dtype in (nw.Int128, nw.UInt128):  # which Arrow lacks
            series = series.cast(nw.Float64)
        if series.dtype == nw.Object:
            return _ArrowColumn(_arrow_array(series.to_list(), what), what)
        if series.implementation.is_pyarrow() and not series.to_native().num_chunks:
            # Arrow 22 and earlier cannot join no chunks of a dictionary.
            return _ArrowColumn(pa.nulls(0, series.to_native().type), what)
        return _ArrowColumn(series.to_arrow(), what)
    native = series.to_native()
    if hasattr(native.dtype, "fill_value"):
        native = native.sparse.to_dense()
    if hasattr(native.dtype, "categories"):
        listed = native.dtype.categories
        return _CategoricalColumn(
            DictionaryEncoded(listed.tolist(), native.array.codes, listed.dtype)
        )
    if isinstance(native.dtype, np.dtype) and native.dtype.kind in "biuf":
        return _NumPyColumn(native.to_numpy(), what)
    if hasattr(native.dtype, "freq") and hasattr(native.array, "to_timestamp"):
        native = native.dt.to_timestamp()
    return _ArrowColumn(_arrow_array(native, what), what)


def _arrow_array(cells: Any, what: str) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        examples = {type(cell): cell for cell in reversed(list(cells)) if cell is not None}
        kinds = " and ".join(f"{kind.__name__} {cell!r}" for kind, cell in examples.items())
        raise DataError(
            f"{what} must hold numbers, times or text, and only one of them, but has {kinds}"
        ) from error


def time_kind(kind: pa.DataType) -> TimeKind | None:
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    return "duration" if pa.types.is_duration(kind) or pa.types.is_time(kind) else None


class _CategoricalColumn(Column):
    is_categorical = True

    def __init__(self, encoded: DictionaryEncoded) -> None:
        self._factors = encoded

    def numbers(self) -> Array:
        raise TypeError("a column of categories has no numbers")

    def encoded(self) -> DictionaryEncoded:
        return self._factors


class _NumPyColumn(Column):
    is_categorical = False

    def __init__(self, values: Array, what: str) -> None:
        self._values, self._what = values, what

    def numbers(self) -> Array:
        return self._values

    def encoded(self) -> DictionaryEncoded:
        return _ArrowColumn(pa.array(self._values, from_pandas=True), self._what).encoded()


class _ArrowColumn(Column):
    def __init__(self, cells: Any, what: str) -> None:
        self._cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        kind, types = cells.type, pa.types
        text = (types.is_string, types.is_large_string, types.is_string_view, types.is_binary)
        numbers = (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
        self.is_categorical = any(
            test(kind) for test in (*text, types.is_large_binary, types.is_dictionary)
        )
        self.time = time_kind(kind)
        if not (
            self.is_categorical or self.time or any(t(kind) for t in (*numbers, types.is_null))
        ):
            raise DataError(f"{what} must hold numbers, times or text, but has type {kind}")

    def numbers(self) -> Array:
        cells, kind = self._cells, self._cells.type
        if pa.types.is_time(kind):
            cells = cells.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        if self.time:
            return seconds(cells.to_numpy(zero_copy_only=False))
        if pa.types.is_decimal(kind):
            cells = cells.cast(pa.string())  # the direct cast does not round to the nearest
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            cells = cells.cast(pa.float64())
        return cells.to_numpy(zero_copy_only=False)

    def encoded(self) -> DictionaryEncoded:
        cells = self._cells
        if pa.types.is_string_view(cells.type):
            cells = cells.cast(pa.large_string())
        if pa.types.is_null(cells.type):
            return DictionaryEncoded([], np.full(len(cells), -1))
        coded = cells.dictionary_encode()
        indices = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        blank = pc.is_null(coded.dictionary, nan_is_null=True).to_numpy(zero_copy_only=False)
        if blank.any():
            indices = np.where(blank[indices], -1, indices)
        return DictionaryEncoded(_ArrowValues(coded.dictionary), indices, coded.dictionary.type)


class _ArrowValues(Sequence[Any]):
    """Python objects on demand, so that a column of millions of ids is refused quickly."""

    def __init__(self, values: pa.Array) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: Any) -> Any:
        return self._values[position].as_py()


class _CudfColumn(Column):
    """Only the names of a cuDF column's categories come to the host."""

    def __init__(self, series: nw.Series[Any], what: str) -> None:
        self._series, kind = series, series.dtype
        self.is_categorical = kind in (nw.String, nw.Categorical, nw.Enum)
        if kind.is_temporal():
            self.time = "duration" if kind == nw.Duration else "date"
        if not (self.is_categorical or self.time or kind.is_numeric() or kind == nw.Boolean):
            raise DataError(f"{what} must hold numbers, times or text, but has type {kind}")

    def numbers(self) -> Array:
        native = self._series.to_native()
        if self.time:
            unit = "timedelta64[us]" if self.time == "duration" else "datetime64[us]"
            if getattr(self._series.dtype, "time_zone", None):
                native = native.dt.tz_convert(None)
            return (
                native.astype(unit).astype("int64").astype("float64").to_cupy(na_value=np.nan) / 1e6
            )
        if native.null_count or self._series.dtype == nw.Decimal:
            return native.astype("float64").to_cupy(na_value=np.nan)
        return native.to_cupy()

    def encoded(self) -> DictionaryEncoded:
        coded = self._series.to_native().astype("category").cat
        indices = coded.codes.astype("int32").fillna(-1).to_cupy()
        listed = coded.categories.to_arrow()
        return DictionaryEncoded(_ArrowValues(listed), indices, listed.type)
