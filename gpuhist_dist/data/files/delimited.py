"""CSV and TSV files. Cells are read as text, since no one piece can tell a column's type."""

import collections
import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.dialect import Dialect, filled_width, find_dialect
from gpuhist_dist.data.files.lines import BYTE_ORDER_MARK, LineRange, line_ranges
from gpuhist_dist.data.files.plan import TOTAL_ROW, FilePlan, ReadOptions
from gpuhist_dist.data.files.totals import evidence_of_total
from gpuhist_dist.errors import DataError

BLOCK_BYTES = 2**26  # a row cannot be longer
CHARACTERS_SHOWN = 80


class PieceParseError(DataError):
    """A piece did not parse, perhaps only because it begins or ends within a quoted cell."""


def plan_delimited(file: DataFile, lines: list[str], options: ReadOptions) -> FilePlan:
    dialect = find_dialect(lines, file.path, options)
    names = dialect.header or tuple(map(str, range(dialect.width)))
    columns = tuple(name for name in names if name)
    for name, count in collections.Counter(columns).most_common(1):
        if count > 1:
            raise DataError(f"{file.path} has {count} columns named {name!r}")
    notes = []
    if dialect.lines_guessed:
        notes.append(f"{file.path}: took the first {dialect.lines_guessed} lines for a title")
    notes += [
        f"{file.path}: left out a column that has no name, in cell {cell} of the header"
        for cell, name in enumerate(names, 1)
        if not name
    ]
    above = "".join(lines[: dialect.lines_above])
    pieces = (
        functools.partial(_read, line_range, dialect, options, names)
        for line_range in line_ranges(file, options, above)
    )
    named = dialect.header is not None
    blank = () if named else columns[filled_width(file, dialect, options.encoding) :]
    return FilePlan("csv", columns, tuple(pieces), named, tuple(notes), blank=blank)


def _read(
    line_range: LineRange,
    dialect: Dialect,
    options: ReadOptions,
    names: Sequence[str],
    wanted: Sequence[str],
) -> pa.Table:
    raw = line_range.read().removeprefix(BYTE_ORDER_MARK.encode())
    table = _parse(raw, line_range, dialect)
    table = _without_empty_rows(table)
    positions = {name: position for position, name in enumerate(names)}
    total = evidence_of_total(table, options, line_range.whole)
    table = table.select([positions[name] for name in wanted]).rename_columns(list(wanted))
    return table.replace_schema_metadata({TOTAL_ROW: total} if total else None)


def _parse(raw: bytes, line_range: LineRange, dialect: Dialect) -> pa.Table:
    schema = pa.schema([(str(position), pa.string()) for position in range(dialect.width)])
    if not raw.strip():
        return schema.empty_table()
    ragged_rows = []

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if not row.text.strip(dialect.delimiter + " \t\x1a"):
            return "skip"
        ragged_rows.append(row)
        return "error"

    error_class = DataError if line_range.whole or b'"' not in raw else PieceParseError
    try:
        table = csv.read_csv(
            pa.BufferReader(raw),
            csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=schema.names),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                escape_char=dialect.escape or False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged_row,
            ),
            csv.ConvertOptions(column_types=schema),
        )
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            raise error_class(f"cannot read {line_range.file.path}: {error}") from None
        row = ragged_rows[0]
        offset = max(
            0, (b"\n" + raw.replace(b"\r", b"\n") + b"\n").find(f"\n{row.text}\n".encode())
        )
        line = line_range.line_of(raw, offset)
        raise error_class(
            f"{line_range.file.path}, line {line:,}: there are {row.actual_columns} "
            f"cells where the first row has {dialect.width}, separated by {dialect.delimiter!r}: "
            f"{row.text[:CHARACTERS_SHOWN]!r}"
        ) from None
    # A quote that is never closed would silently make one cell of all the rows below it.
    if raw.count(b'"') % 2:
        for column in table.columns:
            if len(open_cells := column.filter(pc.match_substring(column, "\n"))):
                text = open_cells[-1].as_py()[:CHARACTERS_SHOWN]
                raise error_class(
                    f"{line_range.file.path} has a quote that is not closed, before {text!r}"
                )
    return table


def _without_empty_rows(table: pa.Table) -> pa.Table:
    filled = None
    for column in table.columns:
        here = pc.not_equal(pc.utf8_trim_whitespace(column), "")
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled, min_count=0).as_py():
            return table
    return table.filter(filled)
