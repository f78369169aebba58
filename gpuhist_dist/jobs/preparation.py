"""From a training job's files to its matrices and its objective."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.convert.targets import TargetError
from gpuhist_dist.data.files.labels import LearningTask
from gpuhist_dist.data.files.rows import FileRows
from gpuhist_dist.data.files.training_files import TrainingFiles
from gpuhist_dist.errors import DataError
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs.matching import listed
from gpuhist_dist.jobs.spec import ModelJob, TrainJob
from gpuhist_dist.params import parse_params


@dataclass(frozen=True)
class TrainingData:
    files: TrainingFiles
    task: LearningTask
    n_rows: int  # with a label
    matrices: dict[str, Any]  # "train", and perhaps "valid"
    rows: list[FileRows]  # of each location, to find a bad row in


def prepare(job: ModelJob, executor: Executor, base: Booster | None = None) -> TrainingData:
    note = executor.monitor.note
    params = parse_params(job.params).updated({"checkpoint_dir": job.checkpoint_dir})
    files = TrainingFiles(executor, job.data, job, params, None if base is None else base._ensemble)
    scored = job if isinstance(job, TrainJob) else None
    valid = files.open_valid(executor, scored.valid, job) if scored and scored.valid else None
    splits = files.read(scored.valid_fraction if scored else None)
    note(f"Read {files.n_rows:,} rows with {files.width:,} features")
    if len(files.roles.labels) > 1:
        note(f"The outputs, from 0, are columns {listed(files.roles.labels)}")
    if files.task.reason:
        note(f"Objective {files.task.params.objective}, since {files.task.reason}")
    n_rows, rows = sum(len(split.rows.rows) for split in splits), [splits[0].rows]
    if valid:
        splits.append(files.read_valid(valid, job))
        rows.append(splits[-1].rows)
    matrices = dict(zip(("train", "valid"), map(executor.matrix_from_files, splits), strict=False))
    return TrainingData(files, files.task, n_rows, matrices, rows)


@contextlib.contextmanager
def bad_targets_located(prepared: TrainingData, executor: Executor) -> Iterator[None]:
    try:
        yield
    except TargetError as error:
        raise _locate_in_files(error, prepared, executor) from None


def _locate_in_files(error: TargetError, prepared: TrainingData, executor: Executor) -> DataError:
    """Find the bad value in the files. Training's row number is of no use for that, since rows
    have been dropped, held out or grouped by query."""
    for rows in prepared.rows:
        roles, first_weights = rows.reader.roles, dict[int, float]()
        names = roles.labels if error.field == "label" else (roles.weight,)
        for origin, numbers, targets in executor.stream(rows.targets, rows.pieces, lazy=True):
            values = getattr(targets, error.field).reshape(-1, len(names))
            if error.field == "label":
                cells = np.argwhere(values == np.float32(error.value)).tolist()
            else:
                cells = [[row, 0] for row in _other_weights(targets, first_weights)]
            for row, column in cells[:1]:
                return DataError(
                    f"{origin.describe_row(int(numbers[row]))}: the {error.field}, "
                    f"column {names[column]!r}, is {values[row, column]:g}; {error.reason}"
                )
    return error


def _other_weights(targets: Any, first_weights: dict[Any, float]) -> list[int]:
    """The rows whose weight is not that of their query's first row."""
    weights = targets.weight
    queries = np.zeros(len(weights)) if targets.qid is None else targets.qid
    pairs = enumerate(zip(queries.tolist(), weights.tolist(), strict=True))
    return [row for row, (qid, weight) in pairs if first_weights.setdefault(qid, weight) != weight]
