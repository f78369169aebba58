"""The losses that training minimises, and how margins become predictions."""

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.objectives.catalogue import Objective, objective_for
from gpuhist_dist.objectives.labels import Labels
from gpuhist_dist.objectives.loss import Loss
from gpuhist_dist.params import Params

__all__ = ["Loss", "Objective", "bind", "objective_for"]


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
    labels = Labels(shard, backend, group)
    loss = (Loss if custom else objective.loss)(objective, params, labels)
    labels.check_base_margin(loss.n_outputs)
    return loss
