"""A tuning job: from files to the file of the best model."""

from typing import Any

from gpuhist_dist.data.files.column_types import ExpectedType
from gpuhist_dist.data.files.conversion import stored_as
from gpuhist_dist.errors import DataError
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
    options |= {field: _fold_column(job, field, prepared) for field in ("groups", "time")}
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


def _fold_column(job: TuneJob, field: str, prepared: TrainingData) -> Any:
    """The name of a feature, or the values of any other column."""
    if (given := getattr(job, field)) is None:
        return None
    files = prepared.files
    if (name := files.source.find(given, field)) in files.roles.features:
        return name
    cells = files.read_column(name)[name]
    if field == "time" and stored_as(cells.type) is ExpectedType.TEXT:
        raise DataError(f"time: column {name!r} holds text, where numbers or dates are needed")
    return cells.to_pandas()
