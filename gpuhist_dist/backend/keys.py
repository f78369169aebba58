"""Keys for counter-based randomness.

A random number is a hash (SplitMix64) of a key and a counter, such as a global row number. It
therefore depends on no generator's state, no thread and no placement of rows.
"""

import zlib

MASK = 2**64 - 1


def random_key(seed: int, purpose: str, *counters: int) -> int:
    """A signed 64-bit key, for the `derive` and `uniform` of either back end."""
    key = seed & MASK
    for counter in (zlib.crc32(purpose.encode()), *counters):
        key = (key + (counter + 1) * 0x9E3779B97F4A7C15) & MASK
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 & MASK
        key = (key ^ key >> 27) * 0x94D049BB133111EB & MASK
        key ^= key >> 31
    return key - 2**64 if key >> 63 else key
