"""Sums the gradients of the rows in each leaf of a finished tree, in fixed point."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.jit import bare, f64, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def sum_by_leaf(
    cpu: CpuLauncher, leaves: Array, gpairs: Array, g_scale: float, h_scale: float, sums: Array
) -> None:
    cpu.parallel_sum(_sum_by_leaf, len(leaves), leaves, gpairs, g_scale, h_scale, into=sums)


@bare
def _sum_by_leaf(
    begin: int, end: int, leaves: Array, gpairs: Array, g_scale: float, h_scale: float, sums: Array
) -> None:
    for row in range(begin, end):
        word = 2 * i64(leaves[row])
        sums[word] += i64(np.rint(f64(gpairs[row, 0]) * g_scale))
        sums[word + 1] += i64(np.rint(f64(gpairs[row, 1]) * h_scale))
