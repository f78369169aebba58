"""A summary of each piece of a job's files, from which the types of its columns are decided."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.cells import CellPattern, CellType, PatternCounts, count_patterns
from gpuhist_dist.data.files.column_types import ExpectedType, decide_type, first_with_unit
from gpuhist_dist.data.files.conversion import PieceOrigin, PieceReader, stored_as, value_type
from gpuhist_dist.data.files.plan import ENTRIES, TOTAL_ROW, ReadOptions
from gpuhist_dist.errors import DataError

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


@dataclass(frozen=True)
class PieceSummary:
    n_rows: int
    patterns: dict[str, PatternCounts]
    types: dict[str, pa.DataType]
    all_null: set[str]  # the columns whose type says nothing
    total_row: bytes | None  # why the last row looks like a total
    width: int  # of LIBSVM rows


def summarize_piece(
    text: Mapping[str, ExpectedType],
    sparse: bool,
    options: Mapping[str, ReadOptions],
    piece: pa.Table | PieceReader,
) -> PieceSummary:
    """`text` lists the columns that were read as text."""
    raw = piece() if callable(piece) else piece
    patterns = {
        name: PatternCounts()
        if expected is ExpectedType.TEXT
        else count_patterns(raw[name], options[name], expected is ExpectedType.CATEGORY)
        for name, expected in text.items()
    }
    types = {field.name: field.type for field in raw.schema}
    all_null = {name for name in types if raw[name].null_count == len(raw)}
    total_row = (raw.schema.metadata or {}).get(TOTAL_ROW)
    width = libsvm.width(raw) if sparse and ENTRIES in raw.column_names else 0
    return PieceSummary(len(raw), patterns, types, all_null, total_row, width)


class DataSummary:
    """All pieces, in order, each with the path of its file."""

    def __init__(self, paths: Sequence[str], pieces: Sequence[PieceSummary]) -> None:
        self._pieces = pieces
        self._patterns = {name: PatternCounts() for name in pieces[0].patterns}
        self.origins: list[PieceOrigin] = []
        self.width = max(piece.width for piece in pieces)
        self.n_rows = file_start = 0
        for path, piece in zip(paths, pieces, strict=True):
            if self.origins and self.origins[-1].path != path:
                file_start = self.n_rows
            self.origins.append(PieceOrigin(path, self.n_rows - file_start, self.n_rows))
            for name, counted in piece.patterns.items():
                self._patterns[name].add(counted, self.n_rows)
            self.n_rows += piece.n_rows

    def warn_of_totals(self, warn: Callable[[str], None]) -> None:
        pairs = zip(self.origins, self._pieces, strict=True)
        last_pieces = {origin.path: (origin, piece) for origin, piece in pairs if piece.n_rows}
        for origin, piece in last_pieces.values():
            if piece.total_row:
                warn(
                    f"{origin.describe_row(piece.n_rows - 1)}: this last row looks like a total, "
                    f"since {piece.total_row.decode()}; if it is one, remove it from the file"
                )

    def stored_types(self, name: str) -> list[pa.DataType]:
        """The types in which a column was read, in the order of the files."""
        return list(dict.fromkeys(piece.types[name] for piece in self._pieces))

    def cell_types(
        self, expected_types: Mapping[str, ExpectedType], warn: Callable[[str], None]
    ) -> dict[str, CellType]:
        """What each column that was read as text is to become."""
        cell_types = {}
        for name, found in self._patterns.items():
            cell_types[name] = decide_type(name, found, expected_types[name], self._describe_row)
            if expected_types[name] is ExpectedType.NONE and (example := first_with_unit(found)):
                warn(
                    f"{self._describe_row(example[0])}: column {name!r} has numbers with units, "
                    f"such as {example[1]!r}, and is taken as categories"
                )
            if (
                cell_types[name] is CellType.NUMBER
                and expected_types[name] is ExpectedType.CATEGORY
            ):
                by_value: dict[str, str] = {}
                for cell in found.examples.get(CellPattern.NUMBER, ()):
                    plain = cell.rstrip("0").rstrip(".") if "." in cell else cell
                    if (other := by_value.setdefault(plain, cell)) != cell:
                        warn(f"column {name!r} has {other!r} and {cell!r}, which are one category")
                        break
        return cell_types

    def _describe_row(self, row: int) -> str:
        index = bisect.bisect(self.origins, row, key=lambda origin: origin.row_in_all) - 1
        return self.origins[index].describe_row(row - self.origins[index].row_in_all)

    def found_type(
        self, name: str, expected: ExpectedType, cell_type: CellType | None
    ) -> ExpectedType:
        """What a column turned out to hold, so that other files can be read alike."""
        first_paths = {EXPECTED_TYPES.get(cell_type, ExpectedType.NUMBER): ""} if cell_type else {}
        coded = expected is ExpectedType.CATEGORY
        for origin, piece in zip(self.origins, self._pieces, strict=True):
            if not cell_type and name not in piece.all_null:
                stored = piece.types[name]
                first_paths.setdefault(stored_as(value_type(stored)), origin.path)
                coded |= pa.types.is_dictionary(stored)
        # One Parquet file that stores a column as text must not turn its numbers into names.
        if expected is ExpectedType.NONE and len(first_paths) > 1:
            found = (f"{PLURALS[held]} in {path}" for held, path in first_paths.items())
            raise DataError(
                f"column {name!r} holds {' but '.join(found)}; store it alike in all files or, "
                "if it holds names, list it in --categorical"
            )
        if ExpectedType.TEXT in first_paths:
            return ExpectedType.TEXT
        return ExpectedType.CATEGORY if coded else next(iter(first_paths), ExpectedType.NUMBER)
