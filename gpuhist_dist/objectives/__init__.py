"""The losses that training minimises, and how margins become predictions."""

import warnings

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import GPUHistWarning, ParameterError
from gpuhist_dist.model.objective_format import BLOCKS
from gpuhist_dist.objectives.catalogue import Objective, objective_for
from gpuhist_dist.objectives.labels import Labels
from gpuhist_dist.objectives.loss import EmptyLoss, Loss
from gpuhist_dist.params import Params

__all__ = ["Loss", "Objective", "bind", "objective_for"]

_OWN_PARAMS = {key for _, block in BLOCKS.values() for key in block} - {"max_delta_step"}
_ALSO_READ_BY = {
    "huber_slope": "mphe",
    "quantile_alpha": "quantile",
    "expectile_alpha": "expectile",
    "aft_loss_distribution": "aft-nloglik",
    "aft_loss_distribution_scale": "aft-nloglik",
    "ndcg_exp_gain": "ndcg",
}


def bind(
    params: Params, shard: Shard, backend: Backend, group: Group, *, custom: bool = False
) -> Loss:
    """Check the training rows for `params.objective`, and get ready to compute its gradients.

    With `custom`, the caller has its own gradients: any labels will do, and base_score is 0.5
    unless it is given.
    """
    objective = objective_for(params.objective, vars(params))
    multiclass = objective.name.startswith("multi:")
    if multiclass and params.num_class < 2:
        raise ParameterError(f"{objective.name} needs num_class, which must be at least 2")
    if params.num_class > 1 and not (multiclass or custom):
        raise ParameterError(
            f"num_class={params.num_class} needs multi:softprob or multi:softmax, "
            f"not {objective.name}"
        )
    for key, value in objective.params.items():
        if value == ():
            raise ParameterError(f"{objective.name} needs {key}, such as 0.5 or [0.1, 0.5, 0.9]")
    if not (custom or group.rank):
        _warn_of_unused_params(params, objective)
    labels = Labels(shard, backend, group)
    kind = Loss if custom else objective.loss if labels.total_rows else EmptyLoss
    loss = kind(objective, params, labels)
    labels.check_base_margin(loss.n_outputs)
    return loss


def _warn_of_unused_params(params: Params, objective: Objective) -> None:
    """Not an error, since scripts for XGBoost often set one for several objectives."""
    for key in sorted(_OWN_PARAMS - BLOCKS[objective.name][1].keys()):
        changed = getattr(params, key) != Params.model_fields[key].default
        if changed and not any(
            name.startswith(_ALSO_READ_BY.get(key, ())) for name in params.eval_metric
        ):
            warnings.warn(f"{key} has no effect on {objective.name}", GPUHistWarning, stacklevel=1)
