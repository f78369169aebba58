"""From a training job's files to its matrices and its objective."""

import dataclasses
import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpuhist_dist.data.files.column_types import Hint
from gpuhist_dist.data.files.plan import ENTRIES
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.executor import Executor, Handle
from gpuhist_dist.jobs import labels
from gpuhist_dist.jobs.batches import Cutter, Roles
from gpuhist_dist.jobs.conversion import Origin, Recipe
from gpuhist_dist.jobs.matching import FileColumns, check_indices
from gpuhist_dist.jobs.source import Loaded, Source
from gpuhist_dist.jobs.spec import TrainJob
from gpuhist_dist.model import attributes
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.params import parse_params


@dataclass(frozen=True)
class Prepared:
    task: labels.Task
    n_rows: int  # with a label
    matrices: dict[str, Any]  # "train", and perhaps "valid"
    attributes: dict[str, str]  # what prediction from files must know of these
    files: list[tuple[Cutter, Loaded]]  # to find a row again; they hold no pieces


def prepare(job: TrainJob, place: Executor) -> Prepared:
    monitor = place.monitor
    params = parse_params(job.params).updated({"checkpoint_dir": job.checkpoint_dir})
    expected_columns = [job.label] if job.label else []
    source = Source(place, job.data, job, expected_columns)
    roles = _roles(job, source)
    if not source.named:
        monitor.note(f"{job.data} has no header, so its columns are numbered from 0")
    source.warn_of_later_columns()
    valid_source = job.valid and Source(place, job.valid, job, expected_columns)
    if valid_source and valid_source.sparse != source.sparse:
        raise DataError(f"only one of {job.data} and {job.valid} is in the LIBSVM format")
    if valid_source:
        source.check_as_wide(valid_source)
    data = source.load(_hints(job, source, roles))
    found = _survey_labels(job, place, data, roles, job.data)
    task = labels.choose_task(params, found, roles.label, roles.query is not None)
    width = data.width if roles.sparse else len(roles.features)
    monitor.note(f"Read {data.n_rows:,} rows with {width:,} features")
    if task.reason:
        monitor.note(f"Objective {task.params.objective}, since {task.reason}")

    files = []

    def parts(loaded: Loaded, fraction: float | None) -> list[Handle]:
        cutter = Cutter(loaded.recipe, roles, width, task, fraction)
        files.append((cutter, dataclasses.replace(loaded, pieces=[])))
        return place.map(cutter, loaded.pieces, loaded.origins)

    def matrix(pairs: list[Handle], side: int) -> Any:
        return place.matrix_from_batches(place.map(operator.itemgetter(side), pairs))

    pairs = parts(data, job.valid_fraction)
    if job.valid_fraction:
        _check_split(place, pairs, job.valid_fraction)
    matrices = {"train": matrix(pairs, 0)}
    if job.valid_fraction:
        matrices["valid"] = matrix(pairs, 1)
    if valid_source:
        held_out = valid_source.load(data.hints)
        if roles.sparse:
            check_indices(valid_source, held_out.width, Schema(width))
        _survey_labels(job, place, held_out, roles, valid_source.location)
        matrices["valid"] = matrix(parts(held_out, None), 0)
    return Prepared(task, found.labelled, matrices, _attributes(task, source, roles), files)


def _attributes(task: labels.Task, source: Source, roles: Roles) -> dict[str, str]:
    facts: dict[str, Any] = {attributes.CLASSES: task.classes} if task.classes else {}
    if not source.named:
        file = FileColumns(len(source.columns), source.columns.index(roles.label))
        facts[attributes.FILE_COLUMNS] = dataclasses.asdict(file)
    return {key: attributes.encode(value) for key, value in facts.items()}


def _roles(job: TrainJob, source: Source) -> Roles:
    source.check_named_fields(job, "weight", "query", "ignore", "categorical")
    if source.sparse:
        if job.label not in (None, "label", "0"):
            raise ParameterError(
                "label: a LIBSVM file's comes first in each row, and needs no name"
            )
        own = {name: name for name in source.columns}
        return Roles("label", own.get("weight"), own.get("qid"), (ENTRIES,), sparse=True)
    if job.label is None:
        raise ParameterError("label: name the column to predict, as in --label COLUMN")
    label = source.find(job.label, "the label")
    weight = job.weight and source.find(job.weight, "the weights")
    query = job.query and source.find(job.query, "the queries")
    special = [name for name in (label, weight, query) if name]
    if len(set(special)) < len(special):
        raise ParameterError("label, weight and query must be different columns")
    unused = {*special, *(source.find(name, "ignore") for name in job.ignore)}
    features = tuple(name for name in source.columns if name not in unused)
    if not features:
        raise DataError(f"{job.data} has no columns to learn from, beside {label!r}")
    return Roles(label, weight, query, features, sparse=False)


def _hints(job: TrainJob, source: Source, roles: Roles) -> dict[str, Hint]:
    hints = dict.fromkeys(roles.columns(), Hint.NONE)
    for name in (*(source.find(name, "categorical") for name in job.categorical), roles.query):
        if name in hints:
            hints[name] = Hint.CATEGORY
    if roles.weight:
        hints[roles.weight] = Hint.NUMBER
    return hints


def _survey_labels(
    job: TrainJob, place: Executor, data: Loaded, roles: Roles, location: str
) -> labels.LabelSurvey:
    survey = functools.partial(_survey_piece, data.recipe, roles.label)
    found = labels.merge_surveys(place.run(survey, data.pieces, data.origins))
    if found.unlabelled and not job.drop_unlabelled:
        raise DataError(
            f"{found.first_unlabelled}: the label, column {roles.label!r}, is missing, as in "
            f"{found.unlabelled:,} of {data.n_rows:,} rows; add --drop-unlabelled to leave those "
            "rows out (in a job file, drop_unlabelled: true)"
        )
    if not found.labelled:
        raise DataError(f"{location} has no rows{' with a label' if data.n_rows else ''}")
    if found.unlabelled:
        place.monitor.note(f"Left out {found.unlabelled:,} rows of {location} that have no label")
    return found


def _survey_piece(recipe: Recipe, name: str, raw: pa.Table, origin: Origin) -> labels.LabelSurvey:
    cells = recipe.column(raw, name, origin, labels.WORDS_THAT_CAN_BE_CLASSES)
    return labels.survey_labels(cells, name, origin)


def _check_split(place: Executor, pairs: list[Handle], fraction: float) -> None:
    counts = np.sum(place.run(_count_sides, pairs), axis=0)
    if not counts.all():
        side = "validation" if counts[0] else "training"
        raise DataError(
            f"valid_fraction={fraction} of {counts.sum():,} rows leaves none for {side}"
        )


def _count_sides(pair: tuple[dict[str, Any], ...]) -> list[int]:
    return [len(part["label"]) for part in pair]
