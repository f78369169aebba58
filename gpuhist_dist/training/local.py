"""Training in this process."""

from collections.abc import Sequence
from typing import Any

from gpuhist_dist.booster import Booster
from gpuhist_dist.callback import History, TrainingCallback
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.params import Params, ParamsLike, parse_params
from gpuhist_dist.tracking import tracked
from gpuhist_dist.training.custom import CustomMetric, CustomObjective
from gpuhist_dist.training.journal import Journal, tracked_params
from gpuhist_dist.training.loop import run


def train(
    params: ParamsLike,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: History | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Train a model, as `xgboost.train` does.

    Args:
        params: A dict, or a list of pairs, of training parameters.
        dtrain: The training rows.
        num_boost_round: How many rounds to add.
        evals: Pairs of a matrix and its name, scored after every round.
        obj: A function `(margins, dtrain) -> (gradient, hessian)` to use as the loss.
        maximize: Whether early stopping wants its metric high. Told by its name when unset.
        early_stopping_rounds: Stop when the last metric of the last evaluation set has not
            improved for this many rounds. The model keeps them, and has `best_iteration`.
        evals_result: A dict to fill with the scores, by evaluation set and metric.
        verbose_eval: Print the scores every round, every so many rounds, or never.
        xgb_model: A model to add to: a Booster of ours or XGBoost's, a file, or its bytes.
        callbacks: Instances of `gpuhist_dist.callback.TrainingCallback`, or of XGBoost's.
        custom_metric: A function `(predictions, matrix) -> (name, score)`, or a list of such
            pairs. It is given margins when `obj` is set.

    An exception in mid-run, such as KeyboardInterrupt, has the model so far as its `.booster`.
    """
    params = parse_params(params)
    refuse_several_workers(params)
    with tracked() as fit:
        fit.begin(tracked_params(params, num_boost_round, early_stopping_rounds))
        with Journal(params, num_boost_round) as journal:
            booster = run(
                params,
                dtrain,
                num_boost_round,
                evals=evals,
                obj=obj,
                maximize=maximize,
                early_stopping_rounds=early_stopping_rounds,
                verbose_eval=verbose_eval,
                xgb_model=xgb_model,
                callbacks=callbacks,
                custom_metric=custom_metric,
                resume=journal.progress,
                emit=journal.record,
            )
        if dtrain._files:
            dtrain._files.describe_in(booster._ensemble)
        fit.model = booster
    if evals_result is not None:
        evals_result.update(booster._history)
    return booster


def refuse_several_workers(params: Params) -> None:
    if isinstance(params.workers, int) and params.workers > 1:
        raise ParameterError(
            f"workers={params.workers}, but this process is the only worker; train on a cluster "
            "with gpuhist_dist.dask"
        )
