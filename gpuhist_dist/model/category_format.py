"""The names of categories in XGBoost's file, under `cats`."""

import itertools
import warnings
from typing import Any

import numpy as np

from gpuhist_dist.errors import GPUHistWarning, ModelError
from gpuhist_dist.model.schema import Categories, Schema
from gpuhist_dist.model.section import Section

# XGBoost numbers i8, u8, i16 ... u64 from 9, and stores unsigned values in the signed type.
FIRST_INTEGER, INT64, UINT64 = 9, 15, 16
# Flipping the top bit puts unsigned bytes in the order of XGBoost's signed ones.
SIGNED_ORDER = bytes(byte ^ 0x80 for byte in range(256))


def write_categories(schema: Schema) -> dict[str, Any]:
    columns = [schema.categories.get(feature) for feature in range(schema.n_features)]
    entries, orders = zip(*map(_write_column, columns), strict=True)
    return {
        "enc": list(entries),
        "feature_segments": np.cumsum([0, *map(len, orders)]).astype(np.int32),
        "sorted_idx": np.array(list(itertools.chain(*orders)), np.int32),
    }


def read_categories(stored: Section, n_features: int, cut_short: bool) -> dict[int, Categories]:
    """`cut_short` is for writers that count a name's characters and store that many bytes."""
    entries = stored.sections("enc")
    if entries and len(entries) != n_features:
        raise stored.fault("enc", f"has {len(entries)} entries for {n_features} features")
    categories = {}
    for feature, entry in enumerate(entries):
        if cut_short and "offsets" in entry and _is_cut_short(entry):
            warnings.warn(
                f"XGBoost damaged the non-ASCII category names of column {feature} in saving them, "
                "so only their codes are used: keep the categories in the order of training",
                GPUHistWarning,
                stacklevel=2,
            )
            continue
        names = _read_strings(entry) if "offsets" in entry else _read_integers(entry)
        if names is not None:
            if len(set(names)) < len(names):
                raise entry.fault("values", "names a category twice")
            categories[feature] = names
    return categories


def _write_column(names: Any) -> tuple[dict[str, Any], list[int]]:
    if names is None:
        return {"offsets": np.empty(0, np.int32), "values": np.empty(0, np.int8)}, []
    if names and not isinstance(names[0], str):
        kind, dtype = (UINT64, np.uint64) if max(names) >= 2**63 else (INT64, np.int64)
        entry, keys = {"type": kind, "values": np.array(names, dtype).view(np.int64)}, names
    else:
        encoded = [name.encode() for name in names]
        entry = {
            "offsets": np.cumsum([0, *map(len, encoded)]).astype(np.int32),
            "values": np.frombuffer(b"".join(encoded), np.int8),
        }
        keys = [name.translate(SIGNED_ORDER) for name in encoded]
    return entry, sorted(range(len(keys)), key=keys.__getitem__)


def _is_cut_short(entry: Section) -> bool:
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
        raise entry.fault("offsets", "should ascend")
    text = values.astype(np.uint8).tobytes()
    try:
        return tuple(text[a:b].decode() for a, b in itertools.pairwise(offsets.tolist()))
    except UnicodeDecodeError:
        raise entry.fault("values", "is not UTF-8") from None


def _read_integers(entry: Section) -> Categories:
    width, unsigned = divmod(entry.count("type", FIRST_INTEGER, UINT64) - FIRST_INTEGER, 2)
    return tuple(entry.integers("values").astype(f"{'iu'[unsigned]}{2**width}").tolist())
