"""Sums of float32 terms with no rounding. exact_sum.cu explains the limbs."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.jit import float_bits, i64, jit
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

LIMBS = 32


def exact_sum(cpu: CpuLauncher, terms: Array, weights: Array | None, total: Array) -> None:
    terms = terms.reshape(-1)
    factors = terms[:0] if weights is None else weights.reshape(-1)
    cpu.parallel_sum(_add, len(terms), terms, factors, into=total)


@jit
def _add(begin: int, end: int, terms: Array, weights: Array, limbs: Array) -> None:
    for i in range(begin, end):
        bits = i64(float_bits(terms[i] * weights[i] if len(weights) else terms[i]))
        exponent, fraction, negative = bits >> 23 & 255, bits & 0x7FFFFF, bits >> 31
        if exponent == 255:
            limbs[LIMBS + (2 if fraction else negative)] += 1
            continue
        shift = max(exponent, 1) - 1
        digits = (fraction | 0x800000 if exponent else fraction) << (shift & 7)
        limbs[shift >> 3] += -digits if negative else digits
