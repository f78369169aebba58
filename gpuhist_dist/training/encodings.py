"""Chooses each model's encoding of categories."""

from collections.abc import Hashable

from gpuhist_dist.data.shard import Shard
from gpuhist_dist.encoding.base import Encoding
from gpuhist_dist.encoding.sums import weighted_residuals
from gpuhist_dist.encoding.target import TargetEncoding
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.objectives import Loss
from gpuhist_dist.training.evaluation import model_margins


class Encodings:
    """The encodings made so far, so that models of the same rows share statistics and bins."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Encoding] = {}

    def find(
        self, given: Shard, shard: Shard, ensemble: Ensemble, loss: Loss, custom: bool
    ) -> Encoding:
        """`shard` is the `given` one in the model's schema. `custom` is of the objective."""
        params, objective = loss.params, loss.objective
        plain = params.category_encoding == "partition" or params.process_type == "update"
        if plain or "c" not in (shard.schema.types or ()):
            return Encoding(shard)
        residuals_follow = objective.name, repr(objective.params), ensemble.base_score, custom
        if (key := (given, params.seed, params.max_bin, *residuals_follow)) not in self._made:
            margins = model_margins(ensemble, shard, loss.backend, rounds=0)
            self._made[key] = TargetEncoding(shard, loss, weighted_residuals(loss, margins, custom))
        return self._made[key]
