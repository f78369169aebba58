"""A job's data files, read where the work is done. Only names and counts reach the caller."""

import collections
import dataclasses
import difflib
import functools
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gpuhist_dist.data.files.cells import CellType
from gpuhist_dist.data.files.column_types import ExpectedType
from gpuhist_dist.data.files.conversion import ColumnConverter, PieceOrigin, PieceReader
from gpuhist_dist.data.files.delimited import PieceParseError
from gpuhist_dist.data.files.dialect import normalize_name
from gpuhist_dist.data.files.formats import plan_file
from gpuhist_dist.data.files.listing import list_files
from gpuhist_dist.data.files.plan import PIECE_BYTES, FilePlan, Piece, ReadOptions
from gpuhist_dist.data.files.summary import DataSummary, summarize_piece
from gpuhist_dist.data.limits import check_width
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.executor import Handle, TaskRunner
from gpuhist_dist.jobs.spec import Job

NAMES_SHOWN = 12
POSITION = re.compile(r"-?[0-9]{1,9}")


@dataclass(frozen=True)
class LoadedData:
    pieces: list[Handle]  # Arrow tables, as they were read, if they were kept
    reads: list[PieceReader]  # each reads a piece again
    origins: list[PieceOrigin]
    n_rows: int
    converter: ColumnConverter
    expected_types: dict[str, ExpectedType]  # as found here, for reading the validation data
    stored_types: dict[str, list[pa.DataType]]  # of the columns that were read under an alias
    width: int  # of LIBSVM rows


class DataSource:
    """The files at one location. The line that has one of `expected_columns` is a CSV header."""

    def __init__(
        self, runner: TaskRunner, location: str, job: Job, expected_columns: Sequence[str]
    ) -> None:
        self._runner, self.location = runner, location
        self._files = list_files(location)
        runner.monitor.approve(location, [file.path for file in self._files])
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
            runner.warn(note)

    def warn_of_later_columns(self) -> None:
        """The first file decides which columns there are."""
        known = set(map(normalize_name, (*self.columns, *self.blank)))
        for file, plan in zip(self._files, self._plans, strict=True):
            for name in plan.columns:
                if normalize_name(name) not in known and name not in plan.blank:
                    known.add(normalize_name(name))
                    self._runner.warn(
                        f"{file.path}: left out column {name!r}, which {self._files[0].path} lacks"
                    )

    def _plan(self) -> list[FilePlan]:
        return self._runner.run(functools.partial(plan_file, options=self._options), self._files)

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

    def check_named_fields(self, job: Job, *fields: str) -> None:
        for field in fields:
            if self.sparse and getattr(job, field):
                raise ParameterError(f"{field} names columns, which a LIBSVM file does not have")

    def find(self, reference: str, role: str) -> str:
        """The column that a user means by a name or a position."""
        width, at_position = len(self.columns), None
        if POSITION.fullmatch(reference) and -width <= int(reference) < width:
            at_position = self.columns[int(reference)]
        name = _match(reference, self.columns)
        if name and at_position not in (None, name):
            self._runner.monitor.note(
                f"Took {reference} for the column of that name, and not for the position of "
                f"column {at_position!r}"
            )
        if found := name or at_position:
            return found
        raise _no_column(self._files[0].path, self._plans[0], reference, role)

    def load(
        self,
        expected_types: Mapping[str, ExpectedType],
        aliases: Mapping[str, str] | None = None,
        keep: bool = True,
    ) -> LoadedData:
        """Read and type the columns named in `expected_types`.

        `aliases` maps some of those names to the files' own. Without `keep`, each piece is freed
        once it is summarized, and must be read again.
        """
        try:
            return self._load(expected_types, aliases or {}, keep)
        except PieceParseError:  # read each file as one piece, which no quoted cell can straddle
            self._options = dataclasses.replace(self._options, piece_bytes=None)
            self._plans = self._plan()
            return self._load(expected_types, aliases or {}, keep)

    def _load(
        self, expected_types: Mapping[str, ExpectedType], aliases: Mapping[str, str], keep: bool
    ) -> LoadedData:
        names = list(expected_types)
        reads: list[PieceReader] = []
        paths = []
        for file, plan in zip(self._files, self._plans, strict=True):
            in_file = _names_in_file(names, aliases, file.path, plan)
            reads += [functools.partial(_read, piece, in_file, names) for piece in plan.pieces]
            paths += [file.path] * len(plan.pieces)
        text, options = {}, {}
        for name, own in zip(names, in_file, strict=True):
            options[name] = self._options.for_folder_keys() if own in plan.keys else self._options
            if plan.is_text(own):
                text[name] = expected_types[name]
        pieces = self._runner.map(operator.call, reads) if keep else []
        summarize = functools.partial(summarize_piece, text, self.sparse, options)
        summary = DataSummary(paths, self._runner.run(summarize, pieces or reads))
        summary.warn_of_totals(self._runner.warn)
        cell_types = summary.cell_types(expected_types, self._runner.warn)
        for name in plan.keys:
            if cell_types.get(name) is CellType.NUMBER:
                self._warn_of_equal_keys(name)
        return LoadedData(
            pieces,
            reads,
            summary.origins,
            summary.n_rows,
            ColumnConverter(options, expected_types, cell_types),
            {n: summary.found_type(n, expected_types[n], cell_types.get(n)) for n in names},
            {name: summary.stored_types(name) for name in aliases},
            summary.width,
        )

    def _warn_of_equal_keys(self, name: str) -> None:
        spellings: dict[str, str] = {}
        for file in self._files:
            key = dict(file.keys).get(name)
            if key and (first := spellings.setdefault(key.lstrip("0"), key)) != key:
                self._runner.warn(
                    f"{self.location}: the folders {name}={first} and {name}={key} are taken for "
                    "one number; if the column holds names, list it in --categorical"
                )
                return


def _match(name: str, columns: Collection[str]) -> str | None:
    if name in columns:
        return name
    alike = [column for column in columns if normalize_name(column) == normalize_name(name)]
    return alike[0] if len(alike) == 1 else None


def _names_in_file(
    names: Sequence[str], aliases: Mapping[str, str], path: str, plan: FilePlan
) -> list[str]:
    counts, in_file = collections.Counter(plan.columns), []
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
        in_file.append(found)
    return in_file


def _no_column(path: str, plan: FilePlan, name: str, role: str) -> DataError:
    if not plan.named:
        advice = (
            f"it seems to have no header, so give a position from 0 to {len(plan.columns) - 1}, "
            "or use --header"
        )
    elif nearest := difflib.get_close_matches(name, plan.columns, n=1):
        advice = f"did you mean {nearest[0]!r}?"
    else:
        more = ", ..." if len(plan.columns) > NAMES_SHOWN else ""
        advice = f"it has {', '.join(repr(one[:80]) for one in plan.columns[:NAMES_SHOWN])}{more}"
    return DataError(f"{path} has no column {name!r}{role and f' for {role}'}; {advice}")


def _read(piece: Piece, in_file: list[str], names: list[str]) -> pa.Table:
    table = piece(list(dict.fromkeys(in_file)))
    return pa.table(table.select(in_file).columns, names, metadata=table.schema.metadata)
