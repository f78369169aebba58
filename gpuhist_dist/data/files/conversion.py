"""How a batch of a file, as it was read, becomes typed columns, and where its rows are from."""

import bisect
import contextlib
import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhist_dist.data.convert.columns import time_kind
from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.advice import ReadError
from gpuhist_dist.data.files.cells import MISSING, CellType, PatternCounts, TextColumn
from gpuhist_dist.data.files.column_types import (
    ACCEPTED,
    NOUNS,
    NUMERIC_TYPES,
    ExpectedType,
    decide_type,
)
from gpuhist_dist.data.files.missing import without_marks
from gpuhist_dist.data.files.periods import ordinals, period_frequency, period_starts
from gpuhist_dist.data.files.plan import ENTRIES, RawBatch, ReadOptions
from gpuhist_dist.errors import DataError, GPUHistWarning
from gpuhist_dist.model.schema import Categories

FLOAT32_OVERFLOW = float(np.finfo(np.float32).max) * (1 + 2**-25)

CellTypes = Mapping[str, CellType]


@dataclass(frozen=True)
class BatchOrigin:
    """Where a batch's rows come from. The numbers of rows are known once files are surveyed."""

    path: str
    key: tuple[int, int]  # the number of its piece, and its own number within that
    row_in_file: int = 0
    row_in_all: int = 0
    n_rows: int = 0

    def describe_row(self, row: int) -> str:
        return f"{self.path}, row {self.row_in_file + row + 1:,}"


@dataclass(frozen=True)
class BatchSummary:
    origin: BatchOrigin
    n_rows: int
    n_bytes: int
    patterns: dict[str, PatternCounts]  # of the columns that were read as text
    types: dict[str, pa.DataType]
    all_missing: set[str]  # the columns whose type says nothing
    total_row: str | None
    width: int  # of LIBSVM rows
    guesses: CellTypes


@dataclass(frozen=True)
class ColumnTypes:
    """What is known of the columns. Until `cells` are decided, each batch goes by its own."""

    options: ReadOptions
    expected: Mapping[str, ExpectedType]
    cells: CellTypes | None = None

    def confirm(self, guesses: CellTypes) -> bool:
        return guesses.items() <= (self.cells or {}).items()


class TypedBatch:
    """A column's type depends on all its cells, but nearly every batch shows it. So a batch is
    converted when it is first read, and read again only if one of its `guesses` was wrong."""

    def __init__(self, raw: RawBatch, origin: BatchOrigin, types: ColumnTypes) -> None:
        self.table, self.origin, self._raw, self._types = raw.table, origin, raw, types
        self.guesses: dict[str, CellType] = {}
        self._text: dict[str, TextColumn] = {}
        self._patterns: dict[str, PatternCounts] = {}

    def summary(self) -> BatchSummary:
        raw, table = self._raw, self.table
        fields = list(zip(table.schema, table.columns, strict=True))
        return BatchSummary(
            self.origin,
            len(table),
            raw.n_bytes,
            {name: self._count_patterns(name) for name in raw.text},
            {field.name: self._type_of(field) for field, _ in fields},
            {field.name for field, cells in fields if _all_missing(cells)},
            raw.total_row,
            libsvm.width(table) if raw.sparse else 0,
            self.guesses,
        )

    def _type_of(self, field: pa.Field) -> pa.DataType:
        is_date = period_frequency(field) and self._types.expected[field.name] is ExpectedType.NONE
        return pa.timestamp("ns") if is_date else field.type

    def features(
        self, names: Sequence[str], categories: Mapping[int, Categories] | None = None
    ) -> pa.Table:
        """`categories` are a model's, by feature. If it knows one such as NA, that is a name."""
        if self._raw.sparse:
            return self.table.select([ENTRIES])
        columns = {}
        for feature, name in enumerate(names):
            known = set(MISSING).intersection((categories or {}).get(feature, ()))
            columns[name] = self.column(name, known - {""})
            as_csv = name in self._raw.text and not self._raw.text[name].verbatim
            if "" in known and as_csv and columns[name].null_count:
                warnings.warn(
                    f"the model has a category '' in column {name!r}, but an empty cell of a text "
                    "file counts as missing; use Parquet to tell them apart",
                    GPUHistWarning,
                    stacklevel=1,
                )
        return pa.table(columns)

    def column(self, name: str, keep: Collection[str] = ()) -> pa.ChunkedArray:
        """`keep` lists spellings of missing that are ordinary words in this column."""
        expected, options = self._types.expected[name], self._raw.text.get(name)
        if options:
            cells = without_marks(self._converted(name, keep), options, self.table[name])
        else:
            cells = without_marks(self._stored(name), self._types.options)
        if expected is ExpectedType.CATEGORY:
            return cells if pa.types.is_null(cells.type) else cells.dictionary_encode()
        suitable = stored_as(cells.type) in (expected, ExpectedType.CATEGORY)
        if expected in NUMERIC_TYPES.values() and not suitable and not _all_missing(cells):
            row = pc.index(cells.is_null(nan_is_null=True), False).as_py()
            noun = NOUNS[ACCEPTED[expected][0]]
            raise DataError(
                self.describe(name, row, f"of type {cells.type}, where {noun} is needed")
            )
        if (row := _first_too_large(cells)) is not None:
            raise ReadError(
                self.describe(name, row, "which is infinite or too large for float32"),
                "use {missing} if it means missing",
            )
        return cells

    def describe(self, name: str, row: int, problem: str) -> str:
        cell = self.table[name][row].as_py()
        shown = repr(cell[:80]) if isinstance(cell, str) else cell
        return f"{self.origin.describe_row(row)}: column {name!r} has {shown}, {problem}"

    def _stored(self, name: str) -> pa.ChunkedArray:
        cells, field = self.table[name], self.table.field(name)
        if frequency := period_frequency(field):
            as_numbers = self._types.expected[name] is ExpectedType.NUMBER
            return ordinals(cells) if as_numbers else period_starts(cells, frequency)
        kind = cells.type
        opaque = isinstance(kind, pa.BaseExtensionType) or pa.types.is_fixed_size_binary(kind)
        if pa.types.is_nested(kind) or opaque:
            raise ReadError(
                f"{self.origin.path}: column {name!r} must hold numbers, times or text, "
                f"but has type {kind}",
                "leave it out with {ignore}",
            )
        return cells

    def _text_column(self, name: str) -> TextColumn:
        return self._text.pop(name, None) or TextColumn(self.table[name], self._raw.text[name])

    def _count_patterns(self, name: str) -> PatternCounts:
        if name not in self._patterns:
            expected, found = self._types.expected[name], PatternCounts()
            if expected is not ExpectedType.TEXT:
                cells = self._text_column(name)
                found = cells.count_patterns(names=expected is ExpectedType.CATEGORY)
                self._text = {name: cells}  # for its conversion, which may be next
            self._patterns[name] = found
        return self._patterns[name]

    def _converted(self, name: str, keep: Collection[str]) -> pa.ChunkedArray:
        if self._types.cells is not None:
            cell_type = self._types.cells[name]
        else:
            found, expected = self._count_patterns(name), self._types.expected[name]
            cell_type = decide_type(name, found, expected, self.origin.describe_row)
            if found.counts or keep:  # missing cells are the same in any type
                self.guesses[name] = cell_type
        with contextlib.suppress(pa.ArrowInvalid):  # such as the 30th of February
            return pa.chunked_array([self._text_column(name).convert(cell_type, keep)])

        def fails_by(row: int) -> bool:
            try:
                TextColumn(self.table[name][: row + 1], self._raw.text[name]).convert(cell_type)
            except pa.ArrowInvalid:
                return True
            return False

        row = bisect.bisect(range(len(self.table)), False, key=fails_by)
        raise DataError(self.describe(name, row, f"which is not {NOUNS[cell_type]} that exists"))


def _all_missing(cells: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(cells.type) or cells.null_count == len(cells):
        return cells.null_count == len(cells)
    if (first := cells[0].as_py()) is not None and not math.isnan(first):
        return False
    return pc.all(cells.is_null(nan_is_null=True)).as_py()


def _first_too_large(cells: pa.ChunkedArray) -> int | None:
    if not pa.types.is_floating(cells.type):
        return None
    first_row = 0
    for chunk in cells.chunks:
        values = chunk.to_numpy(zero_copy_only=False)
        ends = np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)
        if max(-float(ends[0]), float(ends[1])) >= FLOAT32_OVERFLOW:
            return first_row + int((abs(values.astype(np.float64)) >= FLOAT32_OVERFLOW).argmax())
        first_row += len(chunk)
    return None


def value_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def stored_as(dtype: pa.DataType) -> ExpectedType:
    """What a column of this type holds."""
    if pa.types.is_dictionary(dtype):
        return ExpectedType.CATEGORY
    return (
        ExpectedType.TEXT
        if re.search("string|^(large_)?binary", str(dtype))
        else NUMERIC_TYPES[time_kind(dtype)]
    )
