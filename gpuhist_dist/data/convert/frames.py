"""Frames of pandas, cuDF, Polars or Arrow: their schema, and their cells as a batch."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import narwhals as nw
import numpy as np

from gpuhist_dist.backend import Array, streams
from gpuhist_dist.backend.chunks import Chunk
from gpuhist_dist.backend.kernels.binning.convert_cpu import convert_chunks
from gpuhist_dist.data.column_batch import ColumnBatch
from gpuhist_dist.data.convert import categories, mismatches
from gpuhist_dist.data.convert.arrays import has_values, missing_value, to_float32
from gpuhist_dist.data.convert.columns import FrameColumn, read_cells, read_column
from gpuhist_dist.data.limits import (
    check_category_count,
    has_large_values,
    is_rounded,
    warn_of_dates_as_text,
    warn_of_numbers_as_text,
    warn_of_rounding,
)
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.threads import parallel_map

MAX_ROWS_READ_AT_ONCE = 1024  # beyond that, a second copy of the numbers costs more than it saves
MIN_THREADED_ROWS = 1 << 16  # in shorter columns, most of the time is Python's


class Frame:
    """Each column is read once, so pass the same Frame to `infer_schema` and `make_shard`."""

    def __init__(self, data: Any) -> None:
        self.native = data
        if type(data).__module__.startswith("pyarrow") and not hasattr(data, "to_batches"):
            import pyarrow as pa

            data = pa.table(data if hasattr(data, "schema") else {"0": data})
        try:
            frame = nw.from_native(data, allow_series=True)
        except nw.exceptions.DuplicateError as error:
            raise DataError(f"column names must be unique. {error}") from None
        if isinstance(frame, nw.Series):
            frame = frame.to_frame()
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if not isinstance(frame, nw.DataFrame):
            raise DataError(f"the data must be an array or a frame, not {type(data).__name__}")
        self._frame, self._keys = frame, frame.columns
        self.names = tuple(map(_name, self._keys))
        self.shape = (len(frame), len(self._keys))
        self.columns_read: dict[int, FrameColumn] = {}
        self._on_gpu = frame.implementation.is_cudf()

    def on_its_stream(self) -> AbstractContextManager[None]:
        """Read columns inside this, so that cuDF's are ordered with CuPy's work."""
        return streams.default_stream() if self._on_gpu else nullcontext()

    def column(self, index: int, what: str) -> FrameColumn:
        column = self.columns_read.get(index)
        if column is None:
            column = read_column(self._frame.get_column(self._keys[index]), what)
            if not self._on_gpu:  # there, memory is short and reading again is quick
                self.columns_read[index] = column
        return column

    def _each_feature(self, function: Callable[[int], Any], count: int) -> Iterable[Any]:
        """`function` must not warn, since the order of warnings would depend on the threads."""
        if self._on_gpu or self.shape[0] < MIN_THREADED_ROWS:
            return map(function, range(count))
        return parallel_map(function, range(count))

    def infer_schema(self, schema: Schema) -> Schema:
        """The schema with what each column holds: numbers, times, or which categories."""
        found, integer_types, times, whole = {}, {}, {}, {}
        inspected = self._each_feature(
            functools.partial(self._inspect_column, schema), self.shape[1]
        )
        for feature, (column, noteworthy) in enumerate(inspected):
            if column.whole_kind:
                whole[feature] = column.whole_kind
            if not noteworthy:
                continue
            what = schema.column(feature)
            if column.is_categorical:
                encoded = column.encoded()
                found[feature] = categories.sorted_union([encoded.names(encoded.used())], what)
                if not column.has_categorical_dtype:
                    warn_of_numbers_as_text(found[feature], what)
                    warn_of_dates_as_text(found[feature], what)
                if integer_type := encoded.integer_type():
                    integer_types[feature] = integer_type
            elif column.time:
                times[feature] = column.time
            else:
                warn_of_rounding(what)
        # Every numeric dtype is "float", so that how numbers were stored changes no model.
        types = tuple("c" if feature in found else "float" for feature in range(self.shape[1]))
        return Schema(schema.n_features, schema.names, types, found, integer_types, times, whole)

    def _inspect_column(self, schema: Schema, feature: int) -> tuple[FrameColumn, bool]:
        """The column, and whether it has any category, any time, or integers that are rounded."""
        column = self.column(feature, schema.column(feature))
        if column.chunks is None:
            count = len(column.encoded().used())
            check_category_count(count, schema.column(feature))
            return column, count > 0
        if column.time:
            return column, any(has_values(chunk.values) for chunk in column.chunks)
        large = self._on_gpu or any(has_large_values(chunk.values) for chunk in column.chunks)
        return column, large and is_rounded(column.numbers())

    def dtype_codes(self, schema: Schema) -> dict[int, tuple[int, ...]]:
        """The codes that categorical dtypes give to the names in this frame's own schema."""
        found = {}
        for feature, names in schema.categories.items():
            column = self.column(feature, schema.column(feature))
            if column.has_categorical_dtype:
                used = column.encoded().used()
                codes = dict(zip(map(str, column.encoded().names(used)), used, strict=True))
                found[feature] = tuple(codes.get(str(name), 0) for name in names)  # 0: in no row
        return found

    def batch(self, schema: Schema, sources: Sequence[int], missing: float | None) -> Array:
        """Column `sources[f]` becomes feature `f`, with the schema's codes for its categories."""
        if self.shape[0] <= MAX_ROWS_READ_AT_ONCE and self._frame.implementation.is_pandas():
            return self._small_matrix(schema, sources, missing)

        def read(feature: int) -> FrameColumn:
            column = self.column(sources[feature], schema.column(feature))
            if column.is_categorical:
                column.encoded().used()
            return column

        columns = (
            _chunks(column, schema, feature, missing)
            for feature, column in enumerate(self._each_feature(read, len(sources)))
        )
        if self._on_gpu:
            return _device_matrix(columns, (self.shape[0], len(sources)), missing)
        return ColumnBatch(list(columns), self.shape[0], missing_value(missing))

    def _small_matrix(self, schema: Schema, sources: Sequence[int], missing: float | None) -> Array:
        """pandas takes some 30 µs to hand out a column, so plain numbers are read in one call."""
        native = self._frame.to_native()
        numeric = [isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in native.dtypes]
        special = schema.categories.keys() | schema.times.keys()
        plain = {
            f: column for f, column in enumerate(sources) if numeric[column] and f not in special
        }
        if (columns := list(plain.values())) != list(range(self.shape[1])):
            native = native.take(columns, axis=1)
        matrix = np.empty((self.shape[0], len(sources)), np.float32, order="F")
        with np.errstate(over="ignore"):
            if plain:
                matrix[:, list(plain)] = to_float32(native.to_numpy(np.float32), missing)
        for feature, source in enumerate(sources):
            if feature not in plain:
                column = self.column(source, schema.column(feature))
                chunks = _chunks(column, schema, feature, missing)
                convert_chunks(chunks, missing_value(missing), matrix[:, feature])
        return matrix


def cells_as_feature(
    cells: list[Any], schema: Schema, feature: int, missing: float | None
) -> Array:
    """Python's objects, read as a frame's column of them would be."""
    chunks = _chunks(read_cells(cells, schema.column(feature)), schema, feature, missing)
    values = np.empty(len(cells), np.float32)
    convert_chunks(chunks, missing_value(missing), values)
    return values


def _chunks(
    column: FrameColumn, schema: Schema, feature: int, missing: float | None
) -> list[Chunk]:
    """The column as the schema's feature: numbers as they are, or indices with tables of codes."""
    if column.chunks is not None and feature not in schema.categories:
        other_kind = column.time != schema.times.get(feature)
        if other_kind and has_values(to_float32(column.numbers(), missing)):
            raise mismatches.other_time(schema, feature, column.time)
        return column.chunks
    encoded = column.encoded()
    codes = np.full(len(encoded.values) + 1, np.nan, np.float32)
    if not (used := encoded.used()):
        return encoded.recoded(codes)
    if feature in schema.categories:
        if not column.is_categorical and categories.numeric_names(schema, feature) is None:
            raise mismatches.numbers_for_text(schema, feature)
        codes[used] = categories.codes_in(schema, feature, encoded.names(used))
    elif schema.is_categorical(feature) and column.has_categorical_dtype:
        categories.warn_of_no_names(schema, feature)
        codes[used] = used  # a model without names takes the dtype's own codes, as in XGBoost
    else:
        raise mismatches.text_for_numbers(schema, feature, encoded.names(used[:1])[0])
    return encoded.recoded(codes)


def _device_matrix(
    columns: Iterable[list[Chunk]], shape: tuple[int, int], missing: float | None
) -> Array:
    import cupy

    matrix = cupy.empty(shape, np.float32, order="F")
    for feature, ((values, _, _, table),) in enumerate(columns):
        cells = to_float32(values, missing) if table is None else cupy.asarray(table)[values]
        matrix[:, feature] = cells
    return matrix


def _name(key: Any) -> str:
    return " ".join(map(str, key)) if isinstance(key, tuple) else str(key)
