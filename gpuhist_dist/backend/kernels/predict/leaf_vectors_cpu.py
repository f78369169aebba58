"""Adds the leaves that rows have reached to their margins, where some trees have vector leaves."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import i64, jit
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def add_leaf_vectors(
    cpu: CpuLauncher, leaves: Array, spans: Array, values: Array, margins: Array, first_row: int
) -> None:
    args = leaves, spans, values, margins, first_row
    cpu.parallel_for(_add, len(leaves), *args, cost=len(spans) * len(margins))


@jit
def _add(
    begin: int, end: int, leaves: Array, spans: Array, values: Array, margins: Array, first_row: int
) -> None:
    sums = np.empty(len(margins), np.float32)
    for row in range(begin, end):
        for output in range(len(sums)):
            sums[output] = margins[output, first_row + row]
        for tree in range(len(spans)):
            first, width = spans[tree, 1], spans[tree, 2]
            leaf = spans[tree, 0] + i64(leaves[row, tree]) * width
            for own in range(width):
                store(sums, first + own, load(sums, first + own) + load(values, leaf + own))
        for output in range(len(sums)):
            margins[output, first_row + row] = sums[output]
