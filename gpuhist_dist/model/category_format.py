"""The names of categories in XGBoost's file, under `cats`."""

import itertools
import warnings
from typing import Any

import numpy as np

from gpuhist_dist.errors import GPUHistWarning, ModelError
from gpuhist_dist.model.schema import Categories, Schema
from gpuhist_dist.model.section import Section

# XGBoost numbers these from 9, and stores those that UBJSON lacks in the signed type.
INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FIRST_INTEGER = 9
# Flipping the top bit puts unsigned bytes in the order of XGBoost's signed ones.
SIGNED_ORDER = bytes(byte ^ 0x80 for byte in range(256))


def write_categories(schema: Schema) -> dict[str, Any]:
    columns = [
        _write_column(schema.categories.get(feature), schema.integer_types.get(feature))
        for feature in range(schema.n_features)
    ]
    entries, orders = zip(*columns, strict=True)
    return {
        "enc": list(entries),
        "feature_segments": np.cumsum([0, *map(len, orders)]).astype(np.int32),
        "sorted_idx": np.array(list(itertools.chain(*orders)), np.int32),
    }


def read_categories(
    stored: Section, n_features: int, truncated: bool
) -> tuple[dict[int, Categories], dict[int, str]]:
    """The names, and the types of those that are integers.

    `truncated` is for XGBoost before 3.4, which stored one byte for each character of a name.
    """
    entries = stored.sections("enc")
    if entries and len(entries) != n_features:
        raise stored.error("enc", f"has {len(entries)} entries for {n_features} features")
    categories, integer_types = {}, {}
    for feature, entry in enumerate(entries):
        if truncated and "offsets" in entry and _is_truncated(entry):
            warnings.warn(
                f"XGBoost damaged the non-ASCII category names of column {feature} in saving them, "
                "so only their codes are used: keep the categories in the order of training",
                GPUHistWarning,
                stacklevel=2,
            )
            continue
        if "offsets" in entry:
            names = _read_strings(entry)
        else:
            number = entry.count("type", FIRST_INTEGER, FIRST_INTEGER + len(INTEGER_TYPES) - 1)
            integer_types[feature] = INTEGER_TYPES[number - FIRST_INTEGER]
            names = tuple(entry.integers("values").astype(integer_types[feature]).tolist())
        if names is not None:
            if len(set(names)) < len(names):
                raise entry.error("values", "names a category twice")
            categories[feature] = names
    return categories, integer_types


def _write_column(names: Any, integer_type: str | None) -> tuple[dict[str, Any], list[int]]:
    if names is None:
        return {"offsets": np.empty(0, np.int32), "values": np.empty(0, np.int8)}, []
    if names and not isinstance(names[0], str):
        integer_type = integer_type or ("uint64" if max(names) >= 2**63 else "int64")
        stored = integer_type if integer_type == "uint8" else integer_type.removeprefix("u")
        values = np.array(names, integer_type).view(stored)
        number = FIRST_INTEGER + INTEGER_TYPES.index(integer_type)
        entry, keys = {"type": number, "values": values}, names
    else:
        encoded = [name.encode() for name in names]
        entry = {
            "offsets": np.cumsum([0, *map(len, encoded)]).astype(np.int32),
            "values": np.frombuffer(b"".join(encoded), np.int8),
        }
        keys = [name.translate(SIGNED_ORDER) for name in encoded]
    return entry, sorted(range(len(keys)), key=keys.__getitem__)


def _is_truncated(entry: Section) -> bool:
    if not (entry.integers("values") & 0x80).any():
        return False
    try:
        names = _read_strings(entry) or ()
    except ModelError:
        return True
    return len(set(names)) < len(names)


def _read_strings(entry: Section) -> Categories | None:
    offsets, values = entry.integers("offsets"), entry.integers("values")
    if not len(offsets):
        return None
    entry.check_range("values", values, -128, 255)
    entry.check_range("offsets", offsets, 0, len(values))
    if (np.diff(offsets) < 0).any():
        raise entry.error("offsets", "should ascend")
    text = values.astype(np.uint8).tobytes()
    try:
        return tuple(text[a:b].decode() for a, b in itertools.pairwise(offsets.tolist()))
    except UnicodeDecodeError:
        raise entry.error("values", "is not UTF-8") from None
