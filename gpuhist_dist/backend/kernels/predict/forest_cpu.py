"""Nodes as predict/forest.py packs them."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import last_at_most
from gpuhist_dist.backend.packed import PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.backend.runtime.cpu.jit import bits_float, f32, helper, i64, u32, u64

TILE_ROWS = 64
TILE_CELLS = 2**17  # what stays in the second-level cache


def empty_tile(forest: PackedForest, n_rows: int) -> Array:
    """Room for a few of the rows, as [row, slot], with every value missing."""
    count = min(n_rows, TILE_ROWS, TILE_CELLS // forest.n_slots) or 1
    tile = np.empty((count, forest.n_slots), np.float32)
    tile.fill(np.nan)
    return tile


@helper
def node_at(forest: PackedForest, at: int) -> tuple[int, int, int]:
    """The operand, the slot with its two flags, and the distance to the left child."""
    words = forest.nodes
    if forest.wide:
        return words[u64(4 * at)], i64(words[u64(4 * at + 1)]), i64(words[u64(4 * at + 2)])
    test = i64(words[u64(2 * at + 1)])
    return words[u64(2 * at)], test & 0xFFFF, test >> 16


@helper
def has_category(sets: Array, start: int, value: float) -> bool:
    if not 0 <= value < 2**24:
        return False
    code, length = i64(value), i64(sets[start])
    if length < 0:
        return sets[start + 1 + last_at_most(sets, start + 1, -length, code)] == code
    return code >> 5 < length and sets[start + 1 + (code >> 5)] >> (code & 31) & 1 == 1


@helper
def goes_right(forest: PackedForest, operand: int, test: int, value: float) -> bool:
    right = value >= bits_float(u32(operand))
    if test & 2:
        right = has_category(forest.sets, i64(operand), value)
    return right | ((value != value) & (test & 1 == 1))


@helper
def load_tile(rows: RawRows, forest: PackedForest, first: int, count: int, tile: Array) -> None:
    if rows.sparse:
        set_sparse_entries(rows, forest, first, count, tile, True)
        return
    for row in range(count):
        start = (first + row) * rows.row_stride
        for slot in range(forest.n_slots):
            tile[row, slot] = rows.values[u64(start + forest.columns[slot] * rows.column_stride)]


@helper
def set_sparse_entries(
    rows: RawRows, forest: PackedForest, first: int, count: int, tile: Array, present: bool
) -> None:
    """Put sparse rows into the tile or take them out, at a cost that follows their entries."""
    for row in range(count):
        for entry in range(rows.row_start[first + row], rows.row_start[first + row + 1]):
            slot = last_at_most(forest.columns, 0, forest.n_slots, rows.features[entry])
            if forest.columns[slot] == rows.features[entry]:
                tile[row, slot] = rows.values[entry] if present else f32(np.nan)
