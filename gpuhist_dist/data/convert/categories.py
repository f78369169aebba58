"""One dictionary for each categorical column, and the translation of other codes into it."""

import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.data.limits import check_category_count
from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.model.schema import Categories, Schema


def sorted_union(dictionaries: Iterable[Categories], column: str) -> Categories:
    names: set[str | int] = set().union(*dictionaries)
    check_category_count(len(names), column)
    if all(isinstance(name, int) for name in names):
        return tuple(sorted(map(int, names)))
    return tuple(sorted(set(map(str, names))))


def codes_in(schema: Schema, feature: int, names: Categories) -> NDArray[np.float32]:
    """The schema's code for each name, and NaN for those it lacks. 7 and "7" are one name."""
    known = {str(name): code for code, name in enumerate(schema.categories[feature])}
    codes = [known.get(str(name)) for name in names]
    if None in codes:  # reading a CSV file tidies names that a frame would keep as they are
        known = {tidy(name): code for name, code in known.items()} | known
        codes = [known.get(str(name), known.get(tidy(str(name)))) for name in names]
    if None in codes:
        warn_of_unseen(schema, feature)
    return np.array(codes, np.float32)


def tidy(name: str) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip()


def warn_of_unseen(schema: Schema, feature: int) -> None:
    # The text is the same for every partition, so that a caller can show it once.
    warnings.warn(
        f"{schema.column(feature)} has categories that were not seen in training; "
        "they count as missing",
        GPUHistWarning,
        stacklevel=2,
    )


def numeric_names(schema: Schema, feature: int) -> NDArray[np.float64] | None:
    """The names of a column's categories as numbers, unless some are words."""
    try:
        return np.array(schema.categories[feature], np.float64)
    except ValueError:
        return None
