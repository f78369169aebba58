"""A training job: from files to a model's file."""

from typing import Any

import numpy as np

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import EarlyStopping
from gpuhist_dist.data.convert.targets import TargetError
from gpuhist_dist.errors import DataError
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.preparation import TrainingData, prepare
from gpuhist_dist.jobs.spec import TrainJob
from gpuhist_dist.terminal import counted


def run(job: TrainJob, executor: Executor, destination: Destination) -> Outcome:
    base = _base_model(job, executor)
    earlier = 0 if base is None else base.num_boosted_rounds()
    prepared = prepare(job, executor, base)
    params, patience = prepared.task.params, job.early_stopping_rounds
    try:
        with executor.monitor:
            booster = executor.train(
                params,
                prepared.matrices["train"],
                job.rounds,
                evals=[(matrix, name) for name, matrix in prepared.matrices.items()],
                callbacks=[EarlyStopping(rounds=patience, save_best=True)] if patience else [],
                verbose_eval=False,
                xgb_model=base,
            )
    except TargetError as error:
        raise _locate_in_files(error, prepared, executor) from None
    destination.write_model(booster.save_raw("json" if destination.suffix == ".json" else "ubj"))
    rounds, history = booster.num_boosted_rounds(), booster._history
    if patience and history:
        trained = max(len(values) for metrics in history.values() for values in metrics.values())
        trained += earlier
        executor.monitor.note(f"The model ends at round {rounds:,}, the best of {trained:,}")
    scores = {
        name: {metric: values[rounds - earlier - 1] for metric, values in metrics.items()}
        for name, metrics in history.items()
    }
    return Outcome(
        destination.location, prepared.n_rows, params.objective, rounds, scores, history, earlier
    )


def _base_model(job: TrainJob, executor: Executor) -> Booster | None:
    """An early-stopped model is taken up to its best round, as a prediction job takes it."""
    if job.base_model is None:
        return None
    base = Booster(model_file=job.base_model)
    rounds = base._ensemble.n_best_rounds
    executor.monitor.note(f"Going on from a model of {counted(rounds, 'round')}")
    return base[:rounds] if rounds < base.num_boosted_rounds() else base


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
