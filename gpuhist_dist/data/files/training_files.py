"""From training files, and what the user says of them, to the rows of matrices and their task."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gpuhist_dist.data.column_sample import ColumnSample
from gpuhist_dist.data.convert.schemas import merge_schemas
from gpuhist_dist.data.files import labels
from gpuhist_dist.data.files.advice import ReadError, advise, options_named_as
from gpuhist_dist.data.files.batches import BatchCache, BatchTargets, ColumnRoles, convert_batch
from gpuhist_dist.data.files.column_types import ExpectedType, expected_by_model
from gpuhist_dist.data.files.conversion import ColumnTypes, TypedBatch, value_type
from gpuhist_dist.data.files.fields import TrainingFields, parse_fields
from gpuhist_dist.data.files.pieces import SourcePiece
from gpuhist_dist.data.files.plan import ENTRIES
from gpuhist_dist.data.files.rows import BatchReader, FileRows, Integers, SplitSummary
from gpuhist_dist.data.files.source import DataSource
from gpuhist_dist.data.files.survey import Survey
from gpuhist_dist.data.limits import warn_of_numbers_as_text
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.executor import Handle, TaskRunner
from gpuhist_dist.model import attributes
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.params import Params, ParamsLike, parse_params
from gpuhist_dist.pipeline import Calls

SCHEMAS_MERGED_AT_ONCE = 16


@dataclass(frozen=True)
class FileColumns:
    """Of a training file without a header. The features' names are their positions in it."""

    count: int
    label: int
    more_labels: tuple[int, ...] = ()


@dataclass
class FileData:
    """One matrix's rows."""

    files: "TrainingFiles"
    rows: FileRows
    caches: list[Handle]  # for each piece, until the shards are made
    query_runs: list[tuple[Integers, Integers]]
    sample: ColumnSample | None


class TrainingFiles:
    """Finds the files and their columns at once. `read` then sets `task`, `n_rows` and `width`.

    With a `base` model to go on from, the columns' types and the classes are that model's.
    """

    def __init__(
        self,
        runner: TaskRunner,
        location: str,
        fields: TrainingFields,
        params: Params,
        base: Ensemble | None = None,
    ) -> None:
        if base is not None and "objective" not in params.given():
            params = params.updated({"objective": base.objective})
        if base is not None and base.num_class and not params.num_class:
            params = params.updated({"num_class": base.num_class})
        self.fields, self._params, self._base = fields, params, base
        self.source = DataSource(runner, location, fields, fields.labels)
        self.roles = _roles(fields, self.source)
        if not self.source.named:
            runner.monitor.note(f"{location} has no header, so its columns are numbered from 0")
        self.source.warn_of_later_columns()

    def read(self, valid_fraction: float | None = None, infer: bool = True) -> list[FileData]:
        """The training rows and, given a fraction, those held out. Without `infer`, labels that
        are numbers stay as they are unless the parameters name an objective."""
        expected_types = _expected_types(self.fields, self.source, self.roles)
        classes = None
        if self._base is not None:
            schema, classes = self._base.schema, attributes.classes(self._base)
            for feature, name in enumerate(schema.names or ()):
                if name in self.roles.features:
                    expected_types[name] = expected_by_model(schema, feature)
        survey = Survey(self.source, expected_types)
        found, splits = self._read(survey, self.source, self.fields, valid_fraction, None)
        self._found_types, self.n_rows = survey.found_types, survey.n_rows
        self.width = splits[0].rows.reader.width
        words = any(isinstance(value, str) for one in found.values() for value in one.values)
        self.task = labels.LearningTask(self._params, "")
        if classes:  # of which these files may lack some
            self.task = labels.LearningTask(self._params, "", tuple(classes))
        elif infer or words or "objective" in self._params.given():
            self.task = labels.choose_task(self._params, found, self.roles.query is not None)
        categories = splits[0].rows.schema.categories
        for feature, name in enumerate(self.roles.features):
            survey.warn_of_merged_marks(name)
            undeclared = survey.types.expected[name] is ExpectedType.NONE
            if feature in categories and undeclared and self.source.is_plain_text(name):
                warn_of_numbers_as_text(categories[feature], f"column {name!r}")
        for split in splits:
            split.rows = dataclasses.replace(split.rows, classes=self.task.classes)
        return splits

    def open_valid(self, runner: TaskRunner, location: str, fields: TrainingFields) -> DataSource:
        source = DataSource(runner, location, fields, self.fields.labels)
        if source.sparse != self.source.sparse:
            raise DataError(
                f"only one of {self.source.location} and {location} is in the LIBSVM format"
            )
        self.source.check_as_wide(source)
        return source

    def read_valid(self, source: DataSource, fields: TrainingFields) -> FileData:
        """Other files, with the columns, types and classes that `read` found."""
        survey = Survey(source, self._found_types)
        _, (data,) = self._read(survey, source, fields, None, self.task)
        source.warn_of_unseen_indices(survey.width, self.width)
        return data

    def read_column(self, name: str) -> pa.Table:
        """Any one column, in passes of its own: its cells in the rows that have a label."""
        roles = ColumnRoles(self.roles.labels, None, None, (name,), sparse=False)
        survey = Survey(self.source, _expected_types(self.fields, self.source, roles))
        survey.run()
        calls = functools.partial(_labelled_cells, roles, survey.types)
        tables = list(self.source.runner.stream(calls, survey.pieces))
        return pa.concat_tables(tables, promote_options="permissive")

    def _read(
        self,
        survey: Survey,
        source: DataSource,
        fields: TrainingFields,
        valid_fraction: float | None,
        task: labels.LearningTask | None,
    ) -> tuple[dict[str, labels.LabelSummary], list[FileData]]:
        roles, params = self.roles, self._params
        caches = survey.run(
            functools.partial(_keep, roles, params.device), functools.partial(BatchCache, params)
        )
        width = self.width if task else survey.width if roles.sparse else len(roles.features)
        reader = BatchReader(roles, survey.types, params, width, valid_fraction)
        found = dict.fromkeys(roles.labels, labels.LabelSummary())
        splits = [_SplitTotals() for _ in range(2 if valid_fraction else 1)]
        summarize = functools.partial(reader.summarize, task)
        for origin, by_label, by_split in source.runner.stream(summarize, survey.pieces, caches):
            found = {
                name: found[name].merged(one) for name, one in zip(found, by_label, strict=True)
            }
            for totals, summary in zip(splits, by_split, strict=True):
                totals.add(origin.key, summary)
        _check_counts(source, fields, survey.n_rows, found, splits, valid_fraction)
        matrices = []
        for held_out, totals in enumerate(splits):
            rows = FileRows(
                reader,
                survey.pieces,
                bool(held_out),
                task.classes if task else None,
                merge_schemas(totals.schemas),
                totals.spans,
                range(totals.n_rows),
            )
            matrices.append(FileData(self, rows, caches, totals.query_runs, totals.sample))
        return found, matrices

    def describe_in(self, model: Ensemble) -> None:
        """Store what a prediction job needs to know of the files."""
        values: dict[str, Any] = {}
        classes = self.task.classes or ()
        if model.objective.startswith(("binary:", "multi:")) and (
            len(classes) == max(model.num_class, 2)
        ):
            values[attributes.CLASSES] = classes
        if not self.source.named:
            first, *more = map(self.source.columns.index, self.roles.labels)
            file = dataclasses.asdict(FileColumns(len(self.source.columns), first, tuple(more)))
            values[attributes.FILE_COLUMNS] = {key: one for key, one in file.items() if one != ()}
        model.attributes |= {key: attributes.encode(value) for key, value in values.items()}


def read_matrix(
    runner: TaskRunner,
    path: str | os.PathLike[str],
    keywords: Mapping[str, Any],
    params: ParamsLike,
    ref: TrainingFiles | None,
) -> FileData:
    """What `from_files` reads. With `ref`, its keywords are the defaults."""
    if not isinstance(path, str | os.PathLike) or path == "":
        found = "be empty" if isinstance(path, str) else type(path).__name__
        raise ParameterError(f"path must name a file, folder, glob or URL, not {found}")
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in ("label", "weight", "query"):
        if isinstance(value := given.get(name), numbers.Integral) and not isinstance(value, int):
            given[name] = int(value)  # NumPy's
        elif getattr(value, "shape", ()):
            raise ParameterError(f"{name}: give a column's name or position, not its values")
    inherited = ref.fields.model_dump(include=set(TrainingFields.model_fields)) if ref else {}
    fields, parsed = parse_fields(TrainingFields, inherited | given), parse_params(params)
    with options_named_as("keyword"):
        if ref is None:
            return TrainingFiles(runner, os.fspath(path), fields, parsed).read(infer=False)[0]
        for name in ("label", "weight", "query", "ignore", "categorical"):
            if getattr(fields, name) != getattr(ref.fields, name):
                raise ParameterError(f"{name} must be as it was for ref, or be left out")
        return ref.read_valid(ref.open_valid(runner, os.fspath(path), fields), fields)


def _keep(roles: ColumnRoles, device: str, batch: TypedBatch, cache: BatchCache) -> None:
    cache.add(batch.origin, convert_batch(batch, roles, device))


def _labelled_cells(roles: ColumnRoles, types: ColumnTypes, piece: SourcePiece) -> Calls:
    def read(batch: TypedBatch) -> pa.Table:
        table = batch.features(roles.features).take(BatchTargets(batch, roles).rows_in_batch())
        # Otherwise a file that stores text as a dictionary could not join one that does not.
        return table.cast(pa.schema({one.name: value_type(one.type) for one in table.schema}))

    return piece.calls(read, types)


class _SplitTotals:
    def __init__(self) -> None:
        self.n_rows = 0
        self.spans: dict[tuple[int, int], range] = {}
        self.schemas: list[Schema] = []
        self.query_runs: list[tuple[Integers, Integers]] = []
        self.sample: ColumnSample | None = None

    def add(self, key: tuple[int, int], summary: SplitSummary) -> None:
        n_rows, schema, runs, sample = summary
        self.sample = self.sample or sample
        self.spans[key] = range(self.n_rows, self.n_rows + n_rows)
        self.n_rows += n_rows
        self.query_runs += [runs] if runs else []
        self.schemas += [schema] if n_rows else []
        if len(self.schemas) == SCHEMAS_MERGED_AT_ONCE:
            self.schemas = [merge_schemas(self.schemas)]


def _check_counts(
    source: DataSource,
    fields: TrainingFields,
    n_rows: int,
    found: Mapping[str, labels.LabelSummary],
    splits: Sequence[_SplitTotals],
    valid_fraction: float | None,
) -> None:
    for name, summary in found.items():
        if summary.unlabelled and not fields.drop_unlabelled:
            raise ReadError(
                f"{summary.first_unlabelled}: the label, column {name!r}, is missing, as in "
                f"{summary.unlabelled:,} of {n_rows:,} rows",
                "add {drop_unlabelled} to leave those rows out",
            )
    if not (n_labelled := sum(split.n_rows for split in splits)):
        raise DataError(f"{source.location} has no rows{' with a label' if n_rows else ''}")
    if left_out := n_rows - n_labelled:
        note = f"Left out {left_out:,} rows of {source.location} that have no label"
        source.runner.monitor.note(note)
    for split, name in zip(splits, ("training", "validation"), strict=False):
        if not split.n_rows:
            raise DataError(
                f"valid_fraction={valid_fraction} of {n_labelled:,} rows leaves none for {name}"
            )


def _roles(fields: TrainingFields, source: DataSource) -> ColumnRoles:
    source.check_named_fields(fields, "weight", "query", "ignore", "categorical")
    if source.sparse:
        if not {"label", "0"}.issuperset(fields.labels):
            raise ParameterError(
                "label: a LIBSVM file's comes first in each row, and needs no name"
            )
        own = {name: name for name in source.columns}
        return ColumnRoles(("label",), own.get("weight"), own.get("qid"), (ENTRIES,), sparse=True)
    if not fields.labels:
        raise ParameterError(
            advise("label: name the column to predict, as in {label}", label="COLUMN")
        )
    targets = tuple(dict.fromkeys(source.find(name, "the label") for name in fields.labels))
    weight = fields.weight and source.find(fields.weight, "the weights")
    query = fields.query and source.find(fields.query, "the queries")
    special = [name for name in (*targets, weight, query) if name]
    if len(set(special)) < len(special):
        raise ParameterError("label, weight and query must be different columns")
    unused = {*special, *(source.find(name, "ignore") for name in fields.ignore)}
    features = tuple(name for name in source.columns if name not in unused)
    if not features:
        raise DataError(f"{source.location} has no columns to learn from, beside {targets[0]!r}")
    return ColumnRoles(targets, weight, query, features, sparse=False)


def _expected_types(
    fields: TrainingFields, source: DataSource, roles: ColumnRoles
) -> dict[str, ExpectedType]:
    expected_types = dict.fromkeys(roles.columns(), ExpectedType.NONE)
    for name in (*(source.find(name, "categorical") for name in fields.categorical), roles.query):
        if name in expected_types:
            expected_types[name] = ExpectedType.CATEGORY
    if roles.weight:
        if expected_types[roles.weight] is ExpectedType.CATEGORY:
            raise ParameterError(f"column {roles.weight!r} cannot be both weight and categorical")
        expected_types[roles.weight] = ExpectedType.NUMBER
    return expected_types
