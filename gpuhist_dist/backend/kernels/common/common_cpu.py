"""Small steps that every twin may use."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.jit import bits_float, f32, float_bits, i64, inline, jit, u32

FLOAT_MAX = f32(3.402823466e38)


@jit
def float_to_key(value: float) -> int:
    """Integers below 2**32 in the order of the floats, with both zeros alike."""
    bits = i64(float_bits(value + f32(0)))
    return bits ^ 0xFFFFFFFF if bits >> 31 else bits | 0x80000000


@jit
def key_to_float(key: int) -> float:
    return bits_float(u32(key & 0x7FFFFFFF if key >> 31 else key ^ 0xFFFFFFFF))


@inline
def last_at_most(ascending: Array, begin: int, count: int, value: float) -> int:
    """The last index in [0, count), from `begin`, whose entry is at most `value`, or 0."""
    low = 0
    while count > 1:
        half = count >> 1
        low += half if ascending[begin + low + half] <= value else 0
        count -= half
    return low
