"""What we add to XGBoost's file. It goes into attributes, which XGBoost keeps and ignores."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from gpuhist_dist.errors import ModelError
from gpuhist_dist.model.ensemble import Ensemble

FORMAT = "gpuhist_format"
TIMES = "gpuhist_times"
CLASSES = "gpuhist_classes"
FILE_COLUMNS = "gpuhist_file_columns"
DATA_SETTINGS = "gpuhist_data"
ESTIMATOR = "scikit_learn"  # XGBoost's own, which its estimators write and check
# Written from other fields of the model, so a Booster neither lists them nor lets users set them.
RESERVED = (FORMAT, TIMES)

Value = TypeVar("Value")


class _DataSettings(BaseModel):
    missing: float | None = None
    feature_types: str | list[str] | None = None
    enable_categorical: bool | None = None


def encode(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def decode(key: str, text: str, shape: type[Value]) -> Value:
    try:
        return TypeAdapter(shape).validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]["msg"]
        raise ModelError(f"the model's attribute {key} is damaged: {fault}") from None


def classes(ensemble: Ensemble) -> list[Any] | None:
    """The label of each class, unless that is its number."""
    if CLASSES not in ensemble.attributes:
        return None
    labels = decode(CLASSES, ensemble.attributes[CLASSES], list[Any])
    count = max(ensemble.num_class, 2)
    mixed = len({isinstance(label, str) for label in labels}) > 1
    if len(labels) != count or mixed or any(isinstance(label, list) for label in labels):
        raise ModelError(f"the model's attribute {CLASSES} must be a list of {count} classes")
    return labels


def data_settings(ensemble: Ensemble) -> dict[str, Any]:
    """How the estimator that saved the model reads its data, where that is not the default."""
    text = ensemble.attributes.get(DATA_SETTINGS, "{}")
    return decode(DATA_SETTINGS, text, _DataSettings).model_dump(exclude_none=True)


def is_classifier(ensemble: Ensemble) -> bool:
    """By its objective or, since a classifier may be given any objective, by its attributes."""
    by_objective = ensemble.objective.startswith(("binary:", "multi:", "reg:logistic"))
    return by_objective or estimator_type(ensemble) == "classifier"


def estimator_type(ensemble: Ensemble) -> str | None:
    """What saved the model, if the file tells: "classifier", "regressor" or "ranker"."""
    text = ensemble.attributes.get(ESTIMATOR, "")
    for name in ("classifier", "regressor", "ranker"):
        if f'"{name}"' in text:  # XGBoost's releases differ in the keys around it
            return name
    return "classifier" if CLASSES in ensemble.attributes else None
