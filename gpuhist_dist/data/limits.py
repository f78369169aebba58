"""How much data is accepted, and the warnings about columns that are probably mistakes."""

import itertools
import re
import warnings

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.array_functions import on_its_gpu
from gpuhist_dist.errors import DataError, GPUHistWarning
from gpuhist_dist.model.schema import Categories, Schema

MAX_COLUMNS = 2**24
MAX_CATEGORIES = 1_000_000  # bins hold fewer: see `column_stats`
EXACT_INTEGERS = 2**24  # float32 holds every integer up to this size

# A column looks like an id when nearly every row has its own category, given enough rows.
ID_SHARE = 0.9
ID_MIN_ROWS = 100

# Text is like a column of numbers when nearly all of its different values are.
NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")
NUMBERS_SHARE = 0.9
MIN_NUMBERS = 10
DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def check_width(n_columns: int) -> None:
    if n_columns == 0:
        raise DataError("the data has no columns")
    if n_columns > MAX_COLUMNS:
        raise DataError(f"the data has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def check_category_count(count: int, column: str) -> None:
    if count > MAX_CATEGORIES:
        raise DataError(
            f"{column} has at least {count:,} different values, and the limit is "
            f"{MAX_CATEGORIES:,} categories; if it is an id or free text, leave it out"
        )


def warn_of_ids(schema: Schema, n_rows: int) -> None:
    """`n_rows` counts the whole training set: a small sample of any column can look unique."""
    for feature, names in schema.categories.items():
        if n_rows >= ID_MIN_ROWS and len(names) >= ID_SHARE * n_rows:
            warnings.warn(
                f"{schema.column(feature)} looks like an id, with {len(names):,} different values "
                f"in {n_rows:,} rows; a model can only memorise it, so consider leaving it out",
                GPUHistWarning,
                stacklevel=2,
            )


def warn_of_numbers_as_text(names: Categories, column: str) -> None:
    """One stray word makes pandas and Dask read a whole column as text. Pure digits may be ids."""
    texts = list(map(str, names))
    enough = len(texts) - int(NUMBERS_SHARE * len(texts)) + 1  # words, to rule numbers out
    words = list(itertools.islice(itertools.filterfalse(NUMBER.fullmatch, texts), enough))
    numeric = len(texts) - len(words) >= max(MIN_NUMBERS, NUMBERS_SHARE * len(texts))
    if numeric and not all(map(str.isdigit, texts)):
        stray = f", and {words[0][:80]!r}" if words else ""
        warnings.warn(
            f"{column} holds numbers stored as text{stray}, and is taken as categories; "
            "convert it to numbers or, if they are names, to a categorical dtype",
            GPUHistWarning,
            stacklevel=2,
        )


def warn_of_dates_as_text(names: Categories, column: str) -> None:
    """Dask turns a column of Python objects, such as `datetime.date`, into text unasked."""
    if all(DATE.fullmatch(str(name)) for name in names):
        warnings.warn(
            f"{column} holds dates stored as text, and is taken as categories; "
            "convert it with to_datetime or, if they are names, to a categorical dtype",
            GPUHistWarning,
            stacklevel=2,
        )


@on_its_gpu
def has_large_values(values: Array) -> bool:
    """A quick test that rules out most columns for `is_rounded`."""
    if values.itemsize < 4 or values.dtype == "float32" or not values.size:
        return False
    if values.dtype.kind == "f":  # these two skip NaN
        return bool(max(np.fmax.reduce(values), -np.fmin.reduce(values)) > EXACT_INTEGERS)
    return max(int(values.max()), -int(values.min())) > EXACT_INTEGERS


@on_its_gpu
def is_rounded(values: Array) -> bool:
    """Whether a column of integers, which may be floats with NaN, does not fit float32."""
    if values.dtype.itemsize < 4 or values.dtype == "float32" or not len(values):
        return False
    large = values[(values > EXACT_INTEGERS) | (values < -EXACT_INTEGERS)]
    if not len(large) or not (abs(large.astype("float64")) < 2.0**64).all():
        return False
    whole = values.dtype.kind != "f" or not (abs(values - values.round()) > 0).any()
    return whole and bool((large.astype("float32").astype("float64") != large).any())


def warn_of_rounding(column: str) -> None:
    warnings.warn(
        f"{column} holds integers too large for float32 to keep apart, so neighbours "
        "will merge; subtract an offset, or make it a date or a category",
        GPUHistWarning,
        stacklevel=2,
    )
