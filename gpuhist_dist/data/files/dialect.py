"""How a CSV file's cells are separated, and where its table begins.

The delimiter, the escape and the header are the user's options, or else DuckDB's sniffer's. Left to
skip rows, the sniffer would silently drop all above a damaged one, so a title is told apart here.
"""

import contextlib
import functools
import itertools
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv

from gpuhist_dist.data.files.advice import ReadError
from gpuhist_dist.data.files.cells import MISSING, CellPattern
from gpuhist_dist.data.files.lines import BYTE_ORDER_MARK
from gpuhist_dist.data.files.plan import ReadOptions
from gpuhist_dist.errors import DataError
from gpuhist_dist.storage import as_storage_errors

SEPARATORS = ",;\t|"
QUOTED_CELL = re.compile(rf'(?<![^{SEPARATORS} ])"(?:[^"]|"")*+"')
MAX_TITLE_LINES = 10
BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN = 2**20, 2**12
SAY_IF_HEADER = "say so with {header} or {no_header}"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    escape: str | None = None

    def closed_quotes(self, strict: bool = False) -> str:
        """A pattern for text that does not end inside a quoted cell. As in Arrow's parser, a quote
        opens a cell only at the cell's start, so 5" pipe is a word.

        If `strict`, a quoted cell of several lines must end at its closing quote.
        """
        ends = rf"\x{ord(self.delimiter):02x}\r\n"
        escape, escaped = (r"\\", r"|\\.") if self.escape else ("", "")
        quoted = rf'"(?:[^"{escape}]|""{escaped})*"'
        plain = rf'(?:[^"{ends}{escape}]{escaped})(?:[^{ends}{escape}]{escaped})*'
        opening = rf'"(?:[^"\n{escape}]|""{escaped})*"' if strict else quoted
        cell = f"(?:{quoted} *|(?:{opening})?(?:{plain})?)"
        return rf"(?s)^(?:\xef\xbb\xbf)?{cell}(?:[{ends}]{cell})*$"

    def parse(self, utf8: bytes | memoryview, width: int | None, on_ragged_row: Any) -> pa.Table:
        """The cells of valid UTF-8, as text. Without a `width`, that of the first row."""
        most = width or 1 + bytes(utf8).count(self.delimiter.encode())
        names = [f"f{position}" for position in range(most)]

        def read(block_bytes: int) -> pa.Table:
            return csv.read_csv(
                pa.BufferReader(pa.py_buffer(utf8)),
                csv.ReadOptions(
                    use_threads=False,
                    block_size=block_bytes,
                    column_names=names if width else None,
                    autogenerate_column_names=not width,
                ),
                csv.ParseOptions(
                    delimiter=self.delimiter,
                    escape_char=self.escape or False,
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged_row,
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )

        # Blocks that stay in the processor's cache take half the time, but must hold any row.
        block_bytes = max(BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN * min(most, 2**18))
        with contextlib.suppress(pa.ArrowInvalid):
            return read(block_bytes).combine_chunks()
        return read(len(utf8) + 1)


@dataclass(frozen=True)
class TableStart:
    first_row: tuple[str, ...]
    is_header: bool
    lines_above: int  # the data: a title's, and the header's
    lines_guessed: int  # those of them that merely look like a title


def find_dialect(
    lines: Sequence[str], path: str, options: ReadOptions
) -> tuple[Dialect, TableStart]:
    rows = _rows(lines, options.delimiter or SEPARATORS)
    filled = [at for at, row in enumerate(rows) if row.strip(SEPARATORS + ' "')]
    if not filled:
        raise DataError(f"{path} is empty")
    named_at = None if options.header is False else _row_with_names(rows, options)
    in_table = filled[min(MAX_TITLE_LINES, len(filled) // 2)] if named_at is None else named_at
    dialect = Dialect(options.delimiter or ",")
    if not options.delimiter:
        dialect = _sniff_dialect([rows[at] for at in filled if at >= in_table], path, options)

    title = []
    if named_at is None:
        width = len(_cells(rows[in_table], dialect))
        is_title = (_is_title(_cells(rows[at], dialect), width) for at in filled[:-1])
        title = list(itertools.takewhile(bool, is_title))
    top = filled[len(title)] if named_at is None else named_at
    first, is_header = _cells(rows[top], dialect), options.header
    if is_header is None:
        sample = [rows[at] for at in filled if at >= top]
        is_header = named_at is not None or _is_header(first, sample, dialect, path, options)
    lines_above = sum(1 + row.count("\n") for row in rows[: top + is_header])
    return dialect, TableStart(first, is_header, lines_above, len(title))


def _rows(lines: Sequence[str], separators: str) -> list[str]:
    """The lines, joined where a quoted cell goes on, up to a quote that they leave open."""
    text = "".join(line.removeprefix(BYTE_ORDER_MARK).rstrip("\r\n") + "\n" for line in lines)
    ends = re.escape(separators) + r"\n"
    cell = rf' *(?:"(?:[^"]++|"")*+"|(?![ "]))[^{ends}]*+'
    row, rows, start = re.compile(rf"{cell}(?:[{re.escape(separators)}]{cell})*+\n"), [], 0
    while found := row.match(text, start):
        rows.append(found[0][:-1])
        start = found.end()
    return rows or text.split("\n")


def normalize_name(name: str) -> str:
    """A column's name less the letter case and spacing, which people type in many ways."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def _row_with_names(rows: Sequence[str], options: ReadOptions) -> int | None:
    """The first row that has an expected column's name, and is too wide for a title."""
    wanted = {normalize_name(name) for name in options.expected_columns}
    plain = f"[^{re.escape(options.delimiter or SEPARATORS)}]"
    cells = re.compile(rf' *"(?:[^"]|"")*+"{plain}*|{plain}+').findall
    split = ([normalize_name(cell.strip(' "')) for cell in cells(row)] for row in rows)
    found = {at: sum(map(bool, row)) for at, row in enumerate(split) if not wanted.isdisjoint(row)}
    return next((at for at in found if 2 * found[at] > max(found.values())), None)


def _cells(row: str, dialect: Dialect) -> tuple[str, ...]:
    row = re.sub(rf'(^|{re.escape(dialect.delimiter)}) +"', r'\1"', row)
    table = dialect.parse(f"{row}\n".encode(), None, lambda ragged: "skip")
    return tuple(column[0].as_py().strip() for column in table.columns)


def _is_number(cell: str) -> bool:
    return re.fullmatch(CellPattern.NUMBER.value, cell.replace(",", "."), re.IGNORECASE) is not None


def _is_title(cells: Sequence[str], width: int) -> bool:
    """A few words at the left, such as "Exported,2024-05-01", above a wider table."""
    few = sum(map(bool, cells)) <= min(2, width // 2)
    return few and bool(cells[0]) and not _is_number(cells[0])


def _is_header(
    first: tuple[str, ...], sample: list[str], dialect: Dialect, path: str, options: ReadOptions
) -> bool:
    """The sniffer also sees a header in a row of text, or in numbers with one stray word."""
    if len(first) > 2 and first == tuple(map(str, range(len(first)))):  # as pandas numbers them
        return True
    values = list(filter(_is_number, first))
    if 2 * len(values) >= len(first):
        return False
    question = f"cannot tell whether the first row of {path}"
    unknown = ReadError(f"{question} is a header", SAY_IF_HEADER)
    if not _sniff(sample, options, dialect.delimiter, unknown)[2]:
        return False
    rows = dialect.parse("\n".join(sample).encode(), len(first), lambda row: "skip").slice(1)
    for row in zip(*(column.to_pylist() for column in rows.columns), strict=True):
        values += [
            name for name, cell in zip(first, row, strict=True) if name == cell.strip() != ""
        ]
    if values and not options.expected_columns:
        raise ReadError(f"{question}, which has {values[0][:80]!r}, is a header", SAY_IF_HEADER)
    return True


def _sniff_dialect(sample: list[str], path: str, options: ReadOptions) -> Dialect:
    # The sniffer prefers whatever gives most columns, so it would split 1,5;2,5 at its commas.
    marks = set(SEPARATORS).intersection(QUOTED_CELL.sub("", sample[0]))
    if len(marks) > 1:
        marks &= {mark for mark in "\t;" if len({row.count(mark) for row in sample}) == 1}
    cause = f"cannot tell how the cells of {path} are separated"
    unknown = ReadError(cause, "say so with {delimiter}")
    delimiter, escape, _ = _sniff(sample, options, min(marks, default=None), unknown)
    return Dialect(delimiter, escape if escape == "\\" else None)


@functools.cache
def _duckdb() -> Any:
    """One for all files: connecting takes five times as long as sniffing."""
    import duckdb

    return duckdb.connect(config={"threads": 1})


def _sniff(
    sample: list[str], options: ReadOptions, delimiter: str | None, unknown: ReadError
) -> tuple[str, str, bool]:
    """The delimiter, the escape character, and whether the first line is a header."""
    import duckdb

    settings = {"nullstr": [*MISSING, *options.missing], "quote": '"', "ignore_errors": True}
    settings |= {"skip": 0, "delim": delimiter} if delimiter else {"skip": 0}
    settings["max_line_size"] = max(2**21, 4 * sum(map(len, sample)))
    named = "".join(f", {name} = ${name}" for name in settings)
    query = f"SELECT Delimiter, Escape, HasHeader FROM sniff_csv($path{named})"
    with (
        as_storage_errors("cannot write a temporary file", "make room, or set TMPDIR"),
        tempfile.TemporaryDirectory() as folder,
        _duckdb().cursor() as cursor,
    ):
        copy = Path(folder, "sample.csv")
        copy.write_bytes("".join(row.replace("\n", " ") + "\n" for row in sample).encode())
        try:
            return cursor.execute(query, {"path": str(copy), **settings}).fetchall()[0]
        except duckdb.Error:
            raise unknown from None
