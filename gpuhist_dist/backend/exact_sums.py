"""The sums of float32 terms that `exact_sum` keeps without rounding.

A sum is kept as 32 integer limbs, limb k counting units of 2**(8k - 149), followed by the counts
of infinite, negative infinite and NaN terms. A limb holds 2**32 terms before it can overflow.
"""

import math
import operator
from collections.abc import Sequence

SUM_WORDS = 35


def sum_value(words: Sequence[int]) -> float:
    *limbs, above, below, undefined = words
    if undefined or (above and below):
        return math.nan
    if above or below:
        return math.inf if above else -math.inf
    return sum(map(operator.lshift, limbs, range(0, 256, 8))) / 2**149  # rounded once
