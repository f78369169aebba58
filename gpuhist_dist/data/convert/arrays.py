"""Arrays of any library as NumPy or CuPy arrays, left on the host or the GPU where they are."""

import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from gpuhist_dist.backend import Array, on_device, streams
from gpuhist_dist.backend.array_functions import on_its_gpu
from gpuhist_dist.data.column_batch import NOTHING_MISSING, convert_on_threads
from gpuhist_dist.errors import DataError

CELLS_CONVERTED_AT_ONCE = 2**24


def array_module(array: Array) -> ModuleType:
    if not on_device(array):
        return np
    import cupy

    return cupy


def as_array(data: Any, what: str) -> Array:
    """A view where the library allows one. `what` names the argument in errors."""
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.float64), np.nan)
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    library = type(data).__module__.partition(".")[0]
    if library == "cupy":
        return data
    if library == "dask":
        raise DataError(f"{what} is a Dask collection: use gpuhist_dist.dask, or compute() it")
    if getattr(data, "requires_grad", False):
        data = data.detach()
    if (array := streams.import_array(data)) is not None:
        return array
    only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
    try:
        return np.from_dlpack(data) if only_dlpack else np.asarray(data)
    except ValueError as error:
        raise DataError(f"{what} is not a rectangular array: {error}") from None


def as_matrix(data: Any, one_column: bool = False) -> Array:
    """With `one_column`, a vector is taken for that column."""
    matrix = as_array(data, "the data")
    if one_column and matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim == 0:
        raise DataError(
            f"the data must be an array, a sparse matrix or a frame, not {type(data).__name__}"
        )
    if matrix.ndim != 2:
        hint = "; reshape(-1, 1) makes one column, and reshape(1, -1) one row"
        raise DataError(
            f"the data must have 2 dimensions, rows and columns, but has shape {matrix.shape}"
            + (hint if matrix.ndim == 1 else "")
        )
    return as_numbers(matrix, "the data")


def as_numbers(array: Array, what: str, first_row: int = 0) -> Array:
    """The array itself if it is of numbers. Times become seconds, and objects floats."""
    kind = array.dtype.kind
    if kind in "biuf":
        return array
    if kind in "Mm":
        return seconds(array)
    if kind not in "OUST":
        raise DataError(f"{what} must hold real numbers, but has dtype {array.dtype}")
    import pandas as pd

    cells = np.where(pd.isna(array), np.nan, array.astype(object))
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        index, cell = next(item for item in np.ndenumerate(cells) if not _is_number(item[1]))
        raise DataError(
            f"{what} must hold numbers, but has {cell!r} at {describe_cell(index, first_row)}"
        ) from None


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def describe_cell(index: Sequence[int], first_row: int) -> str:
    row = f"row {first_row + int(index[0])}"
    return f"{row}, column {int(index[1])}" if len(index) > 1 else row


def seconds(times: Array) -> Array:
    """Dates as seconds since 1970 and durations as seconds, whatever their unit."""
    microseconds = times.astype(f"{times.dtype.kind}8[us]")
    return np.where(np.isnat(microseconds), np.nan, microseconds.view(np.int64) / 1e6)


def has_values(numbers: Array) -> bool:
    """Whether any is not missing. The dtype of an all-missing column means nothing."""
    return not array_module(numbers).isnan(numbers).all()


def marks_missing(missing: float | None) -> bool:
    """Whether `missing` is a value that has to be looked for, as NaN need not be."""
    try:
        return missing is not None and not math.isnan(missing)
    except TypeError:
        raise TypeError(f"missing must be one number, not {missing!r}") from None


def missing_value(missing: float | None) -> np.float32:
    if not marks_missing(missing):
        return NOTHING_MISSING
    with np.errstate(over="ignore"):
        return np.float32(missing)


@on_its_gpu
def to_float32(array: Array, missing: float | None = None, *, copy: bool = False) -> Array:
    """With NaN for `missing`. Numbers beyond float32 become infinite, and are refused later."""
    convert = needs_conversion(array, missing)
    if not (convert or copy):
        return array
    marker = missing_value(missing)
    if not on_device(array) and (result := convert_on_threads(array, marker, None)) is not None:
        return result
    if not convert:
        return copied(array)
    with np.errstate(over="ignore"):
        array = array.astype(np.float32)
    if marks_missing(missing):
        array[array == marker] = np.nan
    return array


def needs_conversion(array: Array, missing: float | None) -> bool:
    aligned = on_device(array) or array.flags.aligned
    return array.dtype != np.float32 or not aligned or marks_missing(missing)


def float32_batches(matrix: Array, missing: float | None) -> Iterator[Array]:
    """The matrix as float32, without ever holding a converted copy of the whole."""
    if not needs_conversion(matrix, missing):
        yield matrix
        return
    step = max(1, CELLS_CONVERTED_AT_ONCE // matrix.shape[1])
    for start in range(0, len(matrix), step):
        yield to_float32(matrix[start : start + step], missing)


@on_its_gpu
def copied(array: Array) -> Array:
    xp = array_module(array)
    copy = xp.empty_like(array, order="F" if array.flags.f_contiguous else "C")
    xp.copyto(copy, array)  # between like layouts CuPy needs no kernel, and so no compilation
    return copy


@on_its_gpu
def take(array: Array, rows: Array) -> Array:
    return array[array_module(array).asarray(rows)]


def concatenate(arrays: Sequence[Array]) -> Array:
    """Joined along the first axis, on the device if any of them is there."""
    if len(arrays) == 1:
        return arrays[0]
    return _joined(next(filter(on_device, arrays), arrays[0]), arrays)


@on_its_gpu
def _joined(like: Array, arrays: Sequence[Array]) -> Array:
    xp = array_module(like)
    return xp.concatenate([xp.asarray(array) for array in arrays])
