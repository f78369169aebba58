"""One look at each piece of a job's files, from which the types of its columns are decided."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.cells import Kind, Tally, tally
from gpuhist_dist.data.files.column_types import Hint, decide_kind, first_measure
from gpuhist_dist.data.files.plan import ENTRIES, ReadOptions
from gpuhist_dist.errors import DataError
from gpuhist_dist.jobs.conversion import Origin, Read, stored_as, value_type

HINTS = {Kind.TEXT: Hint.TEXT, Kind.TIME: Hint.DATE, Kind.CLOCK: Hint.DURATION}
PLURALS = {Hint.TEXT: "text", Hint.NUMBER: "numbers", Hint.DATE: "dates", Hint.DURATION: "times"}


@dataclass(frozen=True)
class PieceSurvey:
    n_rows: int
    tallies: dict[str, Tally]
    types: dict[str, pa.DataType]  # of the columns that have values: a blank one's says nothing
    width: int  # of LIBSVM rows


def survey_piece(
    text: Mapping[str, Hint], sparse: bool, options: ReadOptions, piece: pa.Table | Read
) -> PieceSurvey:
    """`text` lists the columns that were read as text."""
    raw = piece() if callable(piece) else piece
    tallies = {
        name: Tally() if hint is Hint.TEXT else tally(raw[name], options, hint is Hint.CATEGORY)
        for name, hint in text.items()
    }
    types = {name: raw[name].type for name in raw.column_names if raw[name].null_count < len(raw)}
    width = libsvm.width(raw) if sparse and ENTRIES in raw.column_names else 0
    return PieceSurvey(len(raw), tallies, types, width)


class Survey:
    """All pieces, in order, each with the path of its file."""

    def __init__(self, paths: Sequence[str], pieces: Sequence[PieceSurvey]) -> None:
        self._pieces = pieces
        self._tallies = {name: Tally() for name in pieces[0].tallies}
        self.origins: list[Origin] = []
        self.width = max(piece.width for piece in pieces)
        self.n_rows = file_start = 0
        for path, piece in zip(paths, pieces, strict=True):
            if self.origins and self.origins[-1].path != path:
                file_start = self.n_rows
            self.origins.append(Origin(path, self.n_rows - file_start, self.n_rows))
            for name, counted in piece.tallies.items():
                self._tallies[name].add(counted, self.n_rows)
            self.n_rows += piece.n_rows

    def kinds(self, hints: Mapping[str, Hint], warn: Callable[[str], None]) -> dict[str, Kind]:
        """What each column that was read as text is to become."""
        kinds = {}
        for name, found in self._tallies.items():
            kinds[name] = decide_kind(name, found, hints[name], self._place)
            if hints[name] is Hint.NONE and (measure := first_measure(found)):
                warn(
                    f"{self._place(measure[0])}: column {name!r} has numbers with units, "
                    f"such as {measure[1]!r}, and is taken as categories"
                )
        return kinds

    def _place(self, row: int) -> str:
        index = bisect.bisect(self.origins, row, key=lambda origin: origin.row_in_all) - 1
        return self.origins[index].place(row - self.origins[index].row_in_all)

    def holds(self, name: str, hint: Hint, kind: Kind | None) -> Hint:
        """What a column turned out to hold, so that other files can be read alike."""
        first_paths = {HINTS.get(kind, Hint.NUMBER): ""} if kind else {}
        coded = hint is Hint.CATEGORY
        for origin, piece in zip(self.origins, self._pieces, strict=True):
            if not kind and (stored := piece.types.get(name)) is not None:
                first_paths.setdefault(stored_as(value_type(stored)), origin.path)
                coded |= pa.types.is_dictionary(stored)
        # One Parquet file that stores a column as text must not turn its numbers into names.
        if hint is Hint.NONE and len(first_paths) > 1:
            found = (f"{PLURALS[held]} in {path}" for held, path in first_paths.items())
            raise DataError(
                f"column {name!r} holds {' but '.join(found)}; store it alike in all files or, "
                "if it holds names, list it in --categorical"
            )
        if Hint.TEXT in first_paths:
            return Hint.TEXT
        return Hint.CATEGORY if coded else next(iter(first_paths), Hint.NUMBER)
