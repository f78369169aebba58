"""Whether the last row of a CSV file is a spreadsheet's total of the rows above it."""

import contextlib
import re

import numpy as np
import pyarrow as pa

from gpuhist_dist.data.files.cells import PROBED_CELLS, CellType, TextColumn
from gpuhist_dist.data.files.plan import ReadOptions

HEADING = re.compile(r"(?i)\s*((grand |sub-?)?totals?|sum)\s*(:|\(.*\))?\s*")
MIN_TERMS = 5  # fewer numbers can add up to the next one by chance
TOLERANCE = 1e-4  # cells are often saved rounded, and their sum is not that of the rounded ones


def evidence_of_total(table: pa.Table, options: ReadOptions, whole_file: bool) -> str | None:
    """Why the last of these rows of text looks like a total, if it does."""
    if len(table) < 2:
        return None
    last = [column[-1].as_py() for column in table.columns]
    for column, cell in zip(table.columns, last, strict=True):
        # A word that other rows have too is an ordinary category.
        if HEADING.fullmatch(cell) and column.index(cell).as_py() == len(table) - 1:
            return f"it says {cell.strip()[:80]!r}"
    if not whole_file or len(table) <= MIN_TERMS:
        return None
    # A heading in another language, or none: at least half of the numbers must be sums.
    numeric = [
        column
        for column, cell in zip(table.columns, last, strict=True)
        if re.fullmatch(r"\s*-?[\d.,]*[1-9][\d.,]*\s*", cell)
    ]
    misses = 0
    for column in numeric:
        misses += not _ends_in_its_sum(column, options)
        if 2 * misses > len(numeric):
            return None
    return "its numbers are the sums of those above" if numeric else None


def _ends_in_its_sum(cells: pa.ChunkedArray, options: ReadOptions) -> bool:
    def numbers(some: pa.ChunkedArray) -> np.ndarray:
        converted = TextColumn(some, options).convert(CellType.NUMBER)
        return np.nan_to_num(converted.to_numpy(False).astype(float))

    with contextlib.suppress(pa.ArrowInvalid):
        # The first cells rule out most columns, without the cost of parsing all of them.
        total = numbers(cells[-1:])[0]
        if abs(total) > np.abs(numbers(cells[:-1][:PROBED_CELLS])).max():
            terms = numbers(cells[:-1])
            close = abs(terms.sum() - total) <= TOLERANCE * abs(total)
            return bool(close and np.count_nonzero(terms) >= MIN_TERMS)
    return False
