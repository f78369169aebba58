"""A tuning job: from files to the file of the best model."""

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.executor import Executor
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.preparation import TrainingData, bad_targets_located, prepare
from gpuhist_dist.jobs.spec import TuneJob

OUT_OF_FOLD = "out-of-fold"


def run(job: TuneJob, executor: Executor, destination: Destination) -> Outcome:
    prepared = prepare(job, executor)
    params = prepared.task.params
    options = job.model_dump(include={"space", "metric", "time_budget", "max_trees", "nfold"})
    options |= {field: _feature(job, field, prepared) for field in ("groups", "time")}
    with bad_targets_located(prepared, executor), executor.monitor:
        result = executor.tune(params, prepared.matrices["train"], job.trials, **options)
    destination.write_booster(result.booster)
    return Outcome(
        destination.location,
        prepared.n_rows,
        params.objective,
        result.booster.num_boosted_rounds(),
        {OUT_OF_FOLD: {result.metric: result.score}},
        trials=result._rows,
    )


def _feature(job: TuneJob, field: str, prepared: TrainingData) -> str | None:
    if (given := getattr(job, field)) is None:
        return None
    name = prepared.files.source.find(given, field)
    if name not in prepared.files.roles.features:
        raise ParameterError(f"{field}: column {name!r} decides the folds, so it must be a feature")
    return name
