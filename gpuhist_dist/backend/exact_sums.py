"""The sums of float32 terms that `exact_sum` keeps without rounding.

A sum is kept as 32 integer limbs, limb k counting units of 2**(8k - 149), followed by the counts
of infinite, negative infinite and NaN terms. A limb holds 2**32 terms before it can overflow.
"""

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

LIMBS, SUM_WORDS, UNIT = 32, 35, 2**149


def sum_value(words: Sequence[int]) -> float:
    *limbs, above, below, undefined = words
    if undefined or (above and below):
        return math.nan
    if above or below:
        return math.inf if above else -math.inf
    return sum(map(operator.lshift, limbs, range(0, 256, 8))) / UNIT  # rounded once


def sum_values(words: NDArray[np.int64]) -> list[float]:
    """`sum_value` of each row. Sums of like size use only a few of the limbs."""
    used = np.flatnonzero(words.any(axis=0))
    if len(used) and used[-1] >= LIMBS:
        return list(map(sum_value, words.tolist()))
    shifts = (8 * used).tolist()
    return [sum(map(operator.lshift, limbs, shifts)) / UNIT for limbs in words[:, used].tolist()]
