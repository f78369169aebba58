"""LIBSVM files: `label[:weight] [qid:N] index:value ...`, with indices as they are written."""

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhist_dist.data.files.cells import CellPattern
from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.lines import BYTE_ORDER_MARK, TextBlock, text_pieces
from gpuhist_dist.data.files.missing import without_marks
from gpuhist_dist.data.files.plan import ENTRIES, FilePlan, RawBatch, ReadOptions
from gpuhist_dist.data.limits import MAX_COLUMNS
from gpuhist_dist.errors import DataError

if TYPE_CHECKING:
    import scipy.sparse

VALUE = f"({CellPattern.NUMBER.value}|nan)"
HEAD = rf"(?i)^(?P<label>[^\s:]+)(?::(?P<weight>\S+))?(?:\s+qid:(?P<qid>\S+))?\s*(?P<{ENTRIES}>.*)$"
FIRST_ROW = re.compile(r"[^\s,;:]+(:[^\s,;]+)?(\s+(qid|\d+):[^\s,;:]+)+\s*$")


def looks_like_libsvm(lines: Sequence[str]) -> bool:
    rows = [row for row in map(_without_comment, lines) if len(row.split()) > 1 or "," in row]
    return bool(rows) and FIRST_ROW.match(rows[0]) is not None


def _without_comment(line: str) -> str:
    return line.removeprefix(BYTE_ORDER_MARK).partition("#")[0].strip()


def plan_libsvm(file: DataFile, lines: Sequence[str], options: ReadOptions) -> FilePlan:
    first = next(filter(None, (re.match(HEAD, _without_comment(line)) for line in lines)), None)
    if first is None:
        raise DataError(f"{file.path} is empty")
    columns = ("label", *(name for name in ("weight", "qid") if first[name]), ENTRIES)
    parse = functools.partial(_parse, options, columns)
    return FilePlan("libsvm", columns, text_pieces(file, options, lines, parse))


def _parse(
    options: ReadOptions, columns: Sequence[str], block: TextBlock, wanted: Sequence[str]
) -> RawBatch:
    lines = pa.array(map(_without_comment, block.text().splitlines()), pa.large_string())
    filled = np.flatnonzero(pc.not_equal(lines, "").to_numpy(zero_copy_only=False))

    def refuse(row: int, problem: str) -> DataError:
        return DataError(f"{block.file.path}, line {block.line_at(0) + filled[row]:,}: {problem}")

    heads = pc.extract_regex(lines.take(filled), HEAD)
    if heads.null_count:
        raise refuse(pc.index(heads.is_null(), True).as_py(), "it does not begin with a label")
    fields = dict(zip(heads.type.names, heads.flatten(), strict=True))
    for name in {"weight", "qid"} - set(columns):
        if (row := pc.index(pc.not_equal(fields[name], ""), True).as_py()) >= 0:
            raise refuse(row, f"it has a {name}, but the first line has none")

    listed = pc.utf8_split_whitespace(fields[ENTRIES])
    real = pc.not_equal(listed.flatten(), "")
    tokens = listed.flatten().filter(real)
    rows = pc.list_parent_indices(listed).filter(real).to_numpy()
    valid = pc.match_substring_regex(tokens, rf"(?i)^\d{{1,18}}:{VALUE}$")
    if (bad := pc.index(valid, False).as_py()) >= 0:
        raise refuse(rows[bad], f"{tokens[bad].as_py()[:80]!r} is not of the form index:number")
    halves = pc.split_pattern(tokens, ":")
    indices = pc.list_element(halves, 0).cast(pa.int64())
    values = without_marks(pc.list_element(halves, 1).cast(pa.float64()), options)
    values = values.fill_null(np.nan).cast(pa.float32())
    for wrong, problem in (
        (pc.greater_equal(indices, MAX_COLUMNS), f"is past the limit of {MAX_COLUMNS:,} columns"),
        (pc.is_inf(values), "is infinite, or too large for float32"),
    ):
        if (bad := pc.index(wrong, True).as_py()) >= 0:
            raise refuse(rows[bad], f"{tokens[bad].as_py()!r} {problem}")
    cells = np.sort(rows * MAX_COLUMNS + indices.to_numpy(), kind="stable")
    if len(twice := cells[1:][cells[1:] == cells[:-1]]):
        raise refuse(twice[0] // MAX_COLUMNS, f"index {twice[0] % MAX_COLUMNS} is given twice")
    entries = pa.StructArray.from_arrays([indices.cast(pa.int32()), values], ["index", "value"])
    starts = np.searchsorted(rows, np.arange(len(filled) + 1))
    fields[ENTRIES] = pa.LargeListArray.from_arrays(starts, entries)
    return RawBatch(pa.table({name: fields[name] for name in wanted}), block.n_bytes, sparse=True)


def width(table: pa.Table) -> int:
    highest = pc.max(pc.struct_field(pc.list_flatten(table[ENTRIES]), "index")).as_py()
    return 1 + (highest or 0)


def sparse_rows(table: pa.Table, n_features: int) -> "scipy.sparse.csr_matrix":
    """Indices from `n_features` on are left out: training never saw them."""
    import scipy.sparse

    listed = table[ENTRIES].combine_chunks()
    indices, values = (part.to_numpy() for part in listed.flatten().flatten())
    starts = listed.offsets.to_numpy()
    shape = (len(table), max(n_features, width(table)))
    rows = scipy.sparse.csr_matrix((values, indices, starts - starts[0]), shape, copy=True)
    return rows if shape[1] == n_features else rows[:, :n_features]
