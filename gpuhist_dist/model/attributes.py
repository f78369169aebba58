"""What we add to XGBoost's file. It goes into attributes, which XGBoost keeps and ignores."""

import json
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from gpuhist_dist.errors import ModelError
from gpuhist_dist.model.ensemble import Ensemble

FORMAT = "gpuhist_format"
TIMES = "gpuhist_times"
CLASSES = "gpuhist_classes"
FILE_COLUMNS = "gpuhist_file_columns"
# These two are the file's own fields, and no attributes of a Booster.
RESERVED = (FORMAT, TIMES)

Value = TypeVar("Value")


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
