"""Class labels of any type, and the numbers 0, 1, 2... that stand for them in a model."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhist_dist.backend import on_device, to_host
from gpuhist_dist.booster import Booster
from gpuhist_dist.data.convert.arrays import array_module, as_array
from gpuhist_dist.data.convert.sparse import is_sparse
from gpuhist_dist.errors import DataError
from gpuhist_dist.model import attributes
from gpuhist_dist.params import MAX_CLASSES


def on_host(values: Any) -> Any:
    return values.to_pandas() if _is_cudf(values) else to_host(_array(values))


def _is_cudf(values: Any) -> bool:
    return type(values).__module__.startswith("cudf")


def _array(labels: Any) -> Any:
    if is_sparse(labels):
        return labels.toarray()
    if _is_cudf(labels):
        numeric = getattr(getattr(labels, "dtype", None), "kind", "O") in "biuf"
        labels = labels.values if numeric and not labels.has_nulls else labels.to_pandas()
    return as_array(labels, "y")


def distinct(labels: Any) -> NDArray[Any]:
    """The sorted labels that occur."""
    values = _array(labels).reshape(-1)
    if on_device(values):
        found = to_host(array_module(values).unique(values))
    else:
        found = pd.unique(values.astype(object) if values.dtype.kind in "US" else values)
    if pd.isna(found).any():
        raise DataError("y contains NaN: each row needs a class")
    if found.dtype.kind == "O":
        if len({isinstance(label, str) for label in found}) > 1:
            raise DataError("Unknown label type: y mixes text and numbers")
        typed = np.array(found.tolist())
        found = found if typed.dtype.kind == "U" and values.dtype.kind == "O" else typed
    if found.dtype.kind == "f" and len(
        fractional := found[np.isinf(found) | (found != found.round())]
    ):
        raise DataError(
            f"Unknown label type: continuous. y holds {fractional[0]}, "
            "but a classifier needs classes"
        )
    if found.dtype.kind not in "biufUO":
        raise DataError(f"Unknown label type: classes must be numbers or text, not {found.dtype}")
    if len(found) > MAX_CLASSES:
        raise DataError(f"y has {len(found):,} classes, and the limit is {MAX_CLASSES:,}")
    return np.sort(found)


def are_codes(classes: NDArray[Any]) -> bool:
    return classes.dtype.kind in "iuf" and np.array_equal(classes, np.arange(len(classes)))


def encode(labels: Any, classes: NDArray[Any]) -> Any:
    """Each label's position among the classes."""
    values = _array(labels)
    if on_device(values) and are_codes(classes):
        return values  # training checks them where they are
    flat = to_host(values).reshape(-1)
    codes = pd.Index(classes).get_indexer(flat)
    if (codes < 0).any():
        raise DataError(
            f"y holds {flat[codes < 0][:1].tolist()[0]!r}, "
            f"which is not among the {len(classes)} classes of training"
        )
    return array_module(values).asarray(codes.astype(np.float32).reshape(values.shape))


def store(booster: Booster, classes: NDArray[Any]) -> None:
    """Classes 0, 1, 2... are not stored, so that the model equals the one that `train` makes."""
    if not (are_codes(classes) and attributes.is_classifier(booster._ensemble)):
        booster.set_attr(**{attributes.CLASSES: attributes.encode(classes.tolist())})


def stored(booster: Booster) -> NDArray[Any]:
    model = booster._ensemble
    return np.array(attributes.classes(model) or range(max(model.num_class, 2)))
