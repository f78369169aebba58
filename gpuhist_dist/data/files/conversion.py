"""How a piece of a file, as it was read, becomes typed columns, and where its rows are from."""

import bisect
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhist_dist.data.convert.columns import time_kind
from gpuhist_dist.data.files.cells import MISSING, CellType, convert
from gpuhist_dist.data.files.column_types import ACCEPTED, NOUNS, NUMERIC_TYPES, ExpectedType
from gpuhist_dist.data.files.missing import without_marks
from gpuhist_dist.data.files.plan import ReadOptions
from gpuhist_dist.errors import DataError, GPUHistWarning
from gpuhist_dist.model.schema import Categories

FLOAT32_OVERFLOW = float(np.finfo(np.float32).max) * (1 + 2**-25)

PieceReader = Callable[[], pa.Table]


@dataclass(frozen=True)
class PieceOrigin:
    """Where a piece's rows come from."""

    path: str
    row_in_file: int
    row_in_all: int

    def describe_row(self, row: int) -> str:
        return f"{self.path}, row {self.row_in_file + row + 1:,}"

    def cell_error(self, raw: pa.Table, name: str, row: int, problem: str) -> DataError:
        cell = raw[name][row].as_py()
        shown = repr(cell[:80]) if isinstance(cell, str) else cell
        return DataError(f"{self.describe_row(row)}: column {name!r} has {shown}, {problem}")


@dataclass(frozen=True)
class ColumnConverter:
    options: Mapping[str, ReadOptions]  # by column
    expected_types: Mapping[str, ExpectedType]
    cell_types: Mapping[str, CellType]  # of the columns that were read as text

    def features(
        self,
        raw: pa.Table,
        names: Sequence[str],
        origin: PieceOrigin,
        categories: Mapping[int, Categories] | None = None,
    ) -> pa.Table:
        """`categories` are a model's, by feature. If it knows one such as NA, that is a name."""
        columns = {}
        for feature, name in enumerate(names):
            known = set(MISSING).intersection((categories or {}).get(feature, ()))
            columns[name] = self.column(raw, name, origin, known - {""})
            as_csv = name in self.cell_types and not self.options[name].verbatim
            if "" in known and as_csv and columns[name].null_count:
                warnings.warn(
                    f"the model has a category '' in column {name!r}, but an empty cell of a text "
                    "file counts as missing; use Parquet to tell them apart",
                    GPUHistWarning,
                    stacklevel=1,
                )
        return pa.table(columns)

    def column(
        self, raw: pa.Table, name: str, origin: PieceOrigin, keep: Collection[str] = ()
    ) -> pa.ChunkedArray:
        """`keep` lists spellings of missing that are ordinary words in this column."""
        cells, expected = raw[name], self.expected_types[name]
        if pa.types.is_nested(cells.type):
            raise DataError(
                f"{origin.path}: column {name!r} must hold numbers, times or text, "
                f"but has type {cells.type}; leave it out with --ignore"
            )
        text = None
        if name in self.cell_types:
            cells, text = self._converted(raw, name, origin, keep), cells
        cells = without_marks(cells, self.options[name], text)
        if expected is ExpectedType.CATEGORY or self.cell_types.get(name) is CellType.TEXT:
            return cells if pa.types.is_null(cells.type) else cells.dictionary_encode()
        suitable = stored_as(cells.type) in (expected, ExpectedType.CATEGORY)
        if expected in NUMERIC_TYPES.values() and not suitable:
            present = pc.invert(cells.is_null(nan_is_null=True))
            if (row := pc.index(present, True).as_py()) >= 0:
                problem = f"of type {cells.type}, where {NOUNS[ACCEPTED[expected][0]]} is needed"
                raise origin.cell_error(raw, name, row, problem)
        if pa.types.is_floating(cells.type):
            huge = pc.greater_equal(pc.abs(cells.cast(pa.float64())), FLOAT32_OVERFLOW)
            if (row := pc.index(huge, True).as_py()) >= 0:
                advice = "use --missing if it means missing"
                raise origin.cell_error(
                    raw, name, row, f"which is infinite or too large for float32; {advice}"
                )
        return cells

    def _converted(
        self, raw: pa.Table, name: str, origin: PieceOrigin, keep: Collection[str]
    ) -> pa.ChunkedArray:
        def up_to(end: int) -> pa.Array | None:
            try:
                return convert(raw[name][:end], self.cell_types[name], self.options[name], keep)
            except pa.ArrowInvalid:  # such as the 30th of February
                return None

        if (cells := up_to(len(raw))) is not None:
            return pa.chunked_array([cells])
        row = bisect.bisect(range(len(raw)), False, key=lambda row: up_to(row + 1) is None)
        raise origin.cell_error(
            raw, name, row, f"which is not {NOUNS[self.cell_types[name]]} that exists"
        )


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
