"""A training job: from files to a model's file."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.callback import EarlyStopping
from gpuhist_dist.data.convert.targets import TargetError
from gpuhist_dist.errors import DataError
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs.batches import Cutter
from gpuhist_dist.jobs.conversion import Origin, Read
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.preparation import Prepared, prepare
from gpuhist_dist.jobs.spec import TrainJob


def train_job(job: TrainJob, place: Executor, destination: Destination) -> Outcome:
    prepared = prepare(job, place)
    params, patience = prepared.task.params, job.early_stopping_rounds
    try:
        with place.monitor:
            booster = place.train(
                params,
                prepared.matrices["train"],
                job.rounds,
                evals=[(matrix, name) for name, matrix in prepared.matrices.items()],
                callbacks=[EarlyStopping(rounds=patience, save_best=True)] if patience else [],
                verbose_eval=False,
            )
    except TargetError as error:
        raise _in_the_files(error, prepared, place) from None
    booster.set_attr(**prepared.attributes)
    with destination.open() as file:
        file.write(booster.save_raw("json" if destination.suffix == ".json" else "ubj"))
    rounds, history = booster.num_boosted_rounds(), booster._history
    if patience and history:
        trained = max(len(values) for metrics in history.values() for values in metrics.values())
        place.monitor.note(f"The model ends at round {rounds:,}, the best of {trained:,}")
    scores = {
        name: {metric: values[rounds - 1] for metric, values in metrics.items()}
        for name, metrics in history.items()
    }
    return Outcome(destination.location, prepared.n_rows, params.objective, rounds, scores, history)


def _in_the_files(error: TargetError, prepared: Prepared, place: Executor) -> DataError:
    """Training counts rows after some were dropped, held out or moved: find the fault again."""
    for cutter, data in prepared.files:
        first_weights: dict[int, float] = {}
        found = place.stream(functools.partial(_targets, cutter), data.reads, data.origins)
        for origin, targets in zip(data.origins, found, strict=True):
            if error.field == "label":
                same = targets["label"].astype(np.float32) == np.float32(error.value)
                rows = np.flatnonzero(same).tolist()
            else:
                rows = _other_weights(targets, first_weights)
            if rows:
                name = getattr(cutter.roles, error.field)
                return DataError(
                    f"{origin.place(rows[0])}: the {error.field}, column {name!r}, "
                    f"is {targets[error.field][rows[0]]:g}; {error.reason}"
                )
    return error


def _targets(cutter: Cutter, read: Read, origin: Origin) -> dict[str, NDArray[Any]]:
    return cutter.targets(read(), origin)


def _other_weights(targets: dict[str, NDArray[Any]], first_weights: dict[int, float]) -> list[int]:
    """The rows whose weight is not that of their query's first row."""
    weights = targets["weight"]
    queries = targets.get("qid", np.zeros(len(weights)))
    return [
        row
        for row in np.flatnonzero(~np.isnan(targets["label"])).tolist()
        if first_weights.setdefault(queries[row], weights[row]) != weights[row]
    ]
