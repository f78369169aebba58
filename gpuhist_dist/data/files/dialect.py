"""Where a CSV file's header is and how its cells are separated. DuckDB's sniffer does the most."""

import contextlib
import csv
import functools
import io
import itertools
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuhist_dist.data.files.cells import MISSING, CellPattern
from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.lines import BYTE_ORDER_MARK
from gpuhist_dist.data.files.plan import ReadOptions
from gpuhist_dist.errors import DataError

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 10


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    escape: str | None
    header: tuple[str, ...] | None
    width: int
    lines_above: int  # the header's included
    lines_guessed: int  # those of them that merely look like a title


def find_dialect(lines: Sequence[str], path: str, options: ReadOptions) -> Dialect:
    lines = [line.removeprefix(BYTE_ORDER_MARK) for line in lines]
    filled = [number for number, line in enumerate(lines) if line.strip(SEPARATORS + ' "\r\n')]
    if not filled:
        raise DataError(f"{path} is empty")
    top = None if options.header is False else _header_line(lines, options)
    below_any_title = filled[min(MAX_TITLE_LINES, len(filled) // 2)] if top is None else top
    delimiter, escape = options.delimiter, None
    if delimiter is None:
        sample = [lines[number] for number in filled if number >= below_any_title]
        delimiter, escape, _ = _sniff(sample, path, options, _evident_delimiter(sample))

    def first_row(start: int) -> tuple[tuple[str, ...], int]:
        """Its cells, and the number of lines that it takes."""
        rows = csv.reader(
            lines[start:], delimiter=delimiter, escapechar=escape, skipinitialspace=True
        )
        try:
            return tuple(cell.strip() for cell in next(rows)), rows.line_num
        except csv.Error as error:
            raise DataError(f"cannot read line {start + 1} of {path}: {error}") from None

    has_header, title = options.header, []
    if top is None:
        width = len(first_row(below_any_title)[0])
        title = list(itertools.takewhile(lambda n: _is_title(first_row(n)[0], width), filled[:-1]))
        top = filled[len(title)]
    elif has_header is None:
        has_header = True
    first, height = first_row(top)
    if has_header is None:
        sample = [lines[number] for number in filled if number >= top]
        # One stray word in a first row of numbers must not turn it into names.
        mostly_text = 2 * sum(map(_is_number, first)) < len(first)
        numbered_by_pandas = len(first) > 2 and first == tuple(map(str, range(len(first))))
        has_header = numbered_by_pandas or (
            mostly_text and _sniff(sample, path, options, delimiter)[2]
        )
        if has_header and not (numbered_by_pandas or options.expected_columns):
            below = csv.reader(sample[height:], delimiter=delimiter, skipinitialspace=True)
            _check_header(first, below, path)
    header = first if has_header else None
    return Dialect(delimiter, escape, header, len(first), top + height * has_header, len(title))


def filled_width(file: DataFile, dialect: Dialect, encoding: str) -> int:
    """The number of columns, less those at the end that are empty in every row."""
    width = 0
    with file.open() as stream:
        text = io.TextIOWrapper(stream, encoding, newline="")
        lines = itertools.islice(text, dialect.lines_above, None)
        try:
            for row in csv.reader(lines, delimiter=dialect.delimiter, escapechar=dialect.escape):
                width = max([width, *(n for n, cell in enumerate(row, 1) if cell.strip())])
                if width >= dialect.width:
                    break
        except (csv.Error, UnicodeError):  # the reader will say what is wrong, and where
            return dialect.width
    return width


def _check_header(names: Sequence[str], below: Iterable[Sequence[str]], path: str) -> None:
    """The sniffer also sees a header in a row of text, or in one with a single stray word."""
    values = [name for name in names if _is_number(name)]
    with contextlib.suppress(csv.Error):  # a cell too long for this reader is no name
        for row in below:
            values += [
                name for name, cell in zip(names, row, strict=False) if name and name == cell
            ]
    if values:
        raise DataError(
            f"cannot tell whether the first row of {path}, which has {values[0][:80]!r}, "
            "is a header; say so with --header or --no-header"
        )


def _is_number(cell: str) -> bool:
    return re.fullmatch(CellPattern.NUMBER.value, cell.replace(",", "."), re.IGNORECASE) is not None


def _is_title(cells: Sequence[str], width: int) -> bool:
    """A few words at the left, such as "Exported,2024-05-01", above a wider table."""
    few = sum(map(bool, cells)) <= min(2, width // 2)
    return few and bool(cells[0]) and not _is_number(cells[0])


def _evident_delimiter(sample: Sequence[str]) -> str | None:
    """Left alone, the sniffer takes a damaged file for one column, and splits at decimal commas."""
    if len(marks := set(SEPARATORS).intersection(sample[0])) == 1:
        return marks.pop()
    for mark in "\t;":
        if len(counts := {line.count(mark) for line in sample}) == 1 and counts != {0}:
            return mark
    return None


def _header_line(lines: Sequence[str], options: ReadOptions) -> int | None:
    """The first line that has an expected column's name, and is too wide for a title."""
    wanted = {normalize_name(name) for name in options.expected_columns}
    between = f"[{re.escape(options.delimiter or SEPARATORS)}]"
    rows = [
        [normalize_name(cell.strip(' "\r\n')) for cell in re.split(between, line)] for line in lines
    ]
    found = {
        number: sum(map(bool, row)) for number, row in enumerate(rows) if not wanted.isdisjoint(row)
    }
    return next((number for number in found if 2 * found[number] > max(found.values())), None)


def normalize_name(name: str) -> str:
    """A column's name less the letter case and spacing, which people type in many ways."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


@functools.cache
def _duckdb() -> Any:
    """One for all files: connecting takes five times as long as sniffing."""
    import duckdb

    return duckdb.connect(config={"threads": 1})


def _sniff(
    sample: list[str], path: str, options: ReadOptions, delimiter: str | None
) -> tuple[str, str | None, bool]:
    """The delimiter, the escape character, and whether the first line is a header."""
    import duckdb

    settings = {"nullstr": [*MISSING, *options.missing], "quote": '"', "ignore_errors": True}
    settings |= {"skip": 0, "delim": delimiter} if delimiter else {"skip": 0}
    named = "".join(f", {name} = ${name}" for name in settings)
    query = f"SELECT Delimiter, Escape, HasHeader FROM sniff_csv($path{named})"
    with tempfile.TemporaryDirectory() as folder, _duckdb().cursor() as engine:
        copy = Path(folder, "sample.csv")
        copy.write_bytes("".join(line.rstrip("\r\n") + "\n" for line in sample).encode())
        try:
            found = engine.execute(query, {"path": str(copy), **settings}).fetchall()
        except duckdb.Error:
            if delimiter:  # the reader will say what is wrong, and on which line
                return delimiter, None, True
            raise DataError(
                f"cannot tell how the cells of {path} are separated; name the --delimiter"
            ) from None
    delimiter, escape, has_header = found[0]
    return delimiter, escape if escape == "\\" else None, has_header
