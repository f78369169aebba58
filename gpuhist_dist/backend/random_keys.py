"""Counter-based randomness, on the host.

A random number is a hash (SplitMix64) of a key and a counter, such as a global row number. It
therefore depends on no generator's state, no thread and no placement of rows.
"""

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MASK = 2**64 - 1
ONE_BITS = 0x3F800000
NEVER = 0x7F800000 << 24  # the key of a feature of weight zero


def _derive(key: Any, counter: Any) -> Any:
    """For Python's integers and for arrays of uint64 alike."""
    key = (key + (counter + 1) * 0x9E3779B97F4A7C15) & MASK
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 & MASK
    key = (key ^ key >> 27) * 0x94D049BB133111EB & MASK
    return key ^ key >> 31


def random_key(seed: int, purpose: str, *counters: int) -> int:
    """A signed 64-bit key, for the `derive` and `uniform` of either back end."""
    key: int = functools.reduce(_derive, (zlib.crc32(purpose.encode()), *counters), seed & MASK)
    return key - 2**64 if key >> 63 else key


def random_keys(seed: int, purpose: str, counters: Sequence[int]) -> NDArray[np.int64]:
    """`random_key` for each of many counters."""
    key = random_key(seed, purpose) & MASK
    if len(counters) > 8:  # NumPy's calls cost more than a few hashes
        return _derive(np.uint64(key), np.array(counters, np.uint64)).view(np.int64)
    return np.array([_derive(key, counter) for counter in counters], np.uint64).view(np.int64)


def derive_keys(keys: NDArray[Any], counters: NDArray[Any]) -> NDArray[np.uint64]:
    return _derive(keys.astype(np.uint64), counters.astype(np.uint64))


def sample_features(
    allowed: NDArray[np.bool_], keys: NDArray[Any], weights: NDArray[np.float32], wanted: int
) -> NDArray[np.bool_]:
    """For each key, draw `wanted` of its row of allowed features, as feature_sampling.cu does.

    Each feature draws an exponential number and divides it by its weight, and the lowest win. Of
    two features with weights 1 and 3, the second then has the lower number three times in four.
    """
    features = np.arange(len(weights))
    uniform = (derive_keys(keys[:, None], features) >> 40).astype(np.float32) * 2.0**-24
    # -log2(1 - uniform) to 3%: the float's exponent, and a parabola between powers of two.
    steps = ONE_BITS + 1 - (1 - uniform).view(np.int32)
    part = (steps & 0x7FFFFF).astype(np.float32) * 2.0**-23
    exponential = (steps >> 23).astype(np.float32) + part * (0.7 + 0.3 * part)
    with np.errstate(divide="ignore", over="ignore"):
        draw_keys = (exponential / weights).view(np.int32).astype(np.int64) << 24 | features
    draw_keys[~allowed] = NEVER
    last = np.partition(draw_keys, wanted - 1, axis=1)[:, wanted - 1 : wanted]
    return (draw_keys <= last) & (draw_keys < NEVER)
