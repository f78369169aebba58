"""Sorts rows by falling score."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import float_to_key
from gpuhist_dist.backend.runtime.cpu.jit import bare
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

ROW_BITS = 31


def sort_scores(cpu: CpuLauncher, scores: Array, keys: Array, spare: Array, counts: Array) -> None:
    cpu.parallel_for(_keys, len(keys), scores, keys)
    keys.sort()


@bare
def _keys(begin: int, end: int, scores: Array, keys: Array) -> None:
    for row in range(begin, end):
        keys[row] = (float_to_key(scores[row]) ^ 0xFFFFFFFF) << ROW_BITS | row
