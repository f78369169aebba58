"""One column of a frame, as chunks of numbers or of dictionary indices.

Narwhals hides which library a frame is from. A host column keeps its buffers where a kernel can
read them, and is otherwise converted through Arrow. cuDF's stay on the device.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.chunks import Chunk
from gpuhist_dist.data.convert.arrays import concatenate, seconds
from gpuhist_dist.data.convert.arrow import ROWS_PER_TASK, arrow_chunks
from gpuhist_dist.data.convert.dictionaries import DictionaryEncoded, encode
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import TimeKind, WholeKind
from gpuhist_dist.threads import parallel_map

TEXT = {pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()}
WHOLE_KINDS: dict[str, WholeKind] = {"b": "i", "i": "int", "u": "int"}  # by NumPy's letter
NOT_A_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class FrameColumn:
    encoded: Callable[[], DictionaryEncoded]  # for numbers too, which may name categories
    chunks: list[Chunk] | None = None  # of numbers or seconds; None for text and categories
    time: TimeKind | None = None
    has_categorical_dtype: bool = False
    whole_kind: WholeKind | None = None

    @property
    def is_categorical(self) -> bool:
        return self.chunks is None

    def numbers(self) -> Array:
        """The values of a column that is not categorical in one array, with NaN for missing."""
        assert self.chunks is not None
        parts = [
            chunk.filled(np.nan, chunk.values.dtype if chunk.values.dtype.kind == "f" else float)
            for chunk in self.chunks
        ]
        return concatenate(parts or [np.empty(0)])


def read_column(series: nw.Series[Any], what: str) -> FrameColumn:
    if series.implementation.is_cudf():
        return _cudf_column(series, what)
    native = series.to_native()
    if series.implementation.is_pandas_like():
        return _pandas_column(native, what)
    if series.implementation.is_pyarrow():
        return _arrow_column(native, what)
    if series.dtype in (nw.Int128, nw.UInt128):  # which Arrow lacks
        native = series.cast(nw.Float64).to_native()
    if series.dtype == nw.Object:
        return read_cells(series.to_list(), what)
    # Polars copies a series of several chunks to export it, which only categories need.
    whole = series.dtype in (nw.Categorical, nw.Enum) or native.n_chunks() < 2
    parts = [native] if whole else native.get_chunks()
    return _arrow_column(pa.chunked_array([part.to_arrow() for part in parts]), what)


def read_cells(cells: list[Any], what: str) -> FrameColumn:
    return _arrow_column(_arrow_array(cells, what), what)


def time_kind(kind: pa.DataType) -> TimeKind | None:
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    return "duration" if pa.types.is_duration(kind) or pa.types.is_time(kind) else None


def _categorical(encoded: DictionaryEncoded, has_categorical_dtype: bool) -> FrameColumn:
    return FrameColumn(lambda: encoded, has_categorical_dtype=has_categorical_dtype)


def _wrong_type(kind: object, what: str) -> DataError:
    return DataError(f"{what} must hold numbers, times or text, but has type {kind}")


def _pandas_column(series: Any, what: str) -> FrameColumn:
    if hasattr(series.dtype, "fill_value"):
        series = series.sparse.to_dense()
    dtype = series.dtype
    if hasattr(dtype, "categories"):
        return _categorical(
            DictionaryEncoded.of_indices(dtype.categories, series.array.codes), True
        )
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        values = series.to_numpy()
        return FrameColumn(
            lambda: encode(_arrow_array(values, what)),
            [Chunk(values)],
            whole_kind=WHOLE_KINDS.get(dtype.kind),
        )
    if hasattr(dtype, "freq") and hasattr(series.array, "to_timestamp"):
        series = series.dt.to_timestamp()
    return _arrow_column(_arrow_array(series, what), what)


def _arrow_array(cells: Any, what: str) -> pa.ChunkedArray:
    try:
        array = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        examples = {type(cell): cell for cell in reversed(list(cells)) if cell is not None}
        kinds = " and ".join(f"{kind.__name__} {cell!r}" for kind, cell in examples.items())
        raise DataError(
            f"{what} must hold numbers, times or text, and only one of them, but has {kinds}"
        ) from error
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _arrow_column(cells: pa.ChunkedArray, what: str) -> FrameColumn:
    kind, types = cells.type, pa.types
    if types.is_integer(kind) or types.is_floating(kind):
        chunks = arrow_chunks(cells)
    elif types.is_dictionary(kind) or kind in TEXT:
        return _categorical(encode(cells), types.is_dictionary(kind))
    elif time_kind(kind):
        parts = [part for chunk in arrow_chunks(cells) for part in chunk.split(ROWS_PER_TASK)]
        chunks = parallel_map(lambda part: _in_seconds(part, kind), parts)
    elif types.is_decimal(kind):  # the direct cast does not round to the nearest
        chunks = arrow_chunks(cells.cast(pa.string()).cast(pa.float64()))
    elif types.is_boolean(kind) or types.is_null(kind):
        chunks = arrow_chunks(cells.cast(pa.float32()))
    else:
        raise _wrong_type(kind, what)
    whole = _whole_kind(types.is_integer(kind), types.is_boolean(kind))
    return FrameColumn(lambda: encode(cells), chunks, time_kind(kind), whole_kind=whole)


def _whole_kind(integer: bool, boolean: bool) -> WholeKind | None:
    return "int" if integer else "i" if boolean else None


def _in_seconds(chunk: Chunk, kind: pa.DataType) -> Chunk:
    unit = getattr(kind, "unit", "D" if pa.types.is_date32(kind) else "ms")
    ticks = chunk.filled(NOT_A_TIME, np.int64).astype(np.int64, copy=False)
    return Chunk(seconds(ticks.view(f"{'M' if time_kind(kind) == 'date' else 'm'}8[{unit}]")))


def _cudf_column(series: nw.Series[Any], what: str) -> FrameColumn:
    """Only the names of a column's categories come to the host."""
    native, kind = series.to_native(), series.dtype

    def encoded() -> DictionaryEncoded:
        coded = (native.nans_to_nulls() if kind.is_float() else native).astype("category").cat
        indices = coded.codes.astype("int32").fillna(-1).to_cupy()
        return DictionaryEncoded.of_indices(coded.categories.to_arrow(), indices)

    if kind in (nw.String, nw.Categorical, nw.Enum):
        return FrameColumn(functools.cache(encoded), has_categorical_dtype=kind != nw.String)
    if kind.is_temporal():
        time: TimeKind = "duration" if kind == nw.Duration else "date"
        plain = native.dt.tz_convert(None) if getattr(kind, "time_zone", None) else native
        ticks = plain.astype("timedelta64[us]" if time == "duration" else "datetime64[us]")
        microseconds = ticks.astype("int64").astype("float64").to_cupy(na_value=np.nan)
        return FrameColumn(encoded, [Chunk(microseconds / 1e6)], time)
    if not (kind.is_numeric() or kind == nw.Boolean):
        raise _wrong_type(kind, what)
    if native.null_count or kind == nw.Decimal:
        values = native.astype("float64").to_cupy(na_value=np.nan)
    else:  # `to_cupy` refuses nullable and Arrow types; this goes through the CUDA array interface
        values = native.values
    whole = _whole_kind(kind.is_integer(), kind == nw.Boolean)
    return FrameColumn(encoded, [Chunk(values)], whole_kind=whole)
