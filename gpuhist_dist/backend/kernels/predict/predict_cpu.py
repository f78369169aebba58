"""Walks raw rows down a packed forest, for their margins or their leaves."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.predict.forest_cpu import (
    TILE_ROWS,
    empty_tile,
    goes_right,
    load_tile,
    node_at,
    set_sparse_entries,
)
from gpuhist_dist.backend.packed import PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, bits_float, helper, i64, u32
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

EMPTY = np.empty((0, 0), np.float32)


def add_margins(
    cpu: CpuLauncher, rows: RawRows, forest: PackedForest, margins: Array, first_row: int
) -> None:
    cpu.parallel_for(_walk, rows.n_rows, rows, forest, margins, first_row, EMPTY, cost=forest.steps)


def find_leaves(cpu: CpuLauncher, rows: RawRows, forest: PackedForest, leaves: Array) -> None:
    cpu.parallel_for(_walk, rows.n_rows, rows, forest, EMPTY, 0, leaves, cost=forest.steps)


def _walk(begin: int, end: int, rows: RawRows, forest: PackedForest, *results: Array) -> None:
    tile = empty_tile(forest, end - begin)
    _walk_tiles(begin, end, rows, forest, tile, np.empty(2 * TILE_ROWS, np.int64), *results)


@bare
def _walk_tiles(
    begin: int,
    end: int,
    rows: RawRows,
    forest: PackedForest,
    tile: Array,
    walks: Array,
    margins: Array,
    first_row: int,
    leaves: Array,
) -> None:
    """A walk is one row going down one tree. Up to TILE_ROWS of them take each step together, so
    that their loads overlap: 64 rows in one tree, 10 rows in 6 trees, or one row in 64 trees.

    `walks` holds each one's node, and then where each one's row starts in the tile.
    """
    for first in range(begin, end, len(tile)):
        count = min(len(tile), end - first)
        load_tile(rows, forest, first, count, tile)
        trees_at_once = TILE_ROWS // count
        for walk in range(trees_at_once * count):
            walks[TILE_ROWS + walk] = walk % count * forest.n_slots
        for output in range(forest.n_outputs):
            end_tree = i64(forest.output_starts[output + 1])
            for first_tree in range(forest.output_starts[output], end_tree, trees_at_once):
                n_trees = min(trees_at_once, end_tree - first_tree)
                descend(forest, tile, walks, count, first_tree, n_trees)
                if len(leaves):
                    for walk in range(n_trees * count):
                        row, tree = first + walk % count, first_tree + walk // count
                        leaves[row, forest.numbers[tree]] = walks[walk] - forest.roots[tree]
                    continue
                origin = output * margins.shape[1] + first_row + first
                for tree in range(n_trees):  # in order, since float sums depend on it
                    for row in range(count):
                        value = bits_float(u32(node_at(forest, load(walks, tree * count + row))[0]))
                        store(margins, origin + row, load(margins, origin + row) + value)
        if rows.sparse:
            set_sparse_entries(rows, forest, first, count, tile, False)


@helper
def descend(
    forest: PackedForest, tile: Array, walks: Array, count: int, first_tree: int, n_trees: int
) -> None:
    depth = 0
    for tree in range(n_trees):
        depth = max(depth, load(forest.depths, first_tree + tree))
        root = i64(load(forest.roots, first_tree + tree))
        for row in range(count):
            store(walks, tree * count + row, root)
    for _ in range(depth):
        # Written twice so that the common kind of forest gets a loop with no tests.
        if forest.wide or len(forest.sets):
            _step(forest, tile, walks, n_trees * count, 3)
        else:
            _step(forest, tile, walks, n_trees * count, 1)


@helper
def _step(forest: PackedForest, tile: Array, walks: Array, n_walks: int, flags: int) -> None:
    """One level, with no branch on the rows' values. A walk that is at a leaf stays there."""
    for walk in range(n_walks):
        node = load(walks, walk)
        operand, test, jump = node_at(forest, node)
        value = load(tile, load(walks, TILE_ROWS + walk) + (test >> 2))
        right = goes_right(forest, operand, test & flags, value)
        store(walks, walk, node + jump + (right & (jump != 0)))
