"""exp and log from + - * / alone: see elementary.cuh, whose steps these repeat exactly.

The float32 ones have no branch that a select cannot replace, so loops over them are vectorised.
"""

import numpy as np

from gpuhist_dist.backend.runtime.cpu.jit import (
    bits_double,
    bits_float,
    double_bits,
    f32,
    f64,
    float_bits,
    helper,
    i32,
    i64,
    u32,
    u64,
)

ROUNDER32 = f32(12582912 + 127)
ROUNDER64 = 6755399441055744.0 + 1023
LN2_HIGH32, LN2_LOW32 = f32(float.fromhex("1.62e4p-1")), f32(float.fromhex("1.7f7d1cp-20"))
LN2_HIGH64, LN2_LOW64 = float.fromhex("1.62e42feep-1"), float.fromhex("1.a39ef35793c76p-33")
ZERO, HALF, ONE, TWO, INFINITY = f32(0), f32(0.5), f32(1), f32(2), f32(np.inf)


@helper
def at_least(value: float, low: float) -> float:
    return low if value < low else value


@helper
def at_most(value: float, high: float) -> float:
    return high if value > high else value


@helper
def exp32(x: float) -> float:
    x = at_most(at_least(x, f32(-104)), f32(89))
    n = x * f32(1.442695041) + ROUNDER32 - ROUNDER32
    r = x - n * LN2_HIGH32 - n * LN2_LOW32
    series = f32(1 / 720) + r * f32(1 / 5040)
    series = f32(1 / 24) + r * (f32(1 / 120) + r * series)
    series = ONE + (r + r * r * (HALF + r * (f32(1 / 6) + r * series)))
    half = n * HALF + ROUNDER32
    rest = n - (half - ROUNDER32) + ROUNDER32
    return (
        series * bits_float(u32(float_bits(half) << 23)) * bits_float(u32(float_bits(rest) << 23))
    )


@helper
def log32(x: float) -> float:
    denormal = x < f32(2.0**-126)
    bits = u32(float_bits(x * f32(2**24) if denormal else x) + 0x4AFB0D)
    n = f32(i32(bits >> 23)) - (f32(151) if denormal else f32(127))
    f = bits_float(u32((bits & 0x7FFFFF) + 0x3F3504F3)) - ONE
    s = f / (TWO + f)
    z = s * s
    series = z * (f32(2 / 3) + z * (f32(2 / 5) + z * (f32(2 / 7) + z * f32(2 / 9))))
    result = n * LN2_HIGH32 + (f - (s * (f - series) - n * LN2_LOW32))
    special = -INFINITY if x == ZERO else x if x > ZERO else f32(np.nan)
    return result if (x > ZERO) & (x < INFINITY) else special


@helper
def log1p32(x: float) -> float:
    total = ONE + x
    result = log32(total) * (x / (total - ONE))
    return x if total == ONE else result


@helper
def sigmoid32(x: float) -> float:
    return ONE / (ONE + exp32(-x))


@helper
def softplus32(x: float) -> float:
    return at_least(x, ZERO) + log1p32(exp32(-abs(x)))


@helper
def exp64(x: float) -> float:
    x = at_most(at_least(x, -746.0), 710.0)
    n = x * 1.4426950408889634 + ROUNDER64 - ROUNDER64
    r = x - n * LN2_HIGH64 - n * LN2_LOW64
    series = 1.0
    for term in range(13, 0, -1):
        series = 1.0 + r * (1.0 / term) * series
    half = n * 0.5 + ROUNDER64
    rest = n - (half - ROUNDER64) + ROUNDER64
    return (
        series
        * bits_double(double_bits(half) << u64(52))
        * bits_double(double_bits(rest) << u64(52))
    )


@helper
def log64(x: float) -> float:
    if not 0.0 < x < np.inf:
        return -np.inf if x == 0.0 else np.sqrt(x)
    denormal = x < 2.0**-1022
    bits = i64(double_bits(x * 2.0**54 if denormal else x)) + 0x95F619980C433
    n = f64(bits >> 52) - (1077.0 if denormal else 1023.0)
    f = bits_double(u64((bits & 0xFFFFFFFFFFFFF) + 0x3FE6A09E667F3BCD)) - 1.0
    s = f / (2.0 + f)
    z = s * s
    series = 0.0
    for odd in range(21, 1, -2):
        series = z * (2.0 / odd + series)
    return n * LN2_HIGH64 + (f - (s * (f - series) - n * LN2_LOW64))


@helper
def log1p64(x: float) -> float:
    total = 1.0 + x
    return x if total == 1.0 else log64(total) * (x / (total - 1.0))
