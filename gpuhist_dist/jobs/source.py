"""A job's data files, read where the work is done. Only names and counts reach the caller."""

import bisect
import dataclasses
import difflib
import functools
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.cells import Kind, Tally, convert, tally
from gpuhist_dist.data.files.delimited import PerhapsCutInQuotes
from gpuhist_dist.data.files.dialect import fold
from gpuhist_dist.data.files.formats import plan_file
from gpuhist_dist.data.files.kinds import Hint, decide_kind
from gpuhist_dist.data.files.listing import list_files
from gpuhist_dist.data.files.plan import ENTRIES, PIECE_BYTES, FilePlan, Piece, ReadOptions
from gpuhist_dist.data.limits import check_width
from gpuhist_dist.errors import DataError
from gpuhist_dist.jobs.places import Handle, Place
from gpuhist_dist.jobs.spec import Job

NAMES_SHOWN = 12
POSITION = re.compile(r"-?[0-9]{1,9}")
FLOAT32_OVERFLOW = float(np.finfo(np.float32).max) * (1 + 2**-25)

Read = Callable[[], pa.Table]


@dataclass(frozen=True)
class Origin:
    """Where a piece's rows come from."""

    path: str
    row_in_file: int
    row_in_all: int

    def place(self, row: int) -> str:
        return f"{self.path}, row {self.row_in_file + row + 1:,}"


@dataclass(frozen=True)
class Recipe:
    """How the columns of a piece, as it was read, get their types."""

    options: ReadOptions
    kinds: dict[str, Kind]  # of the columns that were read as text
    categorical: frozenset[str]

    def column(
        self, raw: pa.Table, name: str, origin: Origin, keep: Collection[str] = ()
    ) -> pa.ChunkedArray:
        cells = raw[name]
        if pa.types.is_nested(cells.type):
            raise DataError(
                f"{origin.path}: column {name!r} must hold numbers, times or text, "
                f"but has type {cells.type}; leave it out with --ignore"
            )
        if name in self.kinds:
            try:
                cells = pa.chunked_array([convert(cells, self.kinds[name], self.options, keep)])
            except pa.ArrowInvalid as error:  # such as the 30th of February
                raise DataError(f"{origin.path}: column {name!r}: {error}") from None
        cells = self._blanked(cells)
        if name in self.categorical or self.kinds.get(name) is Kind.TEXT:
            return cells if pa.types.is_null(cells.type) else cells.dictionary_encode()
        if pa.types.is_floating(cells.type):
            huge = pc.greater_equal(pc.abs(cells.cast(pa.float64())), FLOAT32_OVERFLOW)
            if (row := pc.index(huge, True).as_py()) >= 0:
                raise DataError(
                    f"{origin.place(row)}: column {name!r} has {raw[name][row].as_py()!r}, which "
                    "is infinite or too large for float32; use --missing if it means missing"
                )
        return cells

    def _blanked(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """The job's own marks of missing, however a number is written or stored."""
        for mark in self.options.missing:
            try:
                matches = pc.equal(cells, pa.scalar(mark).cast(_plain(cells.type)))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                continue  # the column cannot hold such a value
            cells = pc.if_else(matches, None, cells)
        return cells

    def features(self, raw: pa.Table, names: Sequence[str], origin: Origin) -> pa.Table:
        return pa.table({name: self.column(raw, name, origin) for name in names})


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


@dataclass(frozen=True)
class Loaded:
    pieces: list[Handle]  # Arrow tables, as they were read; or, if not kept, what reads each
    origins: list[Origin]
    n_rows: int
    recipe: Recipe
    hints: dict[str, Hint]  # with which other files are read alike
    width: int  # of LIBSVM rows


@dataclass(frozen=True)
class _Survey:
    n_rows: int
    tallies: dict[str, Tally]
    schema: pa.Schema
    blank: frozenset[str]  # columns without values, whose type says nothing
    width: int


class Source:
    """`landmarks` are names of columns that should be there, by which a header is recognised."""

    def __init__(self, place: Place, location: str, job: Job, landmarks: Sequence[str]) -> None:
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
            tuple(name for name in landmarks if not POSITION.fullmatch(name)),
            PIECE_BYTES,
        )
        self._plans = self._plan()
        first = self._plans[0]
        self.named, self.sparse = first.named, first.format == "libsvm"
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
        reads, paths = [], []
        for file, plan in zip(self._files, self._plans, strict=True):
            own = _own_names([aliases.get(name, name) for name in names], file.path, plan)
            reads += [functools.partial(_read, piece, own, names) for piece in plan.pieces]
            paths += [file.path] * len(plan.pieces)
        text = [name for name, there in zip(names, own, strict=True) if plan.is_text(there)]
        pieces = self._place.map(operator.call, reads) if keep else reads
        unsure = {name: hints[name] for name in text if hints[name] is not Hint.TEXT}
        survey = functools.partial(_survey, unsure, self.sparse, self._options)
        surveys = self._place.run(survey, pieces)

        _check_types([name for name in names if hints[name] is Hint.NONE], paths, surveys)
        tallies = {name: Tally() for name in text}
        origins: list[Origin] = []
        n_rows = file_start = 0
        for path, found in zip(paths, surveys, strict=True):
            if origins and origins[-1].path != path:
                file_start = n_rows
            origins.append(Origin(path, n_rows - file_start, n_rows))
            for name, counted in found.tallies.items():
                tallies[name].add(counted, n_rows)
            n_rows += found.n_rows

        def place_of(row: int) -> str:
            origin = origins[bisect.bisect(origins, row, key=lambda one: one.row_in_all) - 1]
            return origin.place(row - origin.row_in_all)

        kinds = {
            name: decide_kind(name, tallies[name], hints[name], place_of, self._place.warn)
            for name in text
        }
        categorical = frozenset(name for name in names if hints[name] is Hint.CATEGORY)
        alike = {name: _hint_after(name, hints[name], kinds, surveys) for name in names}
        recipe = Recipe(self._options, kinds, categorical)
        return Loaded(pieces, origins, n_rows, recipe, alike, max(s.width for s in surveys))


def _is_text(kind: pa.DataType) -> bool:
    return "string" in str(_plain(kind))


def _check_types(names: Sequence[str], paths: Sequence[str], surveys: Sequence[_Survey]) -> None:
    """One Parquet file that stores a column as text must not turn its numbers into names."""
    for name in names:
        stored: dict[str, str] = {}
        for path, survey in zip(paths, surveys, strict=True):
            if name not in survey.blank:
                kind = _plain(survey.schema.field(name).type)
                family = "times" if pa.types.is_temporal(kind) else "numbers"
                stored.setdefault("text" if _is_text(kind) else family, path)
        if len(stored) > 1:
            found = " but ".join(f"{family} in {path}" for family, path in stored.items())
            raise DataError(
                f"column {name!r} holds {found}; store it alike in all files or, "
                "if it holds names, list it in --categorical"
            )


def _hint_after(name: str, hint: Hint, kinds: dict[str, Kind], surveys: list[_Survey]) -> Hint:
    types = {survey.schema.field(name).type for survey in surveys}
    text = kinds[name] is Kind.TEXT if name in kinds else any(map(_is_text, types))
    coded = hint is Hint.CATEGORY or any(map(pa.types.is_dictionary, types))
    return Hint.TEXT if text else Hint.CATEGORY if coded else Hint.NUMBER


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


def _survey(
    text: dict[str, Hint], sparse: bool, options: ReadOptions, piece: pa.Table | Read
) -> _Survey:
    raw = piece() if callable(piece) else piece
    tallies = {name: tally(raw[name], options, text[name] is Hint.CATEGORY) for name in text}
    width = libsvm.width(raw) if sparse and ENTRIES in raw.column_names else 0
    blank = frozenset(name for name in raw.column_names if raw[name].null_count == len(raw))
    return _Survey(len(raw), tallies, raw.schema, blank, width)
