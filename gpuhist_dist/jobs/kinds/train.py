"""A training job: from files to a model's file."""

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import EarlyStopping
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.preparation import bad_targets_located, prepare
from gpuhist_dist.jobs.spec import TrainJob
from gpuhist_dist.terminal import counted


def run(job: TrainJob, executor: Executor, destination: Destination) -> Outcome:
    base = _base_model(job, executor)
    earlier = 0 if base is None else base.num_boosted_rounds()
    prepared = prepare(job, executor, base)
    params, patience = prepared.task.params, job.early_stopping_rounds
    with bad_targets_located(prepared, executor), executor.monitor:
        booster = executor.train(
            params,
            prepared.matrices["train"],
            job.rounds,
            evals=[(matrix, name) for name, matrix in prepared.matrices.items()],
            callbacks=[EarlyStopping(rounds=patience, save_best=True)] if patience else [],
            verbose_eval=False,
            xgb_model=base,
        )
    destination.write_booster(booster)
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
