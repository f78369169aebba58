"""Sorts each query's rows by falling score; ties keep their order."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import float_to_key
from gpuhist_dist.backend.runtime.cpu.jit import bare, jit
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def order_by_counting(cpu: CpuLauncher, scores: Array, starts: Array, order: Array) -> None:
    size = len(scores) // max(len(starts) - 1, 1)
    cpu.parallel_for(
        _order_by_counting, len(starts) - 1, scores, starts, order, cost=size * size // 8 + size
    )


def sort_keys(cpu: CpuLauncher, scores: Array, starts: Array, keys: Array) -> None:
    _sort_keys(scores, starts, keys)


@jit
def _order_by_counting(first: int, last: int, scores: Array, starts: Array, order: Array) -> None:
    for query in range(first, last):
        begin, size = starts[query], starts[query + 1] - starts[query]
        keys = np.empty(size, np.int64)
        for index in range(size):
            keys[index] = (float_to_key(scores[begin + index]) << 31) - index
        for index in range(size):
            position = 0
            for other in range(size):
                position += keys[other] > keys[index]
            order[begin + position] = begin + index


@bare
def _sort_keys(scores: Array, starts: Array, keys: Array) -> None:
    for query in range(len(starts) - 1):
        for row in range(starts[query], starts[query + 1]):
            keys[row] = query << 32 | float_to_key(scores[row]) ^ 0xFFFFFFFF
