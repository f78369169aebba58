"""A training job: from files to a model's file."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.callback import EarlyStopping
from gpuhist_dist.data.convert.targets import TargetError
from gpuhist_dist.data.files.batches import BatchMaker, labelled
from gpuhist_dist.data.files.conversion import PieceOrigin, PieceReader
from gpuhist_dist.errors import DataError
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.preparation import TrainingData, prepare
from gpuhist_dist.jobs.spec import TrainJob


def run(job: TrainJob, executor: Executor, destination: Destination) -> Outcome:
    prepared = prepare(job, executor)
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
            )
    except TargetError as error:
        raise _locate_in_files(error, prepared, executor) from None
    booster.set_attr(**prepared.attributes)
    destination.write_model(booster.save_raw("json" if destination.suffix == ".json" else "ubj"))
    rounds, history = booster.num_boosted_rounds(), booster._history
    if patience and history:
        trained = max(len(values) for metrics in history.values() for values in metrics.values())
        executor.monitor.note(f"The model ends at round {rounds:,}, the best of {trained:,}")
    scores = {
        name: {metric: values[rounds - 1] for metric, values in metrics.items()}
        for name, metrics in history.items()
    }
    return Outcome(destination.location, prepared.n_rows, params.objective, rounds, scores, history)


def _locate_in_files(error: TargetError, prepared: TrainingData, executor: Executor) -> DataError:
    """Find the bad value in the files. Training's row number is of no use for that, since rows
    have been dropped, held out or grouped by query."""
    for batch_maker, data in prepared.files:
        first_weights: dict[int, float] = {}
        found = executor.stream(functools.partial(_targets, batch_maker), data.reads, data.origins)
        for origin, targets in zip(data.origins, found, strict=True):
            roles = batch_maker.roles
            names = roles.labels if error.field == "label" else (roles.weight,)
            values = targets[error.field].reshape(-1, len(names))
            if error.field == "label":
                cells = np.argwhere(values.astype(np.float32) == np.float32(error.value)).tolist()
            else:
                cells = [[row, 0] for row in _other_weights(targets, first_weights)]
            for row, column in cells[:1]:
                return DataError(
                    f"{origin.describe_row(row)}: the {error.field}, column {names[column]!r}, "
                    f"is {values[row, column]:g}; {error.reason}"
                )
    return error


def _targets(
    batch_maker: BatchMaker, read: PieceReader, origin: PieceOrigin
) -> dict[str, NDArray[Any]]:
    return batch_maker.targets(read(), origin)


def _other_weights(targets: dict[str, NDArray[Any]], first_weights: dict[int, float]) -> list[int]:
    """The rows whose weight is not that of their query's first row."""
    weights = targets["weight"]
    queries = targets.get("qid", np.zeros(len(weights)))
    return [
        row
        for row in np.flatnonzero(labelled(targets)).tolist()
        if first_weights.setdefault(queries[row], weights[row]) != weights[row]
    ]
