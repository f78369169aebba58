"""Where a CSV file's header is and how its cells are separated. DuckDB's sniffer does the most."""

import csv
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuhist_dist.data.files.cells import MISSING
from gpuhist_dist.data.files.lines import BYTE_ORDER_MARK
from gpuhist_dist.data.files.plan import ReadOptions
from gpuhist_dist.errors import DataError

SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    escape: str | None
    header: tuple[str, ...] | None
    width: int
    lines_above: int  # the header's included
    lines_guessed: int  # those of them that only the sniffer takes for a title


def find_dialect(lines: Sequence[str], path: str, options: ReadOptions) -> Dialect:
    lines = [line.removeprefix(BYTE_ORDER_MARK) for line in lines]
    filled = [number for number, line in enumerate(lines) if line.strip(SEPARATORS + ' "\r\n')]
    if not filled:
        raise DataError(f"{path} is empty")
    top = None if options.header is False else _header_line(lines, options)
    delimiter, escape, has_header, guessed = options.delimiter, None, True, 0
    if top is None or delimiter is None:
        sample = [lines[number] for number in filled if number >= (top or 0)]
        delimiter, escape, skipped, looks_headed = _sniff(sample, path, options)
        if top is None:
            guessed = min(skipped, len(filled) - 1)
            top, has_header = filled[guessed], looks_headed
    rows = csv.reader(lines[top:], delimiter=delimiter, escapechar=escape, skipinitialspace=True)
    try:
        first = tuple(cell.strip() for cell in next(rows))
    except csv.Error as error:
        raise DataError(f"cannot read the first row of {path}: {error}") from None
    numbered_by_pandas = len(first) > 2 and first == tuple(map(str, range(len(first))))
    if options.header is False or not (options.header or has_header or numbered_by_pandas):
        return Dialect(delimiter, escape, None, len(first), top, guessed)
    return Dialect(delimiter, escape, first, len(first), top + rows.line_num, guessed)


def _header_line(lines: Sequence[str], options: ReadOptions) -> int | None:
    """The first full-width line with a cell that the header must hold. Above it is a title."""
    wanted = {fold(name) for name in options.landmarks}
    between = f"[{re.escape(options.delimiter or SEPARATORS)}]"
    rows = [[fold(cell.strip(' "\r\n')) for cell in re.split(between, line)] for line in lines]
    found = {
        number: sum(map(bool, row)) for number, row in enumerate(rows) if not wanted.isdisjoint(row)
    }
    return next((number for number in found if 2 * found[number] > max(found.values())), None)


def fold(name: str) -> str:
    """A column's name less the letter case and spacing, which people type in many ways."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def _sniff(sample: list[str], path: str, options: ReadOptions) -> tuple[str, str | None, int, bool]:
    import duckdb

    settings = {"nullstr": [*MISSING, *options.missing], "quote": '"', "ignore_errors": True}
    if options.delimiter:
        settings["delim"] = options.delimiter
    named = "".join(f", {name} = ${name}" for name in settings)
    query = f"SELECT Delimiter, Escape, SkipRows, HasHeader FROM sniff_csv($path{named})"
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as engine:
        copy = Path(folder, "sample.csv")
        copy.write_bytes("".join(line.rstrip("\r\n") + "\n" for line in sample).encode())
        try:
            found = engine.execute(query, {"path": str(copy), **settings}).fetchall()
        except duckdb.Error:
            raise DataError(
                f"cannot tell how the cells of {path} are separated; name the --delimiter"
            ) from None
    delimiter, escape, skipped, has_header = found[0]
    return delimiter, escape if escape == "\\" else None, skipped, has_header
