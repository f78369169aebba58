"""Our parameters as XGBoost takes them, where it would not understand our own values."""

import contextlib
import json
from typing import Any

from gpuhist_dist.backend import gpu_problem
from gpuhist_dist.data.limits import MAX_COLUMNS
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.metrics.names import names_for
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.params import Params
from gpuhist_dist.tree.features import interaction_sets, monotone_directions


def for_xgboost(params: Params, schema: Schema) -> dict[str, Any]:
    """A real device, the default metric by name, and constraints by the columns' indices."""
    values: dict[str, Any] = {
        "eval_metric": params.eval_metric or names_for(params),
        "interaction_constraints": "",
        "monotone_constraints": (),
        "quantile_alpha": list(params.quantile_alpha),
        "expectile_alpha": list(params.expectile_alpha),
        "seed": (params.seed + 2**63) % 2**64 - 2**63,
    }
    if params.device == "auto":
        values["device"] = "cpu" if gpu_problem() else "cuda:0"
    # Names cannot be looked up before the model has columns, and training reports wrong ones.
    schema = schema if schema.n_features else Schema(_columns_needed(params))
    with contextlib.suppress(ParameterError):
        if params.monotone_constraints:
            directions = monotone_directions(params, schema).tolist()
            values["monotone_constraints"] = f"({','.join(map(str, directions))})"
    with contextlib.suppress(ParameterError):
        if params.interaction_constraints:
            sets = [members.nonzero()[0].tolist() for members in interaction_sets(params, schema)]
            values["interaction_constraints"] = json.dumps(sets)
    return values


def _columns_needed(params: Params) -> int:
    indices = [key for keys in params.interaction_constraints for key in keys]
    counts = [key + 1 for key in indices if isinstance(key, int) and key < MAX_COLUMNS]
    return max([len(params.monotone_constraints), *counts])
