"""From a training job's files to its matrices and its objective."""

from dataclasses import dataclass
from typing import Any

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.files.labels import LearningTask
from gpuhist_dist.data.files.rows import FileRows
from gpuhist_dist.data.files.training_files import TrainingFiles
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs.matching import listed
from gpuhist_dist.jobs.spec import TrainJob
from gpuhist_dist.params import parse_params


@dataclass(frozen=True)
class TrainingData:
    task: LearningTask
    n_rows: int  # with a label
    matrices: dict[str, Any]  # "train", and perhaps "valid"
    rows: list[FileRows]  # of each location, to find a bad row in


def prepare(job: TrainJob, executor: Executor, base: Booster | None = None) -> TrainingData:
    note = executor.monitor.note
    params = parse_params(job.params).updated({"checkpoint_dir": job.checkpoint_dir})
    files = TrainingFiles(executor, job.data, job, params, None if base is None else base._ensemble)
    valid = files.open_valid(executor, job.valid, job) if job.valid else None
    splits = files.read(job.valid_fraction)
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
    return TrainingData(files.task, n_rows, matrices, rows)
