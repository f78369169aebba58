"""Frames of pandas, cuDF, Polars or Arrow: their schema, and their cells as a float32 matrix."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import narwhals as nw
import numpy as np

from gpuhist_dist.backend import Array, streams
from gpuhist_dist.data.convert import categories, mismatches
from gpuhist_dist.data.convert.arrays import array_module, has_values, to_float32
from gpuhist_dist.data.convert.columns import Column, DictionaryEncoded, read_column
from gpuhist_dist.data.limits import (
    check_category_count,
    warn_of_dates_as_text,
    warn_of_numbers_as_text,
    warn_of_rounding,
)
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema

MAX_ROWS_READ_AT_ONCE = 1024  # beyond that, a second copy of the numbers costs more than it saves


class Frame:
    def __init__(self, data: Any) -> None:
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

    def on_its_stream(self) -> AbstractContextManager[None]:
        """Read columns inside this, so that cuDF's are ordered with CuPy's work."""
        return streams.default_stream() if self._frame.implementation.is_cudf() else nullcontext()

    def column(self, index: int, what: str) -> Column:
        return read_column(self._frame.get_column(self._keys[index]), what)

    def describe(self, schema: Schema) -> Schema:
        """The schema with what each column holds: numbers, times, or which categories."""
        found, integer_types, times = {}, {}, {}
        for feature in range(self.shape[1]):
            what = schema.column(feature)
            column = self.column(feature, what)
            if column.is_categorical:
                encoded = column.encoded()
                used = encoded.used()
                check_category_count(len(used), what)
                if used:
                    found[feature] = categories.sorted_union([encoded.names(used)], what)
                    if not self._has_categorical_dtype(feature):
                        warn_of_numbers_as_text(found[feature], what)
                        warn_of_dates_as_text(found[feature], what)
                    if integer_type := encoded.integer_type():
                        integer_types[feature] = integer_type
            elif not column.time:
                warn_of_rounding(column.numbers(), what)
            elif has_values(column.numbers()):
                times[feature] = column.time
        # Every numeric dtype is "float", so that how numbers were stored changes no model.
        types = tuple("c" if feature in found else "float" for feature in range(self.shape[1]))
        return Schema(schema.n_features, schema.names, types, found, integer_types, times)

    def dtype_codes(self, schema: Schema) -> dict[int, tuple[int, ...]]:
        """The codes that categorical dtypes give to the names in this frame's own schema."""
        found = {}
        for feature, names in schema.categories.items():
            if self._has_categorical_dtype(feature):
                encoded = self.column(feature, schema.column(feature)).encoded()
                used = encoded.used()
                codes = dict(zip(encoded.names(used), used, strict=True))
                found[feature] = tuple(codes[name] for name in names)
        return found

    def matrix(self, schema: Schema, sources: Sequence[int], missing: float | None) -> Array:
        """Column `sources[f]` becomes feature `f`, with the schema's codes for its categories."""
        if self.shape[0] <= MAX_ROWS_READ_AT_ONCE and self._frame.implementation.is_pandas():
            return self._small_matrix(schema, sources, missing)
        cells = self._cells(schema, 0, sources[0], missing)
        matrix = array_module(cells).empty((self.shape[0], len(sources)), np.float32, order="F")
        for feature, source in enumerate(sources):
            matrix[:, feature] = self._cells(schema, feature, source, missing) if feature else cells
        return matrix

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
                matrix[:, feature] = self._cells(schema, feature, source, missing)
        return matrix

    def _cells(self, schema: Schema, feature: int, source: int, missing: float | None) -> Array:
        column = self.column(source, schema.column(feature))
        if not column.is_categorical and feature not in schema.categories:
            numbers = to_float32(column.numbers(), missing)
            if column.time != schema.times.get(feature) and has_values(numbers):
                raise mismatches.other_time(schema, feature, column.time)
            return numbers
        encoded = column.encoded()
        used = encoded.used()
        codes = np.full(len(encoded.values) + 1, np.nan, np.float32)
        if used:
            codes[used] = self._codes(schema, feature, source, column, encoded, used)
        return array_module(encoded.indices).asarray(codes)[encoded.indices]

    def _codes(
        self,
        schema: Schema,
        feature: int,
        source: int,
        column: Column,
        encoded: DictionaryEncoded,
        used: list[int],
    ) -> Any:
        if feature in schema.categories:
            if not column.is_categorical and categories.numeric_names(schema, feature) is None:
                raise mismatches.numbers_for_text(schema, feature)
            return categories.codes_in(schema, feature, encoded.names(used))
        if schema.is_categorical(feature) and self._has_categorical_dtype(source):
            categories.warn_of_no_names(schema, feature)
            return used  # a model without names takes the dtype's own codes, as in XGBoost
        raise mismatches.text_for_numbers(schema, feature, encoded.names(used[:1])[0])

    def _has_categorical_dtype(self, index: int) -> bool:
        return self._frame.get_column(self._keys[index]).dtype in (nw.Categorical, nw.Enum)


def _name(key: Any) -> str:
    return " ".join(map(str, key)) if isinstance(key, tuple) else str(key)
