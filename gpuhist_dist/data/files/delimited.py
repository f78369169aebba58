"""CSV and TSV files. Cells are read as text, since no one batch can tell a column's type."""

import collections
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.dialect import Dialect, find_dialect
from gpuhist_dist.data.files.lines import (
    LARGE_READ_BYTES,
    TextBlock,
    TextPiece,
    matches,
    quote_not_closed,
    text_pieces,
)
from gpuhist_dist.data.files.plan import FilePlan, RawBatch, ReadOptions
from gpuhist_dist.data.files.totals import evidence_of_total
from gpuhist_dist.errors import DataError

CHARACTERS_SHOWN = 80


def plan_delimited(file: DataFile, lines: list[str], options: ReadOptions) -> FilePlan:
    dialect, start = find_dialect(lines, file.path, options)
    names = start.first_row if start.is_header else tuple(map(str, range(len(start.first_row))))
    columns = tuple(name for name in names if name)
    for name, count in collections.Counter(columns).most_common(1):
        if count > 1:
            raise DataError(f"{file.path} has {count} columns named {name!r}")
    notes = []
    if start.lines_guessed:
        notes.append(f"{file.path}: took the first {start.lines_guessed} lines for a title")
    notes += [
        f"{file.path}: left out a column that has no name, in cell {cell} of the header"
        for cell, name in enumerate(names, 1)
        if not name
    ]
    parse = functools.partial(_read, dialect, options, names)
    pieces = text_pieces(file, options, lines, parse, dialect.closed_quotes(), start.lines_above)
    blank = () if start.is_header else _blank_at_end(pieces[0], columns)
    return FilePlan("csv", columns, pieces, start.is_header, tuple(notes), blank=blank)


def _blank_at_end(first: TextPiece, columns: tuple[str, ...]) -> tuple[str, ...]:
    """The last columns, if they are empty in every row. Most files show that at once."""
    small = dataclasses.replace(first.options, piece_bytes=LARGE_READ_BYTES // 16)
    blank = list(columns)
    for decode in dataclasses.replace(first, options=small, end=None).batches(columns):
        table = decode().table
        filled = (name for name in reversed(blank) if _is_filled(table[name]).true_count)
        if name := next(filled, None):
            del blank[: blank.index(name) + 1]
        if not blank:
            break
    return tuple(blank)


def _read(
    dialect: Dialect,
    options: ReadOptions,
    names: Sequence[str],
    block: TextBlock,
    wanted: Sequence[str],
) -> RawBatch:
    table = _without_empty_rows(_parse(block, dialect, len(names)))
    total_row = evidence_of_total(table, options, block.whole)
    positions = {name: position for position, name in enumerate(names)}
    table = table.select([positions[name] for name in wanted]).rename_columns(list(wanted))
    return RawBatch(table, block.n_bytes, total_row)


def _parse(block: TextBlock, dialect: Dialect, width: int) -> pa.Table:
    if len(block.utf8) < 4 and not block.text().strip(" \t\r\n\ufeff"):  # which Arrow refuses
        return dialect.parse(b"\n", width, None)
    ragged_rows = []

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if not row.text.strip(dialect.delimiter + " \t\x1a"):
            return "skip"
        ragged_rows.append(row)
        return "error"

    try:
        table = dialect.parse(block.utf8, width, on_ragged_row)
    except pa.ArrowInvalid:
        if not ragged_rows:
            raise
        row, text = ragged_rows[0], block.text()
        start = max(0, f"\n{text}\n".replace("\r", "\n").find(f"\n{row.text}\n"))
        raise DataError(
            f"{block.file.path}, line {block.line_at(len(text[:start].encode())):,}: there are "
            f"{row.actual_columns} cells where the first row has {width}, separated by "
            f"{dialect.delimiter!r}: {row.text[:CHARACTERS_SHOWN]!r}"
        ) from None
    _check_no_rows_in_cells(table, block, dialect)
    return table


def _check_no_rows_in_cells(table: pa.Table, block: TextBlock, dialect: Dialect) -> None:
    """A quote that is left open would silently make one cell of the rows up to the next quote."""
    n_lines = 1 + np.count_nonzero(np.frombuffer(block.utf8, np.uint8)[:-1] == ord("\n"))
    if n_lines <= len(table) or matches(block.utf8, dialect.closed_quotes(strict=True)):
        return
    for column in table.columns:
        cells = column.filter(pc.match_substring(column, "\n"))
        as_wide = pc.greater_equal(pc.count_substring(cells, dialect.delimiter), table.shape[1] - 1)
        if len(cells := cells.filter(as_wide)):
            raise quote_not_closed(block.file, cells[0].as_py())


def _is_filled(cells: pa.ChunkedArray) -> pa.BooleanArray:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").combine_chunks()


def _without_empty_rows(table: pa.Table) -> pa.Table:
    filled = None
    for column in table.columns:
        filled = _is_filled(column) if filled is None else pc.or_(filled, _is_filled(column))
        if not filled.false_count:
            return table
    return table.filter(filled)
