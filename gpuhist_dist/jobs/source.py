"""A job's data files, read where the work is done. Only names and counts reach the caller."""

import dataclasses
import difflib
import functools
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gpuhist_dist.data.files.column_types import Hint
from gpuhist_dist.data.files.delimited import PerhapsCutInQuotes
from gpuhist_dist.data.files.dialect import fold
from gpuhist_dist.data.files.formats import plan_file
from gpuhist_dist.data.files.listing import list_files
from gpuhist_dist.data.files.plan import PIECE_BYTES, FilePlan, Piece, ReadOptions
from gpuhist_dist.data.limits import check_width
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.executor import Executor, Handle
from gpuhist_dist.jobs.conversion import Origin, Read, Recipe
from gpuhist_dist.jobs.spec import Job
from gpuhist_dist.jobs.summary import Survey, survey_piece

NAMES_SHOWN = 12
POSITION = re.compile(r"-?[0-9]{1,9}")


@dataclass(frozen=True)
class Loaded:
    pieces: list[Handle]  # Arrow tables, as they were read, if they were kept
    reads: list[Read]  # each reads a piece again
    origins: list[Origin]
    n_rows: int
    recipe: Recipe
    hints: dict[str, Hint]  # with which other files are read alike
    width: int  # of LIBSVM rows


class Source:
    """A header is recognised by `expected_columns`."""

    def __init__(
        self, place: Executor, location: str, job: Job, expected_columns: Sequence[str]
    ) -> None:
        self._place, self.location = place, location
        self._files = list_files(location)
        place.monitor.approve(location, [file.path for file in self._files])
        self._options = ReadOptions(
            job.format,
            job.header,
            job.delimiter,
            job.encoding,
            job.decimal_comma,
            job.date_format,
            job.missing,
            tuple(name for name in expected_columns if not POSITION.fullmatch(name)),
            PIECE_BYTES,
        )
        self._plans = self._plan()
        first = self._plans[0]
        self.named, self.format, self.sparse = first.named, first.format, first.format == "libsvm"
        filled = {name for plan in self._plans for name in plan.columns if name not in plan.blank}
        self.columns = tuple(name for name in first.columns if name in filled)
        self.blank = tuple(name for name in first.columns if name not in filled)
        check_width(len(self.columns))
        for file, plan in zip(self._files, self._plans, strict=True):
            if plan.format != first.format:
                raise DataError(
                    f"{self._files[0].path} is {first.format} but {file.path} is {plan.format}; "
                    "choose one kind with a glob"
                )
            if not (self.named or plan.named):
                self._check_as_wide(file.path, plan)
        notes = [note for plan in self._plans for note in plan.notes][:NAMES_SHOWN]
        if self.blank:
            notes.append(
                f"{location}: every row ends in a separator, so its last column is taken to be "
                f"column {len(self.columns) - 1}"
            )
        for note in notes:
            place.warn(note)

    def warn_of_later_columns(self) -> None:
        """The first file decides which columns there are."""
        known = set(map(fold, (*self.columns, *self.blank)))
        for file, plan in zip(self._files, self._plans, strict=True):
            for name in plan.columns:
                if fold(name) not in known and name not in plan.blank:
                    known.add(fold(name))
                    self._place.warn(
                        f"{file.path}: left out column {name!r}, which {self._files[0].path} lacks"
                    )

    def _plan(self) -> list[FilePlan]:
        return self._place.run(functools.partial(plan_file, options=self._options), self._files)

    def check_as_wide(self, other: "Source") -> None:
        """Columns without names are matched by position, which one more or fewer would shift."""
        if not (self.named or other.named):
            for file, plan in zip(other._files, other._plans, strict=True):
                self._check_as_wide(file.path, plan)

    def _check_as_wide(self, path: str, plan: FilePlan) -> None:
        first = self._plans[0]
        for one, other in ((first, plan), (plan, first)):
            if set(one.columns) - set(one.blank) - set(other.columns):
                raise DataError(
                    f"{self._files[0].path} has {len(first.columns)} columns but {path} has "
                    f"{len(plan.columns)}, and there is no header to match them by"
                )

    def check_named_fields(self, job: Job, *fields: str) -> None:
        for field in fields:
            if self.sparse and getattr(job, field):
                raise ParameterError(f"{field} names columns, which a LIBSVM file does not have")

    def find(self, reference: str, role: str) -> str:
        """The column that a user means by a name or a position."""
        if name := _match(reference, self.columns):
            return name
        width = len(self.columns)
        if POSITION.fullmatch(reference) and -width <= int(reference) < width:
            return self.columns[int(reference)]
        raise _no_column(self._files[0].path, self._plans[0], reference, role)

    def load(
        self, hints: Mapping[str, Hint], aliases: Mapping[str, str] | None = None, keep: bool = True
    ) -> Loaded:
        """Read the columns named in `hints`. `aliases` gives the files' own names for some.

        Without `keep`, each piece is let go once it is surveyed, and must be read again.
        """
        try:
            return self._load(hints, aliases or {}, keep)
        except PerhapsCutInQuotes:
            self._options = dataclasses.replace(self._options, piece_bytes=None)
            self._plans = self._plan()
            return self._load(hints, aliases or {}, keep)

    def _load(self, hints: Mapping[str, Hint], aliases: Mapping[str, str], keep: bool) -> Loaded:
        names = list(hints)
        reads: list[Read] = []
        paths = []
        for file, plan in zip(self._files, self._plans, strict=True):
            own = _own_names([aliases.get(name, name) for name in names], file.path, plan)
            reads += [functools.partial(_read, piece, own, names) for piece in plan.pieces]
            paths += [file.path] * len(plan.pieces)
        text = {n: hints[n] for n, there in zip(names, own, strict=True) if plan.is_text(there)}
        pieces = self._place.map(operator.call, reads) if keep else []
        look = functools.partial(survey_piece, text, self.sparse, self._options)
        survey = Survey(paths, self._place.run(look, pieces or reads))
        kinds = survey.kinds(hints, self._place.warn)
        alike = {name: survey.holds(name, hints[name], kinds.get(name)) for name in names}
        recipe = Recipe(self._options, hints, kinds)
        return Loaded(pieces, reads, survey.origins, survey.n_rows, recipe, alike, survey.width)


def _match(name: str, columns: Collection[str]) -> str | None:
    if name in columns:
        return name
    alike = [column for column in columns if fold(column) == fold(name)]
    return alike[0] if len(alike) == 1 else None


def _own_names(names: Sequence[str], path: str, plan: FilePlan) -> list[str]:
    columns, own = set(plan.columns), []
    for name in names:
        if not (found := _match(name, columns)):
            raise _no_column(path, plan, name, "")
        own.append(found)
    return own


def _no_column(path: str, plan: FilePlan, name: str, role: str) -> DataError:
    if not plan.named:
        hint = (
            f"it seems to have no header, so give a position from 0 to {len(plan.columns) - 1}, "
            "or use --header"
        )
    elif nearest := difflib.get_close_matches(name, plan.columns, n=1):
        hint = f"did you mean {nearest[0]!r}?"
    else:
        more = ", ..." if len(plan.columns) > NAMES_SHOWN else ""
        hint = f"it has {', '.join(repr(one[:80]) for one in plan.columns[:NAMES_SHOWN])}{more}"
    return DataError(f"{path} has no column {name!r}{role and f' for {role}'}; {hint}")


def _read(piece: Piece, own: list[str], names: list[str]) -> pa.Table:
    return piece(list(dict.fromkeys(own))).select(own).rename_columns(names)
