"""Tuning in this process."""

from collections.abc import Mapping
from typing import Any

from gpuhist_dist.backend import open_backend
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.params import ParamsLike
from gpuhist_dist.training.custom import CustomMetric
from gpuhist_dist.training.fold_matrices import in_training_order
from gpuhist_dist.training.local import refuse_several_workers
from gpuhist_dist.tuning.journal import SearchJournal
from gpuhist_dist.tuning.plan import SearchPlan
from gpuhist_dist.tuning.result import TuneResult
from gpuhist_dist.tuning.search import Search


def tune(
    params: ParamsLike,
    dmatrix: DMatrix,
    trials: int = 32,
    *,
    space: Mapping[str, Any] | None = None,
    metric: str | CustomMetric | None = None,
    maximize: bool | None = None,
    time_budget: float | None = None,
    max_trees: int | None = None,
    nfold: int = 5,
    stratified: bool | None = None,
    groups: Any = None,
    time: Any = None,
    folds: Any = None,
    verbose: bool = True,
) -> TuneResult:
    """Search for good parameters by cross-validation, and blend the best trials into one model.

    Args:
        params: What all trials share, such as the objective and constraints. Its `seed` decides
            the folds and the trials. With `checkpoint_dir`, the same call again resumes.
        trials: How many settings to try. The first is a recipe that suits most tables.
        space: What to search instead of the built-in space. It gives each parameter a list of
            values, `(low, high)` or `(low, high, "log")`. The others follow the recipe.
        metric: What to judge by: a metric's name, or a function as `train`'s `custom_metric`.
            When unset it is the last of `eval_metric`, or the objective's own.
        maximize: Whether higher is better. Told by the metric's name when unset.
        time_budget: Seconds after which all trials stop where they are.
        max_trees: The most trees that the result may have.
        nfold, stratified, groups, time, folds: As in `cv`. Classes are stratified when unset.
        verbose: Print a line for each trial.

    An exception in mid-run, such as KeyboardInterrupt, has the best so far as its `.result`, and
    that one's model as `.booster`.
    """
    plan = SearchPlan.of_arguments(locals())
    if not isinstance(dmatrix, DMatrix):
        raise TypeError(f"dmatrix must be a gpuhist_dist DMatrix, not {type(dmatrix)}")
    refuse_several_workers(plan.params)
    backend = open_backend(plan.params.device, plan.params.nthread)
    whole, order = in_training_order(dmatrix)
    with SearchJournal(plan, whole.batches, order, backend, dmatrix._files) as journal:
        with backend:
            search = Search(plan, order, journal.progress, journal.seconds_left())
            search.run(whole, backend, SingleRank(), journal.record)
        return journal.finish()
