"""Training and scoring a round at a time, for `Booster.update`, `boost` and `eval_set`."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

from gpuhist_dist import objectives
from gpuhist_dist.backend import open_backend
from gpuhist_dist.booster import Booster
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.params import Params, ParamsLike, parse_params
from gpuhist_dist.training.custom import CustomMetric, CustomObjective
from gpuhist_dist.training.evaluation import EvaluationSet, checked_evals, start_scores
from gpuhist_dist.training.progress import Scores, differences
from gpuhist_dist.training.session import ADJUSTABLE, Trainer, new_ensemble


class Stepper:
    """Keeps a booster's margins and grower from one call of `update` to the next."""

    def __init__(self, booster: Booster, dtrain: DMatrix, custom: bool) -> None:
        params = _params_of(booster)
        holder: list[Any] = [None]  # the trainer must not refer back to the stepper
        self.objective = holder
        obj = (lambda margins, matrix: holder[0](margins, matrix)) if custom else None
        # A built-in objective estimates the intercept in its first round, as it does in `train`.
        model = _model(booster) if custom or booster.num_boosted_rounds() else None
        with open_backend(params.device, params.nthread) as backend:
            self.trainer = Trainer(params, dtrain, backend, SingleRank(), (), model, obj)
        weakref.finalize(self, self.trainer.close)
        self.made_for: tuple[Any, ...] = ()


_steppers: weakref.WeakKeyDictionary[Booster, Stepper] = weakref.WeakKeyDictionary()


def blank_model(params: Params, matrix: DMatrix) -> Ensemble:
    """A model of no trees for these columns, whose margins a first `boost` starts from."""
    with open_backend(params.device, params.nthread) as backend:
        loss = objectives.bind(params, matrix._shard, backend, SingleRank(), custom=True)
        return new_ensemble(matrix._shard, loss)


def update(booster: Booster, dtrain: DMatrix, objective: CustomObjective | None) -> None:
    if not isinstance(dtrain, DMatrix):
        raise TypeError(f"dtrain must be a gpuhist_dist DMatrix, not {type(dtrain)}")
    # Taken out meanwhile, so that a round that fails leaves no half-updated margins behind.
    stepper, params = _steppers.pop(booster, None), _params_of(booster)
    if (
        stepper is None
        or stepper.made_for != _situation(booster, dtrain, objective)
        or differences(stepper.trainer.booster._params, params).keys() - ADJUSTABLE
    ):
        stepper = Stepper(booster, dtrain, objective is not None)
    trainer = stepper.trainer
    stepper.objective[0], trainer.booster._params = objective, params
    with trainer.backend:
        trainer.finish_round(trainer.queue_round())
    grown = trainer.booster._ensemble
    grown.attributes, booster._ensemble = booster._ensemble.attributes, grown
    stepper.made_for = _situation(booster, dtrain, objective)
    _steppers[booster] = stepper


def _situation(booster: Booster, dtrain: DMatrix, objective: Any) -> tuple[Any, ...]:
    """All that the kept margins depend on. The trainer keeps these objects, and so their ids."""
    ensemble, shard = _model(booster), dtrain._shard
    rows = (dtrain, id(shard.targets), shard.schema, shard.feature_weights)
    return (*rows, ensemble, ensemble and ensemble.n_rounds, not objective, threading.get_ident())


def _model(booster: Booster) -> Ensemble | None:
    return booster._ensemble if booster.num_features() else None


def _params_of(booster: Booster) -> Params:
    stored = booster._ensemble.stored_params() if booster.num_boosted_rounds() else {}
    return parse_params(stored | booster._params.given())


def eval_set(
    booster: Booster, evals: Any, iteration: int, feval: CustomMetric | None, output_margin: bool
) -> str:
    scores = score_model(booster._trained, _params_of(booster), evals, feval, output_margin)
    return f"[{iteration}]" + "".join(f"\t{name}-{key}:{score!r}" for name, key, score in scores)


def score_model(
    ensemble: Ensemble | None,
    params: ParamsLike,
    evals: Sequence[tuple[DMatrix, str]],
    custom_metric: CustomMetric | None,
    raw: bool = False,
) -> Scores:
    """With no model, the rows are scored by their base margins."""
    params, sets = parse_params(params), []
    with open_backend(params.device, params.nthread) as backend:
        for matrix, name in checked_evals(evals):
            loss = objectives.bind(params, matrix._shard, backend, SingleRank(), custom=True)
            model = ensemble or new_ensemble(matrix._shard, loss)
            sets.append(EvaluationSet(matrix, name, model, loss, None, custom_metric, raw))
        return start_scores(sets)()
