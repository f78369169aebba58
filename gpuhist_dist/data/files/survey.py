"""The first pass over files: it counts their rows, and decides the types of their columns."""

import bisect
import collections
import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from gpuhist_dist.data.files.advice import ReadError, advise
from gpuhist_dist.data.files.cells import CellPattern, CellType, PatternCounts
from gpuhist_dist.data.files.column_types import ExpectedType, decide_type, first_with_unit
from gpuhist_dist.data.files.conversion import (
    BatchOrigin,
    BatchSummary,
    ColumnTypes,
    TypedBatch,
    stored_as,
    value_type,
)
from gpuhist_dist.data.files.lines import SplitInsideCell
from gpuhist_dist.data.files.pieces import SourcePiece
from gpuhist_dist.data.files.source import DataSource
from gpuhist_dist.errors import DataError
from gpuhist_dist.executor import Handle
from gpuhist_dist.monitor import Update
from gpuhist_dist.pipeline import Calls
from gpuhist_dist.threads import MAX_THREADS

SECONDS_BETWEEN_REPORTS = 1.0
MAX_PARQUET_THREADS = 8  # it decodes so quickly that more only wait for the GIL and the driver
EXPECTED_TYPES = {
    CellType.TEXT: ExpectedType.TEXT,
    CellType.TIME: ExpectedType.DATE,
    CellType.CLOCK: ExpectedType.DURATION,
}
PLURALS = {
    ExpectedType.TEXT: "text",
    ExpectedType.NUMBER: "numbers",
    ExpectedType.DATE: "dates",
    ExpectedType.DURATION: "times",
}
WORDS_AS_MARKS = {"NA", "None"}  # which can also be names, such as North America

Work = Callable[[TypedBatch, Any], Any]


class Survey:
    """`aliases` are those of `DataSource.pieces`. When the pass is over, `pieces` know the origins
    of their batches, and `types` those of the cells."""

    def __init__(
        self,
        source: DataSource,
        expected_types: Mapping[str, ExpectedType],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self._source, self._aliases = source, aliases or {}
        self.types = ColumnTypes(source.options, expected_types)
        self._start()

    def _start(self) -> None:
        self.pieces = self._source.pieces(self.types.expected, self._aliases)
        self.sizes = [piece.piece.n_bytes for piece in self.pieces]
        self.n_rows = self.n_bytes = self.width = 0
        self._origins: list[BatchOrigin] = []
        self._patterns = collections.defaultdict[str, PatternCounts](PatternCounts)
        self._text_paths: dict[str, str] = {}
        # For each column, the first file with values of each type that is not text to be typed.
        self._typed_paths = collections.defaultdict[str, dict[pa.DataType, str]](dict)
        self.stored_types: dict[str, dict[pa.DataType, None]] = {one: {} for one in self._aliases}
        self._totals: dict[str, str | None] = {}
        self._guesses: set[tuple[str, CellType]] = set()

    def run(self, work: Work | None = None, make: Callable[[], Any] = tuple) -> list[Handle]:
        """The whole pass. `work` gets each batch and what `make` gave on its worker, whose
        handles are returned."""
        runner, total = self._source.runner, sum(self.sizes)
        handles = runner.per_worker(make, self.sizes)
        next_report = time.monotonic() + SECONDS_BETWEEN_REPORTS
        try:
            for _ in self.stream(work, handles, lazy=False):
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + SECONDS_BETWEEN_REPORTS
                    text = f"Reading: {self.n_bytes / 1e6:,.0f} of {total / 1e6:,.0f} MB"
                    runner.monitor.report(Update("reading", text, done=self.n_bytes, total=total))
            return handles
        except SplitInsideCell:
            del handles
        self._source.stop_splitting()
        self._start()
        return self.run(work, make)

    def stream(self, work: Work | None, shared: list[Handle], lazy: bool) -> Iterator[Any]:
        """The pass, with the result of `work(batch, shared value)` for each batch.

        The result is None where the work refuses a batch. The cause may be a wrong guess of a
        type, and an error could not yet name its row, so the caller reads that batch again.
        """
        calls = functools.partial(_calls, work, self.types)
        few = self._source.format == "parquet" and not lazy
        threads = MAX_PARQUET_THREADS if few else MAX_THREADS
        results = self._source.runner.stream(
            calls, self.pieces, shared, lazy=lazy, max_threads=threads
        )
        with contextlib.closing(results):
            for summary, result in results:
                self._add(summary)
                yield result
        self._conclude()

    def _add(self, batch: BatchSummary) -> None:
        path, last = batch.origin.path, self._origins[-1] if self._origins else None
        row_in_file = last.row_in_file + last.n_rows if last and last.path == path else 0
        origin = BatchOrigin(path, batch.origin.key, row_in_file, self.n_rows, batch.n_rows)
        self._origins.append(origin)
        for name, dtype in batch.types.items():
            if name in self._aliases:
                self.stored_types[name][dtype] = None
            if name in batch.patterns:
                self._patterns[name].add(batch.patterns[name], self.n_rows)
            if name in batch.all_missing:
                continue
            if name in batch.patterns:
                self._text_paths.setdefault(name, path)
            else:
                self._typed_paths[name].setdefault(dtype, path)
        if batch.n_rows:
            self._totals[path] = batch.total_row and (
                f"{origin.describe_row(batch.n_rows - 1)}: this last row looks like a total, "
                f"since {batch.total_row}; if it is one, remove it from the file"
            )
        self._guesses.update(batch.guesses.items())
        self.n_rows += batch.n_rows
        self.n_bytes += batch.n_bytes
        self.width = max(self.width, batch.width)

    def _conclude(self) -> None:
        for warning in filter(None, self._totals.values()):
            self._source.runner.warn(warning)
        cells = {name: self._cell_type(name, found) for name, found in self._patterns.items()}
        self.types = dataclasses.replace(self.types, cells=cells)
        self.guessed_right = self._guesses <= cells.items()
        self.found_types = {name: self._found_type(name, cells) for name in self.types.expected}
        by_piece = collections.defaultdict(list)
        for origin in self._origins:
            by_piece[origin.key[0]].append(origin)
        self.pieces = [
            dataclasses.replace(one, origins=tuple(by_piece[one.number])) for one in self.pieces
        ]

    def _cell_type(self, name: str, found: PatternCounts) -> CellType:
        expected, warn = self.types.expected[name], self._source.runner.warn
        cell_type = decide_type(name, found, expected, self._describe_row)
        if expected is ExpectedType.NONE and (example := first_with_unit(found)):
            warn(
                f"{self._describe_row(example[0])}: column {name!r} has numbers with units, "
                f"such as {example[1]!r}, and is taken as categories"
            )
        if cell_type is CellType.NUMBER:
            self._source.warn_of_equal_keys(name)
        if cell_type is CellType.NUMBER and expected is ExpectedType.CATEGORY:
            by_value: dict[str, str] = {}
            for cell in found.examples.get(CellPattern.NUMBER, ()):
                plain = cell.rstrip("0").rstrip(".") if "." in cell else cell
                if (other := by_value.setdefault(plain, cell)) != cell:
                    warn(f"column {name!r} has {other!r} and {cell!r}, which are one category")
                    break
        return cell_type

    def warn_of_merged_marks(self, name: str) -> None:
        """One mark of missing among names acts as one more name, but two become the same."""
        if (self.types.cells or {}).get(name) is CellType.TEXT:
            marks = self._patterns[name].marks
            words = sorted(
                WORDS_AS_MARKS.intersection(marks).difference(self.types.options.missing)
            )
            if words and len(marks) > 1:
                self._source.runner.warn(
                    f"column {name!r} holds names, and both {words[0]!r} and "
                    f"{min(marks - {words[0]})!r} count as missing; "
                    + advise(
                        "{missing} confirms that, and Parquet keeps them apart", missing=words[0]
                    )
                )

    def _describe_row(self, row: int) -> str:
        index = bisect.bisect(self._origins, row, key=lambda origin: origin.row_in_all) - 1
        return self._origins[index].describe_row(row - self._origins[index].row_in_all)

    def _found_type(self, name: str, cells: Mapping[str, CellType]) -> ExpectedType:
        """What a column turned out to hold, so that other files can be read alike."""
        expected, first_paths = self.types.expected[name], {}
        if name in self._text_paths:
            held = EXPECTED_TYPES.get(cells[name], ExpectedType.NUMBER)
            first_paths[held] = self._text_paths[name]
        for dtype, path in self._typed_paths[name].items():
            first_paths.setdefault(stored_as(value_type(dtype)), path)
        # One file that stores a column as text must not turn the others' numbers into names.
        if expected is ExpectedType.NONE and len(first_paths) > 1:
            found = (f"{PLURALS[held]} in {path}" for held, path in first_paths.items())
            raise ReadError(
                f"column {name!r} holds {' but '.join(found)}",
                "store it alike in all files or, if it holds names, list it in {categorical}",
            )
        if ExpectedType.TEXT in first_paths:
            return ExpectedType.TEXT
        if expected is ExpectedType.CATEGORY:
            return expected
        return next(iter(first_paths), ExpectedType.NUMBER)


def _calls(work: Work | None, types: ColumnTypes, piece: SourcePiece, shared: Any) -> Calls:
    def survey(batch: TypedBatch) -> tuple[BatchSummary, Any]:
        result = None
        with contextlib.suppress(DataError):
            result = work(batch, shared) if work else None
        return batch.summary(), result

    return piece.calls(survey, types)
