"""Labels, weights and the rest of what goes with each row: converted and checked."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuhist_dist.backend import Array, streams, to_host
from gpuhist_dist.backend.array_functions import on_its_gpu
from gpuhist_dist.data.convert import queries
from gpuhist_dist.data.convert.arrays import (
    array_module,
    as_array,
    as_numbers,
    concatenate,
    describe_cell,
    take,
    to_float32,
)
from gpuhist_dist.data.convert.sparse import is_sparse
from gpuhist_dist.data.convert.tables import as_frame, unwrapped
from gpuhist_dist.data.shard import Targets
from gpuhist_dist.errors import DataError

FIELDS = tuple(field.name for field in dataclasses.fields(Targets))
MATRICES = ("label", "base_margin")
NO_TARGETS = Targets()
BOUNDS = ("label_lower_bound", "label_upper_bound")


class TargetError(DataError):
    """A label or weight that a loss or a metric refuses. A job finds its file and row by these."""

    def __init__(self, message: str, field: str = "", value: str = "") -> None:
        super().__init__(message)
        self.field, self.value, self.reason = field, value, message.partition("; ")[2]


def read_targets(
    given: Mapping[str, Any], n_rows: int, first_row: int = 0, known: Targets | None = None
) -> Targets:
    """Copies of the entries of `given` that are not None, replacing those of `known`.

    `group`, the sizes of the queries, may stand for `qid`.
    """
    targets = known or NO_TARGETS
    if all(value is None for name, value in given.items() if name != "data"):
        return targets
    for name in FIELDS:
        _check_pairing(unwrapped(given.get("data")), given.get(name), name)
    if given.get("group") is not None:
        if given.get("qid") is not None:
            raise DataError("give either group or qid, not both")
        sizes = to_host(_vector(_values(given["group"], "group"), "group"))
        targets = dataclasses.replace(targets, qid=queries.from_sizes(sizes, n_rows, first_row))
    elif given.get("qid") is not None:
        qid = queries.as_ids(_vector(_values(given["qid"], "qid"), "qid"), first_row)
        targets = dataclasses.replace(targets, qid=_sized(qid, "qid", n_rows))
    fresh = {
        name: _floats(_values(given[name], name), name, n_rows, first_row, targets.qid)
        for name in FIELDS
        if name != "qid" and given.get(name) is not None
    }
    for name, values in fresh.items():
        _check_values(values, name, first_row)
    streams.finish(targets.qid, *fresh.values())
    return dataclasses.replace(targets, **fresh)


def mispaired(name: str, other: str) -> DataError:
    return DataError(
        f"{name} has the same index values as {other}, in another order, so rows would "
        "be mispaired; take both from one frame, or sort both by their index"
    )


def _check_pairing(data: Any, values: Any, name: str) -> None:
    if not (hasattr(data, "iloc") and hasattr(values, "iloc")):
        return
    indexes = data.index, values.index
    if type(indexes[0]) is type(indexes[1]) and indexes[0].equals(indexes[1]):
        return
    # cuDF's indexes cannot count their values, and equal none of pandas'.
    rows, others = (one.to_pandas() if hasattr(one, "to_pandas") else one for one in indexes)
    if rows.equals(others):
        return
    rows, others = rows.value_counts(), others.value_counts()
    if len(rows) == len(others) and rows.equals(others.reindex(rows.index)):
        raise mispaired(name, "data")


def join_targets(parts: Sequence[Targets]) -> Targets:
    if len(parts) == 1:
        return parts[0]
    joined = {}
    for name in FIELDS:
        arrays = [getattr(part, name) for part in parts]
        if all(array is None for array in arrays):
            continue
        if any(array is None for array in arrays):
            raise DataError(f"{name} is given for some parts of the data but not for others")
        arrays = [array for array in arrays if len(array)] or arrays[:1]
        if len({array.shape[1:] for array in arrays}) > 1:
            raise DataError(f"{name} has more columns in some parts of the data than in others")
        joined[name] = concatenate(arrays)
    streams.finish(*joined.values())
    return Targets(**joined)


def take_targets(targets: Targets, rows: Array) -> Targets:
    present = {name: array for name in FIELDS if (array := getattr(targets, name)) is not None}
    taken = {name: take(array, rows) for name, array in present.items()}
    streams.finish(*taken.values())
    return Targets(**taken)


def read_feature_weights(
    given: Any, n_features: int, names: Sequence[str] | None
) -> tuple[float, ...] | None:
    if given is None:
        return None
    what = "feature_weights"
    weights = to_host(to_float32(as_numbers(_vector(_values(given, what), what), what)))
    if not len(weights):  # which clears them, as in XGBoost
        return None
    if len(weights) != n_features:
        raise DataError(f"{what} has {len(weights)} values, but there are {n_features} columns")
    # A pandas Series has an index, which may name the columns in another order.
    keys = [str(key) for key in given.keys()] if hasattr(given, "keys") else []  # noqa: SIM118
    if names and keys != list(names) and sorted(keys) == sorted(names):
        raise DataError(
            f"{what} are read in the order of the columns, but their index names the columns in "
            "another order; reorder them, or give their values alone"
        )
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise DataError(
            f"{what} must be finite and not negative, but is {weights[bad[0]]} for column {bad[0]}"
        )
    if not weights.any():
        raise DataError(f"{what} are all 0, so no column could be chosen")
    return tuple(weights.tolist())


def _values(given: Any, name: str) -> Array:
    if is_sparse(given):
        return given.toarray()
    frame = as_frame(given)
    if frame is None:
        return as_array(given, name)
    if not frame.shape[1]:
        raise DataError(f"{name} has no columns")
    with frame.on_its_stream():
        return _frame_values(frame, name)


def _frame_values(frame: Any, name: str) -> Array:
    columns = []
    for index in range(frame.shape[1]):
        column = frame.column(index, name)
        if column.is_categorical:
            encoded = column.encoded()
            values = encoded.objects(list(range(len(encoded.values))))
            columns.append(np.array([*values, None], object)[encoded.indices])
        else:
            columns.append(column.numbers())
    return columns[0] if len(columns) == 1 else array_module(columns[0]).stack(columns, axis=1)


def _vector(values: Array, name: str) -> Array:
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim != 1:
        raise DataError(f"{name} must have one dimension, but has shape {values.shape}")
    return values


def _sized(values: Array, name: str, n_rows: int) -> Array:
    if len(values) != n_rows:
        raise DataError(f"{name} has {len(values):,} rows, but the data has {n_rows:,}")
    return values


@on_its_gpu
def _floats(values: Array, name: str, n_rows: int, first_row: int, qid: Array | None) -> Array:
    if name not in MATRICES:
        values = _vector(values, name)
    elif values.ndim not in (1, 2) or values.shape[1:] == (0,):
        raise DataError(f"{name} must be a vector or a matrix, but has shape {values.shape}")
    values = to_float32(as_numbers(values, name, first_row), copy=True)
    if name == "weight" and qid is not None and len(values) != n_rows:
        return queries.spread_over_rows(values, qid)
    if name == "label" and n_rows > 1 and values.shape == (1, n_rows):  # as `np.matrix` has it
        values = values[0]
    if name in MATRICES and values.ndim == 1:
        # XGBoost also takes the margins of several outputs as one flat vector.
        flat = name == "base_margin" and 0 < n_rows < len(values) and len(values) % n_rows == 0
        values = values.reshape(n_rows, -1) if flat else values.reshape(len(values), 1)
    return array_module(values).ascontiguousarray(_sized(values, name, n_rows))


@on_its_gpu
def _check_values(array: Array, name: str, first_row: int) -> None:
    """A sum shows any NaN or infinity, and CuPy needs to compile no kernel for it."""
    with np.errstate(all="ignore"):
        finite = not len(array) or math.isfinite(float(array.sum()))
    if not finite or (name == "weight" and len(array) and float(array.min()) < 0):
        _refuse_first_fault(name, array, first_row)


def _refuse_first_fault(name: str, array: Array, first_row: int) -> None:
    xp = array_module(array)
    if name in BOUNDS:
        bad, rule = xp.isnan(array), "a number, or infinite where there is no bound"
    elif name == "weight":
        bad, rule = ~xp.isfinite(array) | (array < 0), "finite and not negative"
    else:
        bad, rule = ~xp.isfinite(array), "a finite number within float32's range"
    if bad.any():
        first = int(bad.argmax())
        value = float(array.reshape(-1)[first])
        several = array.ndim == 2 and array.shape[1] > 1
        index = divmod(first, array.shape[1]) if several else (first,)
        found = "NaN (missing)" if math.isnan(value) else f"{value:g}"
        raise DataError(
            f"{name} is {found} at {describe_cell(index, first_row)}, but must be {rule}"
        )
