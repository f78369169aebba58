"""Radix selection of a quantile of the residuals in every leaf at once: see leaf_quantiles.cu.

A search is five int64: two prefixes of a float's rank, the weight that each has still to pass,
and the leaf's total weight. It starts as zeros.
"""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import float_to_key
from gpuhist_dist.backend.runtime.cpu.jit import bare, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

WANTED, TOTAL = 2, 4


def count_digits(
    cpu: CpuLauncher,
    labels: Array,
    margins: Array,
    weights: Array | None,
    weight_scale: float,
    leaves: Array,
    searches: Array,
    shift: int,
    bits: int,
    counts: Array,
) -> None:
    weights = labels[:0] if weights is None else weights
    _count(labels, margins, weights, weight_scale, leaves, searches, shift, bits, counts)


def choose_digits(
    cpu: CpuLauncher,
    counts: Array,
    alpha: float,
    weighted: bool,
    shift: int,
    bits: int,
    searches: Array,
) -> None:
    _choose(counts, float(alpha), weighted, shift, bits, searches)


@bare
def _count(
    labels: Array,
    margins: Array,
    weights: Array,
    weight_scale: float,
    leaves: Array,
    searches: Array,
    shift: int,
    bits: int,
    counts: Array,
) -> None:
    for row in range(len(labels)):
        key, leaf = float_to_key(labels[row] - margins[row]) >> shift, leaves[row]
        side = i64(key >> bits != searches[leaf, 0])
        if key >> bits == searches[leaf, side]:
            weight = i64(np.rint(weights[row] * weight_scale)) if len(weights) else 1
            counts[leaf, side, key & ((1 << bits) - 1)] += weight


@bare
def _choose(
    counts: Array, alpha: float, weighted: bool, shift: int, bits: int, searches: Array
) -> None:
    digits = 1 << bits
    for leaf in range(len(searches)):
        search = searches[leaf]
        apart = i64(search[0] != search[1])
        if shift + bits == 32:
            for digit in range(digits):
                search[TOTAL] += counts[leaf, 0, digit]
            total = search[TOTAL]
            for side in range(2):
                order_statistic = (
                    np.ceil(alpha * total) if weighted else np.floor(alpha * (total + 1)) + side
                )
                search[WANTED + side] = max(min(i64(order_statistic), total), 1)
        for side in range(2):
            row, digit = counts[leaf, side * apart], 0
            while digit < digits - 1 and row[digit] < search[WANTED + side]:
                search[WANTED + side] -= row[digit]
                digit += 1
            search[side] = search[side] << bits | digit
