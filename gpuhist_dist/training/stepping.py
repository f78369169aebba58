"""`Booster.update`, `boost` and `eval_set`: one step of a session at a time."""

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
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.params import Params, ParamsLike, parse_params
from gpuhist_dist.training.continuation import new_ensemble
from gpuhist_dist.training.custom import CustomMetric, CustomObjective, refuse_names
from gpuhist_dist.training.evaluation import checked_evals
from gpuhist_dist.training.learner import ADJUSTABLE, ModelSpec
from gpuhist_dist.training.progress import Scores, differences
from gpuhist_dist.training.session import Session

# Each booster's session, kept between calls of `update`, and what it was made for. The session
# has a Booster of its own, since a reference to the key would keep both alive for ever.
_sessions: weakref.WeakKeyDictionary[Booster, tuple[Session, Any]] = weakref.WeakKeyDictionary()
# For `process_type="update"`: the model that a booster held at first, and the trees updated so far.
_originals: weakref.WeakKeyDictionary[Booster, tuple[Ensemble, list[Tree]]]
_originals = weakref.WeakKeyDictionary()


def blank_model(params: Params, matrix: DMatrix) -> Ensemble:
    """A model of no trees for these columns, whose margins a first `boost` starts from."""
    with open_backend(params.device, params.nthread) as backend:
        loss = objectives.bind(params, matrix._shard, backend, SingleRank(), custom=True)
        return new_ensemble(matrix._shard, loss)


def update(
    booster: Booster, dtrain: DMatrix, obj: CustomObjective | None, keep_row_order: bool = False
) -> None:
    if not isinstance(dtrain, DMatrix):
        raise TypeError(f"dtrain must be a gpuhist_dist DMatrix, not {type(dtrain)}")
    refuse_names(obj, None)
    params, usage = _params_of(booster), (dtrain, not obj, keep_row_order, threading.get_ident())
    # Taken out meanwhile, so that a round that fails leaves no half-updated margins behind.
    session, made_for = _sessions.pop(booster, (None, None))
    if (
        session is None
        or made_for != (booster._ensemble, usage)
        or differences(session.learners[0].spec.params, params).keys() - ADJUSTABLE
    ):
        # A built-in objective estimates the intercept in its first round, as it does in `train`.
        has_intercept = booster.num_boosted_rounds() or (obj and booster.num_features())
        ensemble = booster._ensemble if has_intercept else None
        original, updated = _originals.get(booster, (None, None))
        if params.process_type == "default":
            original = None
        elif updated != booster._ensemble.trees:
            original, ensemble = booster._ensemble, booster._ensemble.without_trees()
        spec = ModelSpec(params, dtrain, (), ensemble, bool(obj), keep_row_order=keep_row_order)
        spec = spec._replace(original=original)
        with open_backend(params.device, params.nthread) as backend:
            session = Session([spec], backend, SingleRank())
        weakref.finalize(session, session.learners[0].close)
    own = session.learners[0].booster
    own._params = params
    with session.backend:
        session.apply_changes()
        session.queue_rounds(obj)
        session.finish_round()
    own._ensemble.attributes, booster._ensemble = booster._ensemble.attributes, own._ensemble
    _sessions[booster] = session, (booster._ensemble, usage)
    _originals.pop(booster, None)
    if original := session.learners[0].spec.original:
        _originals[booster] = original, list(booster._ensemble.trees)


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
    params, evals = parse_params(params), checked_evals(evals)
    if not evals:
        return []
    spec = ModelSpec(params, None, evals, ensemble, custom_metric=custom_metric, raw_metric=raw)
    with open_backend(params.device, params.nthread) as backend:
        return Session([spec], backend, SingleRank()).score()[0]
