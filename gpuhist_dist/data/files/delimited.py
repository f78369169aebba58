"""CSV and TSV files. Cells are read as text, since no one piece can tell a column's type."""

import collections
import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuhist_dist.data.files.dialect import Dialect, filled_width, find_dialect
from gpuhist_dist.data.files.lines import BYTE_ORDER_MARK, Span, spans
from gpuhist_dist.data.files.listing import File
from gpuhist_dist.data.files.plan import FilePlan, ReadOptions
from gpuhist_dist.errors import DataError

BLOCK_BYTES = 2**26  # a row cannot be longer
CHARACTERS_SHOWN = 80


class PerhapsCutInQuotes(DataError):
    """A piece did not parse, perhaps only because it begins or ends within a quoted cell."""


def plan_delimited(file: File, lines: list[str], options: ReadOptions) -> FilePlan:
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
        functools.partial(_read, span, dialect, names) for span in spans(file, options, above)
    )
    named = dialect.header is not None
    blank = () if named else columns[filled_width(file, dialect, options.encoding) :]
    return FilePlan("csv", columns, tuple(pieces), named, tuple(notes), blank=blank)


def _read(span: Span, dialect: Dialect, names: Sequence[str], wanted: Sequence[str]) -> pa.Table:
    raw = span.read().removeprefix(BYTE_ORDER_MARK.encode())
    table = _parse(raw, span, dialect)
    table = _without_empty_rows(table)
    places = {name: place for place, name in enumerate(names)}
    return table.select([places[name] for name in wanted]).rename_columns(list(wanted))


def _parse(raw: bytes, span: Span, dialect: Dialect) -> pa.Table:
    schema = pa.schema([(str(place), pa.string()) for place in range(dialect.width)])
    if not raw.strip():
        return schema.empty_table()
    faults = []

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if not row.text.strip(dialect.delimiter + " \t\x1a"):
            return "skip"
        faults.append(row)
        return "error"

    refusal = DataError if span.whole or b'"' not in raw else PerhapsCutInQuotes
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
        if not faults:
            raise refusal(f"cannot read {span.file.path}: {error}") from None
        row = faults[0]
        offset = max(
            0, (b"\n" + raw.replace(b"\r", b"\n") + b"\n").find(f"\n{row.text}\n".encode())
        )
        raise refusal(
            f"{span.file.path}, line {span.line_of(raw, offset):,}: there are {row.actual_columns} "
            f"cells where the first row has {dialect.width}, separated by {dialect.delimiter!r}: "
            f"{row.text[:CHARACTERS_SHOWN]!r}"
        ) from None
    # A quote that is never closed would swallow the rows below it without a word.
    if raw.count(b'"') % 2:
        for column in table.columns:
            if len(open_cells := column.filter(pc.match_substring(column, "\n"))):
                text = open_cells[-1].as_py()[:CHARACTERS_SHOWN]
                raise refusal(f"{span.file.path} has a quote that is not closed, before {text!r}")
    return table


def _without_empty_rows(table: pa.Table) -> pa.Table:
    filled = None
    for column in table.columns:
        here = pc.not_equal(pc.utf8_trim_whitespace(column), "")
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled, min_count=0).as_py():
            return table
    return table.filter(filled)
