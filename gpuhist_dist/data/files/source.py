"""The files at a location, and their columns. Only names and counts reach the caller."""

import collections
import dataclasses
import difflib
import functools
import re
from collections.abc import Collection, Mapping, Sequence

from gpuhist_dist.data.files.advice import ReadError, advise
from gpuhist_dist.data.files.column_types import ExpectedType
from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.dialect import SEPARATORS, normalize_name
from gpuhist_dist.data.files.fields import FileFields
from gpuhist_dist.data.files.formats import plan_file
from gpuhist_dist.data.files.listing import list_files
from gpuhist_dist.data.files.pieces import FileColumnMap, SourcePiece
from gpuhist_dist.data.files.plan import ENTRIES, PIECE_BYTES, FilePlan, ReadOptions
from gpuhist_dist.data.limits import check_width
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.executor import TaskRunner
from gpuhist_dist.host_memory import free_host_bytes
from gpuhist_dist.pipeline import threads_within_memory

MIN_PIECE_BYTES = 2**20
# As float64 a piece takes four times its bytes. A thread holds three, and may have half the memory.
MEMORY_PER_PIECE_BYTE = 24
NAMES_SHOWN = 12
POSITION = re.compile(r"-?[0-9]{1,9}")
NAMES = (ExpectedType.NONE, ExpectedType.CATEGORY, ExpectedType.TEXT)


class DataSource:
    """The files at one location. The line that has one of `expected_columns` is a CSV header."""

    def __init__(
        self, runner: TaskRunner, location: str, fields: FileFields, expected_columns: Sequence[str]
    ) -> None:
        self.runner, self.location = runner, location
        self._files = list_files(location)
        runner.monitor.approve(location, [file.path for file in self._files])
        self.options = ReadOptions(
            **{name: getattr(fields, name) for name in FileFields.model_fields},
            expected_columns=tuple(one for one in expected_columns if not POSITION.fullmatch(one)),
            piece_bytes=PIECE_BYTES,
        )
        self._plans = self._plan()
        first = self._plans[0]
        self.named, self.format, self.sparse = first.named, first.format, first.format == "libsvm"
        queries = getattr(fields, "query", None) or (self.sparse and "qid" in first.columns)
        if queries or any(plan.has_periods for plan in self._plans):
            self.options = dataclasses.replace(self.options, needs_pandas=True)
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
            runner.warn(note)

    def warn_of_later_columns(self) -> None:
        """The first file decides which columns there are."""
        known = set(map(normalize_name, (*self.columns, *self.blank)))
        for file, plan in zip(self._files, self._plans, strict=True):
            for name in plan.columns:
                if normalize_name(name) not in known and name not in plan.blank:
                    known.add(normalize_name(name))
                    self.runner.warn(
                        f"{file.path}: left out column {name!r}, which {self._files[0].path} lacks"
                    )

    def _plan(self) -> list[FilePlan]:
        return self.runner.map(functools.partial(_plan_within_memory, self.options), self._files)

    def check_as_wide(self, other: "DataSource") -> None:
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

    def check_named_fields(self, fields: FileFields, *names: str) -> None:
        for field in names:
            if self.sparse and getattr(fields, field):
                raise ParameterError(f"{field} names columns, which a LIBSVM file does not have")

    def find(self, reference: str, role: str) -> str:
        """The column that a user means by a name or a position."""
        width, at_position = len(self.columns), None
        if POSITION.fullmatch(reference) and -width <= int(reference) < width:
            at_position = self.columns[int(reference)]
        name = _match(reference, self.columns)
        outer = dict(self._files[0].outer_keys)
        if name and at_position not in (None, name):
            self.runner.monitor.note(
                f"Took {reference} for the column of that name, and not for the position of "
                f"column {at_position!r}"
            )
        if found := name or at_position or _match(reference, outer):
            return found
        raise _no_column(self._files[0].path, self._plans[0], reference, role)

    @property
    def n_rows(self) -> int | None:
        """If the files tell it without being read."""
        counts = [plan.n_rows for plan in self._plans]
        return None if None in counts else sum(filter(None, counts))

    def is_plain_text(self, name: str) -> bool:
        return any(name in plan.plain_text for plan in self._plans)

    def stop_splitting(self) -> None:
        """Make each text file one piece, which no quoted cell can straddle."""
        self.options = dataclasses.replace(self.options, split_text=False)
        self._plans = self._plan()

    def pieces(
        self, expected_types: Mapping[str, ExpectedType], aliases: Mapping[str, str]
    ) -> list[SourcePiece]:
        """Pieces that give the columns named in `expected_types`.

        `aliases` maps some of those names to the files' own, whose cells stay as they are stored.
        """
        pieces: list[SourcePiece] = []
        key_options = self.options.for_folder_keys()
        for file, plan in zip(self._files, self._plans, strict=True):
            plan = self._with_outer_keys(file, plan)
            in_file = _names_in_file(list(expected_types), aliases, file.path, plan)
            keys = {own: plan.keys[own] for own in in_file.values() if own in plan.keys}
            stored = list(dict.fromkeys(own for own in in_file.values() if own not in keys))
            text = {
                name: key_options if own in keys else self.options
                for name, own in in_file.items()
                if own in keys
                or (self.format != "parquet" and not (self.sparse and own == ENTRIES))
            }
            coded = {own for name, own in in_file.items() if expected_types[name] in NAMES}
            coded = coded.intersection(plan.plain_text) - {in_file[name] for name in aliases}
            columns = FileColumnMap(in_file, stored or plan.columns[:1], coded, keys, text)
            pieces += [
                SourcePiece(file.path, number, piece, columns)
                for number, piece in enumerate(plan.pieces, len(pieces))
            ]
        return pieces

    def _with_outer_keys(self, file: DataFile, plan: FilePlan) -> FilePlan:
        """In t/month=2, month is no feature to train on, but a model of all of t needs it."""
        outer = {name: key for name, key in file.outer_keys if not _match(name, plan.columns)}
        columns, keys = (*plan.columns, *outer), {**plan.keys, **outer}
        return dataclasses.replace(plan, columns=columns, keys=keys) if outer else plan

    def warn_of_unseen_indices(self, width: int, n_features: int) -> None:
        """`width` is one more than the highest index in LIBSVM files."""
        if width > n_features:
            self.runner.warn(
                f"{self.location} has indices up to {width - 1:,}; those above "
                f"{n_features - 1:,} were not seen in training, and are left out"
            )

    def warn_of_equal_keys(self, name: str) -> None:
        """For a column that is read as numbers."""
        spellings: dict[str, str] = {}
        for plan in self._plans:
            key = plan.keys.get(name)
            if key and (first := spellings.setdefault(key.lstrip("0"), key)) != key:
                self.runner.warn(
                    f"{self.location}: the folders {name}={first} and {name}={key} are taken for "
                    + advise("one number; if the column holds names, list it in {categorical}")
                )
                return


def _plan_within_memory(options: ReadOptions, file: DataFile) -> FilePlan:
    """This runs on a worker, if there are any, and so sees its limits."""
    room = free_host_bytes() // (threads_within_memory() * MEMORY_PER_PIECE_BYTE)
    piece_bytes = min(options.piece_bytes, max(room, MIN_PIECE_BYTES))
    return plan_file(file, dataclasses.replace(options, piece_bytes=piece_bytes))


def _match(name: str, columns: Collection[str]) -> str | None:
    if name in columns:
        return name
    alike = [column for column in columns if normalize_name(column) == normalize_name(name)]
    return alike[0] if len(alike) == 1 else None


def _names_in_file(
    names: Sequence[str], aliases: Mapping[str, str], path: str, plan: FilePlan
) -> dict[str, str]:
    counts, in_file = collections.Counter(plan.columns), {}
    meant: dict[str, str] = {}
    for name in names:
        if not (found := _match(aliases.get(name, name), counts)):
            raise _no_column(path, plan, aliases.get(name, name), "")
        if counts[found] > 1:
            raise DataError(f"{path} has {counts[found]} columns named {found!r}")
        if name not in aliases and meant.setdefault(found, name) != name:
            raise DataError(
                f"{path} has only column {found!r} for both {meant[found]!r} and {name!r}"
            )
        in_file[name] = found
    return in_file


def _no_column(path: str, plan: FilePlan, name: str, role: str) -> DataError:
    cause = f"{path} has no column {name!r}{role and f' for {role}'}"
    if not plan.named:
        positions = f"give a position from 0 to {len(plan.columns) - 1}"
        return ReadError(cause, f"it seems to have no header, so {positions}, or use {{header}}")
    if plan.format == "csv" and len(plan.columns) == 1:
        only = plan.columns[0][:80]
        return ReadError(f"{cause}, only {only!r}", "if that is several, give {delimiter}")
    for column in plan.columns if plan.format == "csv" else ():
        if _match(name, re.split(f"[{SEPARATORS}]", column)):
            joined = f"{cause}, but has {column[:80]!r}"
            return ReadError(joined, "if that is several, give {delimiter}")
    if nearest := difflib.get_close_matches(name, plan.columns, n=1):
        return DataError(f"{cause}; did you mean {nearest[0]!r}?")
    shown = ", ".join(repr(one[:80]) for one in plan.columns[:NAMES_SHOWN])
    return DataError(f"{cause}; it has {shown}{', ...' * (len(plan.columns) > NAMES_SHOWN)}")
