"""The names of a categorical column's codes, and the translation of other names into them."""

import dataclasses
import functools
import reprlib
import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.data.limits import check_category_count
from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.model.schema import Categories, Schema

MAX_NAMES_SHOWN, MAX_COLUMNS_SHOWN = 4, 10


def sorted_union(dictionaries: Iterable[Categories], column: str) -> Categories:
    names: set[str | int] = set().union(*dictionaries)
    check_category_count(len(names), column)
    if all(isinstance(name, int) for name in names):
        return tuple(sorted(map(int, names)))
    return tuple(sorted(set(map(str, names))))


def codes_in(schema: Schema, feature: int, names: Categories) -> NDArray[np.float32]:
    """The schema's code for each name, and NaN with a warning for those that it lacks."""
    codes = _look_up(names, schema.categories[feature])
    if None in codes:
        warn_of_unseen(schema, feature)
    return np.array(codes, np.float32)


def _look_up(names: Categories, known: Categories) -> list[int | None]:
    """Each name's position in `known`. 7 and "7" are one name."""
    by_name = _codes_by_name(known)
    codes = list(map(by_name.get, map(str, names)))
    if None in codes:  # reading a CSV file tidies names that a frame would keep as they are
        by_name = {tidy(name): code for name, code in by_name.items()} | by_name
        codes = [by_name.get(str(name), by_name.get(tidy(str(name)))) for name in names]
    return codes


@functools.lru_cache(maxsize=32)  # every part of the data asks for the same columns
def _codes_by_name(known: Categories) -> dict[str, int]:
    return {str(name): code for code, name in enumerate(known)}


def tidy(name: str) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip()


def with_new_names(
    schema: Schema, feature: int, names: Categories, integer_type: str | None
) -> Schema:
    """The schema with the names that it lacks appended, so that every old code stays valid."""
    known = schema.categories[feature]
    new = [name for name, code in zip(names, _look_up(names, known), strict=True) if code is None]
    if not new:
        return schema
    check_category_count(len(known) + len(new), schema.column(feature))
    integer_types = dict(schema.integer_types)
    old_type = integer_types.pop(feature, None)
    joined: Categories = tuple(map(str, [*known, *new]))
    if all(isinstance(name, int) for name in [*known, *new]):
        joined = numbers = tuple(map(int, joined))
        for dtype in filter(None, (integer_type, old_type)):
            if np.iinfo(dtype).min <= min(numbers) and max(numbers) <= np.iinfo(dtype).max:
                integer_types.setdefault(feature, dtype)
    return dataclasses.replace(
        schema, categories=schema.categories | {feature: joined}, integer_types=integer_types
    )


def numeric_names(schema: Schema, feature: int) -> NDArray[np.float64] | None:
    """The names of a column's categories as numbers, unless some are words."""
    try:
        return np.array(schema.categories[feature], np.float64)
    except ValueError:
        return None


# Each warning's text depends only on the schema, so that a cluster's client can show it once for
# all partitions.


def warn_of_unseen(schema: Schema, feature: int) -> None:
    _warn(
        f"{schema.column(feature)} has categories that were not seen in training; "
        "they count as missing"
    )


def warn_of_bare_codes(schema: Schema, features: Iterable[int]) -> None:
    """One warning for all the columns that have names in the schema and only codes in the data."""
    columns = sorted(features)
    if not columns:
        return
    shown = [_first_codes(schema, feature) for feature in columns[:MAX_COLUMNS_SHOWN]]
    if len(columns) > len(shown):
        shown.append(f"and {len(columns) - len(shown):,} more columns")
    _warn(
        "the data has no category names, so its numbers are taken as the model's codes, which "
        f"may differ from a frame's cat.codes: {'; '.join(shown)}. Pass a frame with the names, "
        "or encode as get_categories() lists them, with NaN for missing"
    )


def _first_codes(schema: Schema, feature: int) -> str:
    names = schema.categories[feature]
    pairs = [f"{code}={reprlib.repr(name)}" for code, name in enumerate(names[:MAX_NAMES_SHOWN])]
    return f"{schema.column(feature)} has {', '.join(pairs)}" + ", ..." * (len(names) > len(pairs))


def warn_of_no_names(schema: Schema, feature: int) -> None:
    _warn(
        f"the model has no names for the categories of {schema.column(feature)}, so the frame's "
        "own codes are used; they are right only if its dtype lists the same categories in the "
        "same order as the codes of training. Pass those codes as numbers instead"
    )


def _warn(message: str) -> None:
    warnings.warn(message, GPUHistWarning, stacklevel=3)
