"""The model that training adds rounds to: a new one, or one that exists."""

import warnings
from typing import Any

import numpy as np

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import GPUHistWarning, ParameterError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.objectives import Loss, objective_for
from gpuhist_dist.params import EXECUTION_PARAMS, Params, parse_params


def starting_model(xgb_model: Any) -> Booster | None:
    """`xgb_model` as a Booster of ours. A cluster's client calls this, since it has the file."""
    if hasattr(xgb_model, "get_booster"):
        xgb_model = xgb_model.get_booster()
    if xgb_model is None or isinstance(xgb_model, Booster):
        return xgb_model
    return Booster(model_file=xgb_model)


def continued(params: Params, model: Booster | None) -> tuple[Params, Ensemble | None]:
    """The parameters laid over those that the model remembers, and a copy of it to add to."""
    if model is None:
        return params, None
    ensemble = model._trained.copy()
    ensemble.forget_best_round()
    forgotten = EXECUTION_PARAMS | {"process_type", "updater"}  # as in XGBoost
    if params.process_type == "update":
        forgotten |= {"rate_drop", "one_drop"}
    remembered = {k: value for k, value in model._params.given().items() if k not in forgotten}
    return parse_params(ensemble.stored_params() | remembered | params.given()), ensemble


def new_ensemble(shard: Shard, loss: Loss) -> Ensemble:
    return Ensemble(
        shard.schema,
        loss.objective.name,
        loss.intercept(),
        num_class=loss.num_class,
        num_target=loss.num_target,
        objective_params=dict(loss.objective.params),
    )


def set_objective(ensemble: Ensemble, loss: Loss) -> None:
    """Make this the model's loss from now on, unless that would change what its trees mean."""
    if loss.n_outputs != ensemble.n_outputs:
        raise ParameterError(
            f"the model to continue has {ensemble.n_outputs} outputs, "
            f"but these parameters and labels make {loss.n_outputs}"
        )
    before = objective_for(ensemble.objective, ensemble.objective_params)
    if type(before.link) is not type(loss.objective.link):
        raise ParameterError(
            f"the model to continue was trained for {ensemble.objective}, "
            f"whose margins are on another scale than those of {loss.objective.name}"
        )
    if loss.params.base_score is not None and not ensemble.trees:
        ensemble.base_score = loss.intercept()
    elif loss.params.base_score is not None and not np.allclose(
        np.resize(loss.params.base_score, len(ensemble.base_score)), ensemble.base_score
    ):
        message = "base_score has no effect on a model that has trees: it keeps its intercept"
        warnings.warn(message, GPUHistWarning, stacklevel=1)
    ensemble.objective = loss.objective.name
    ensemble.objective_params = dict(loss.objective.params)
    ensemble.num_parallel_tree = loss.params.num_parallel_tree
