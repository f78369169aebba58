"""A training job: from files to a model's file."""

import json

from gpuhist_dist.callback import EarlyStopping
from gpuhist_dist.jobs.labels import CLASSES_ATTRIBUTE
from gpuhist_dist.jobs.monitor import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.places import Place
from gpuhist_dist.jobs.preparation import prepare
from gpuhist_dist.jobs.spec import TrainJob


def train_job(job: TrainJob, place: Place, destination: Destination) -> Outcome:
    prepared = prepare(job, place)
    task = prepared.task
    patience = job.early_stopping_rounds
    with place.monitor.watcher(job.rounds):
        booster = place.train(
            task.params,
            prepared.matrices["train"],
            job.rounds,
            evals=[(matrix, name) for name, matrix in prepared.matrices.items()],
            callbacks=[EarlyStopping(rounds=patience, save_best=True)] if patience else [],
            verbose_eval=False,
        )
    if task.classes:
        booster.set_attr(**{CLASSES_ATTRIBUTE: json.dumps(task.classes, ensure_ascii=False)})
    with destination.open() as file:
        file.write(booster.save_raw("json" if destination.suffix == ".json" else "ubj"))
    rounds, history = booster.num_boosted_rounds(), booster._history
    scores = {
        name: {metric: values[rounds - 1] for metric, values in metrics.items()}
        for name, metrics in history.items()
    }
    objective = task.params.objective
    return Outcome(destination.location, prepared.n_rows, objective, rounds, scores, history)
