"""From a training job's files to its matrices and its objective."""

import dataclasses
import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpuhist_dist.data.files import labels
from gpuhist_dist.data.files.batches import BatchMaker, ColumnRoles
from gpuhist_dist.data.files.column_types import ExpectedType
from gpuhist_dist.data.files.conversion import ColumnConverter, PieceOrigin
from gpuhist_dist.data.files.plan import ENTRIES
from gpuhist_dist.data.files.source import DataSource, LoadedData
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.executor import Executor, Handle
from gpuhist_dist.jobs.matching import FileColumns, check_indices, listed
from gpuhist_dist.jobs.spec import TrainJob
from gpuhist_dist.model import attributes
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.params import parse_params


@dataclass(frozen=True)
class TrainingData:
    task: labels.LearningTask
    n_rows: int  # with a label
    matrices: dict[str, Any]  # "train", and perhaps "valid"
    attributes: dict[str, str]  # for the model: what a prediction job needs to know of the files
    files: list[tuple[BatchMaker, LoadedData]]  # to locate a bad row; they hold no pieces


def prepare(job: TrainJob, executor: Executor) -> TrainingData:
    monitor = executor.monitor
    params = parse_params(job.params).updated({"checkpoint_dir": job.checkpoint_dir})
    source = DataSource(executor, job.data, job, job.labels)
    roles = _roles(job, source)
    if not source.named:
        monitor.note(f"{job.data} has no header, so its columns are numbered from 0")
    source.warn_of_later_columns()
    valid_source = job.valid and DataSource(executor, job.valid, job, job.labels)
    if valid_source and valid_source.sparse != source.sparse:
        raise DataError(f"only one of {job.data} and {job.valid} is in the LIBSVM format")
    if valid_source:
        source.check_as_wide(valid_source)
    data = source.load(_expected_types(job, source, roles))
    found, n_labelled = _summarize_labels(job, executor, data, roles, job.data)
    task = labels.choose_task(params, found, roles.query is not None)
    width = data.width if roles.sparse else len(roles.features)
    monitor.note(f"Read {data.n_rows:,} rows with {width:,} features")
    if len(roles.labels) > 1:
        monitor.note(f"The outputs, from 0, are columns {listed(roles.labels)}")
    if task.reason:
        monitor.note(f"Objective {task.params.objective}, since {task.reason}")

    files = []

    def batches(loaded: LoadedData, fraction: float | None) -> list[Handle]:
        batch_maker = BatchMaker(loaded.converter, roles, width, task, fraction)
        files.append((batch_maker, dataclasses.replace(loaded, pieces=[])))
        return executor.map(batch_maker, loaded.pieces, loaded.origins)

    def matrix(pairs: list[Handle], split: int) -> Any:
        return executor.matrix_from_batches(executor.map(operator.itemgetter(split), pairs))

    pairs = batches(data, job.valid_fraction)
    if job.valid_fraction:
        _check_split(executor, pairs, job.valid_fraction)
    matrices = {"train": matrix(pairs, 0)}
    if job.valid_fraction:
        matrices["valid"] = matrix(pairs, 1)
    if valid_source:
        held_out = valid_source.load(data.expected_types)
        if roles.sparse:
            check_indices(valid_source, held_out.width, Schema(width))
        _summarize_labels(job, executor, held_out, roles, valid_source.location)
        matrices["valid"] = matrix(batches(held_out, None), 0)
    return TrainingData(task, n_labelled, matrices, _attributes(task, source, roles), files)


def _attributes(
    task: labels.LearningTask, source: DataSource, roles: ColumnRoles
) -> dict[str, str]:
    values: dict[str, Any] = {attributes.CLASSES: task.classes} if task.classes else {}
    if not source.named:
        first, *more = map(source.columns.index, roles.labels)
        file = dataclasses.asdict(FileColumns(len(source.columns), first, tuple(more)))
        values[attributes.FILE_COLUMNS] = {key: one for key, one in file.items() if one != ()}
    return {key: attributes.encode(value) for key, value in values.items()}


def _roles(job: TrainJob, source: DataSource) -> ColumnRoles:
    source.check_named_fields(job, "weight", "query", "ignore", "categorical")
    if source.sparse:
        if not {"label", "0"}.issuperset(job.labels):
            raise ParameterError(
                "label: a LIBSVM file's comes first in each row, and needs no name"
            )
        own = {name: name for name in source.columns}
        return ColumnRoles(("label",), own.get("weight"), own.get("qid"), (ENTRIES,), sparse=True)
    if not job.labels:
        raise ParameterError("label: name the column to predict, as in --label COLUMN")
    targets = tuple(dict.fromkeys(source.find(name, "the label") for name in job.labels))
    weight = job.weight and source.find(job.weight, "the weights")
    query = job.query and source.find(job.query, "the queries")
    special = [name for name in (*targets, weight, query) if name]
    if len(set(special)) < len(special):
        raise ParameterError("label, weight and query must be different columns")
    unused = {*special, *(source.find(name, "ignore") for name in job.ignore)}
    features = tuple(name for name in source.columns if name not in unused)
    if not features:
        raise DataError(f"{job.data} has no columns to learn from, beside {targets[0]!r}")
    return ColumnRoles(targets, weight, query, features, sparse=False)


def _expected_types(
    job: TrainJob, source: DataSource, roles: ColumnRoles
) -> dict[str, ExpectedType]:
    expected_types = dict.fromkeys(roles.columns(), ExpectedType.NONE)
    for name in (*(source.find(name, "categorical") for name in job.categorical), roles.query):
        if name in expected_types:
            expected_types[name] = ExpectedType.CATEGORY
    if roles.weight:
        if expected_types[roles.weight] is ExpectedType.CATEGORY:
            raise ParameterError(f"column {roles.weight!r} cannot be both weight and categorical")
        expected_types[roles.weight] = ExpectedType.NUMBER
    return expected_types


def _summarize_labels(
    job: TrainJob, executor: Executor, data: LoadedData, roles: ColumnRoles, location: str
) -> tuple[dict[str, labels.LabelSummary], int]:
    """A summary of each label column, and the number of rows that have all labels."""
    summarize = functools.partial(_summarize_piece, data.converter, roles.labels)
    pieces = executor.run(summarize, data.pieces, data.origins)
    found = {
        name: labels.merge_summaries([one[name] for one, _ in pieces]) for name in roles.labels
    }
    for name, summary in found.items():
        if summary.unlabelled and not job.drop_unlabelled:
            raise DataError(
                f"{summary.first_unlabelled}: the label, column {name!r}, is missing, as in "
                f"{summary.unlabelled:,} of {data.n_rows:,} rows; add --drop-unlabelled to leave "
                "those rows out (in a job file, drop_unlabelled: true)"
            )
    if not (n_labelled := sum(count for _, count in pieces)):
        raise DataError(f"{location} has no rows{' with a label' if data.n_rows else ''}")
    if left_out := data.n_rows - n_labelled:
        executor.monitor.note(f"Left out {left_out:,} rows of {location} that have no label")
    return found, n_labelled


def _summarize_piece(
    converter: ColumnConverter, names: tuple[str, ...], raw: pa.Table, origin: PieceOrigin
) -> tuple[dict[str, labels.LabelSummary], int]:
    found, missing = {}, np.zeros(len(raw), bool)
    for name in names:
        cells = converter.column(raw, name, origin, labels.NOT_MISSING_IN_LABELS)
        found[name], blank = labels.summarize_labels(cells, name, origin)
        missing |= blank
    return found, int((~missing).sum())


def _check_split(executor: Executor, pairs: list[Handle], fraction: float) -> None:
    counts = np.sum(executor.run(_count_rows, pairs), axis=0)
    if not counts.all():
        split = "validation" if counts[0] else "training"
        raise DataError(
            f"valid_fraction={fraction} of {counts.sum():,} rows leaves none for {split}"
        )


def _count_rows(pair: tuple[dict[str, Any], ...]) -> list[int]:
    return [len(batch["label"]) for batch in pair]
