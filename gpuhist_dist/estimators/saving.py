"""What an estimator adds to its model's file, and takes from it again."""

import warnings
from typing import Any

import numpy as np

from gpuhist_dist.booster import Booster
from gpuhist_dist.errors import GPUHistWarning, ModelError
from gpuhist_dist.estimators.parameters import EstimatorParams
from gpuhist_dist.model import attributes
from gpuhist_dist.params import Params

# The files that each type of estimator refuses. A ranker may load a regressor's, whose predictions
# do order rows. The reverse fails, since a ranker's scores are not on the scale of its labels.
REFUSED_TYPES = {"regressor": ("classifier", "ranker"), "ranker": ("classifier",)}
TYPE_BY_OBJECTIVE = {"binary": "classifier", "multi": "classifier", "rank": "ranker"}


def is_default(estimator: EstimatorParams, name: str) -> bool:
    value = getattr(estimator, name)
    if name == "missing":
        return value is None or bool(np.isnan(value))
    return value is estimator._defaults[name]


def with_settings(booster: Booster, estimator: EstimatorParams, own_type: str | None) -> Booster:
    """A copy whose attributes say what saved it, and how that reads its data."""
    settings: dict[str, Any] = {}
    if not is_default(estimator, "missing"):
        settings["missing"] = float(estimator.missing)
    # The result of `get_categories` says no more than the model's own categories do.
    if (types := estimator.feature_types) is not None and not isinstance(types, dict):
        settings["feature_types"] = types if isinstance(types, str) else list(map(str, types))
    if not estimator.enable_categorical:
        settings["enable_categorical"] = False
    booster = booster.copy()
    booster.set_attr(
        **{attributes.DATA_SETTINGS: attributes.encode(settings) if settings else None}
    )
    if own_type:
        booster.set_attr(**{attributes.ESTIMATOR: attributes.encode({"_estimator_type": own_type})})
    return booster


def stored_settings(booster: Booster) -> dict[str, Any]:
    """The estimator's parameters that a file holds, but for the objective's name."""
    model, defaults = booster._ensemble, vars(Params())
    settings = {k: value for k, value in model.objective_params.items() if value != defaults[k]}
    # A frame's dtypes show which columns are categorical. Only plain codes need feature_types.
    if (model.schema.types or ()).count("c") > len(model.schema.categories):
        settings["feature_types"] = booster.feature_types
    return settings | attributes.data_settings(model)


def check_type(booster: Booster, own_type: str | None, own_objective: Any) -> None:
    """Refuse a model whose predictions would mean something else to this type of estimator."""
    model = booster._ensemble
    if own_type == "classifier" and not attributes.is_classifier(model):
        raise ModelError(f"a classifier cannot load a model of {model.objective}")
    refused = REFUSED_TYPES.get(own_type or "", ())
    saved_by = attributes.estimator_type(model)
    if saved_by in refused:
        raise ModelError(
            f"a {own_type} cannot load the file of a {saved_by}; "
            f"load it with a {saved_by}, or with Booster(model_file=...)"
        )
    # A Booster's file names no estimator, and any estimator may be given any objective.
    likely = TYPE_BY_OBJECTIVE.get(model.objective.partition(":")[0])
    if saved_by is None and likely in refused and own_objective != model.objective:
        warnings.warn(
            f"this {own_type} has loaded a model of {model.objective}, which is usually a "
            f"{likely}'s; if that is meant, construct it with objective={model.objective!r}",
            GPUHistWarning,
            stacklevel=3,
        )
