"""Walks raw rows down a packed forest, for their margins or their leaves."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.predict.forest_cpu import (
    empty_tile,
    goes_right,
    load_tile,
    node_at,
    set_sparse_entries,
)
from gpuhist_dist.backend.packed import PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.backend.runtime.cpu.jit import bare, bits_float, helper, u32, u64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

EMPTY = np.empty((0, 0), np.float32)


def add_margins(
    cpu: CpuLauncher, rows: RawRows, forest: PackedForest, margins: Array, first_row: int
) -> None:
    cpu.parallel_for(_walk, rows.n_rows, rows, forest, margins, first_row, EMPTY, cost=forest.steps)


def find_leaves(cpu: CpuLauncher, rows: RawRows, forest: PackedForest, leaves: Array) -> None:
    cpu.parallel_for(_walk, rows.n_rows, rows, forest, EMPTY, 0, leaves, cost=forest.steps)


def _walk(begin: int, end: int, rows: RawRows, forest: PackedForest, *results: Array) -> None:
    tile = empty_tile(forest)
    _walk_tiles(begin, end, rows, forest, tile, np.empty(len(tile), np.int64), *results)


@bare
def _walk_tiles(
    begin: int,
    end: int,
    rows: RawRows,
    forest: PackedForest,
    tile: Array,
    at: Array,
    margins: Array,
    first_row: int,
    leaves: Array,
) -> None:
    for first in range(begin, end, len(tile)):
        count = min(len(tile), end - first)
        load_tile(rows, forest, first, count, tile)
        for output in range(forest.n_outputs):
            for tree in range(forest.output_starts[output], forest.output_starts[output + 1]):
                root = forest.roots[tree]
                for row in range(count):
                    at[row] = root
                for _ in range(forest.depths[tree]):
                    # Written twice so that the common kind of forest gets a loop with no tests.
                    if forest.wide or len(forest.sets):
                        _step(forest, tile, at, count, 3)
                    else:
                        _step(forest, tile, at, count, 1)
                for row in range(count):
                    if len(leaves):
                        leaves[first + row, forest.numbers[tree]] = at[row] - root
                    else:
                        value = bits_float(u32(node_at(forest, at[row])[0]))
                        margins[output, first_row + first + row] += value
        if rows.sparse:
            set_sparse_entries(rows, forest, first, count, tile, False)


@helper
def _step(forest: PackedForest, tile: Array, at: Array, count: int, flags: int) -> None:
    """One level for all rows, with no branch on their values, so that their loads overlap."""
    for row in range(count):
        operand, test, jump = node_at(forest, at[row])
        right = goes_right(forest, operand, test & flags, tile[row, u64(test >> 2)])
        at[row] += jump + (right & (jump != 0))
