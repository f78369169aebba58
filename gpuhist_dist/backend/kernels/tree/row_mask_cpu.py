"""Moves values between all rows and those of a mask. row_mask.cu has the layout of its words."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.base import as_words
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cpu.jit import bare, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def spread_gradients(cpu: CpuLauncher, mask: Array, gpairs: Array, spread: Array) -> None:
    pairs = as_words(gpairs), as_words(spread)
    cpu.parallel_for(_spread_gradients, len(mask), mask, *pairs, cost=32)


def pick_leaves(cpu: CpuLauncher, tree: TreeState, mask: Array, leaves: Array, out: Array) -> None:
    loop = _add_values if out.dtype == np.float32 else _pick_leaves
    cpu.parallel_for(loop, len(mask), tree.nodes, mask, leaves, out, cost=32)


@bare
def _spread_gradients(begin: int, end: int, mask: Array, pairs: Array, spread: Array) -> None:
    for word in range(begin, end):
        position = i64(mask[word] >> 32) & 0xFFFFFFFF
        for row in range(32 * word, min(32 * word + 32, len(spread))):
            chosen = mask[word] >> (row & 31) & 1
            spread[row] = pairs[position] & -chosen if position < len(pairs) else 0
            position += chosen


@bare
def _add_values(
    begin: int, end: int, nodes: Array, mask: Array, leaves: Array, margins: Array
) -> None:
    for word in range(begin, end):
        position = i64(mask[word] >> 32) & 0xFFFFFFFF
        for bit in range(32):
            if mask[word] >> bit & 1:
                margins[position] += nodes[leaves[32 * word + bit]].value
                position += 1


@bare
def _pick_leaves(
    begin: int, end: int, nodes: Array, mask: Array, leaves: Array, out: Array
) -> None:
    for word in range(begin, end):
        position = i64(mask[word] >> 32) & 0xFFFFFFFF
        for bit in range(32):
            if mask[word] >> bit & 1:
                out[position] = leaves[32 * word + bit]
                position += 1
