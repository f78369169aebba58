"""Sets or clears the labels, weights and other fields of a matrix that has its rows."""

import dataclasses
from typing import Any

from gpuhist_dist.data.convert.targets import FIELDS, read_targets
from gpuhist_dist.data.shard import Shard


def set_fields(shard: Shard, fields: dict[str, Any]) -> None:
    """As in XGBoost, an empty value clears its field, and weights may come before their queries.

    An error leaves the shard as it was.
    """
    given = {name: fields.get(name) for name in ("data", "group", *FIELDS)}
    targets, waiting = shard.targets, shard.query_weights
    if given["weight"] is not None:
        waiting = None
    for name in ("group", *FIELDS):
        if shard.n_rows and length_of(given[name]) == 0:
            given[name] = None
            targets = dataclasses.replace(targets, **{"qid" if name == "group" else name: None})
    if any(each is not None for each in (given["group"], given["qid"], targets.qid)):
        if waiting is not None:
            given["weight"], waiting = waiting, None
    elif (count := length_of(given["weight"])) and count < shard.n_rows:
        waiting = read_targets({"weight": given.pop("weight")}, count).weight
        targets = dataclasses.replace(targets, weight=None)
    shard.targets = read_targets(given, shard.n_rows, known=targets)
    shard.query_weights = waiting


def length_of(values: Any) -> int | None:
    if shape := getattr(values, "shape", None):
        return shape[0] if isinstance(shape[0], int) else None
    return len(values) if hasattr(values, "__len__") and shape is None else None
