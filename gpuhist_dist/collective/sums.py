"""Sums of floats over all ranks' rows that do not depend on how the rows are divided.

A sum is kept as 32 integer limbs, limb k counting units of 2**(8k - 149), followed by the counts
of infinite, negative infinite and NaN terms. A limb holds 2**32 terms before it can overflow.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group

SUM_WORDS = 35


def exact_sums(
    backend: Backend, group: Group, terms: Sequence[tuple[Array, Array | None]]
) -> list[float]:
    """The correctly rounded sum for each pair of contiguous float32 values and weights."""
    words = backend.zeros((len(terms), SUM_WORDS), np.int64)
    for index, (values, weights) in enumerate(terms):
        backend.kernels.exact_sum(values, weights, words[index])
    group.allreduce(words)
    return [sum_value(row) for row in backend.read(words, group.check).tolist()]


def sum_value(words: Sequence[int]) -> float:
    *limbs, above, below, undefined = words
    if undefined or (above and below):
        return math.nan
    if above or below:
        return math.inf if above else -math.inf
    return float(Fraction(sum(limb << 8 * k for k, limb in enumerate(limbs) if limb), 2**149))
