"""Changes the weights of some trees in margins that are kept in fixed point."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.predict.forest_cpu import (
    TILE_ROWS,
    empty_tile,
    load_tile,
    node_at,
    set_sparse_entries,
)
from gpuhist_dist.backend.kernels.predict.predict_cpu import descend
from gpuhist_dist.backend.packed import FixedPointMargins, PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.backend.runtime.cpu.jit import bare, bits_float, f32, i64, u32
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def reweight_trees(
    cpu: CpuLauncher,
    rows: RawRows,
    forest: PackedForest,
    weights: Array,
    scale: float,
    margins: FixedPointMargins,
    first_row: int,
) -> None:
    def walk(begin: int, end: int) -> None:
        tile, (walks, sums) = empty_tile(forest, end - begin), np.empty((2, 2 * TILE_ROWS), i64)
        args = weights, f32(scale), f32(1 / scale), margins, first_row
        _reweight(begin, end, rows, forest, tile, walks, sums, *args)

    cpu.parallel_for(walk, rows.n_rows, cost=forest.steps + forest.n_outputs)


@bare
def _reweight(
    begin: int,
    end: int,
    rows: RawRows,
    forest: PackedForest,
    tile: Array,
    walks: Array,
    sums: Array,
    weights: Array,
    scale: float,
    unit: float,
    margins: FixedPointMargins,
    first_row: int,
) -> None:
    """`walks` is as in predict_cpu.py, and `sums` has the changes, as [row][shown | after]."""
    for first in range(begin, end, len(tile)):
        count = min(len(tile), end - first)
        load_tile(rows, forest, first, count, tile)
        for row in range(count):
            walks[TILE_ROWS + row] = row * forest.n_slots
        for output in range(forest.n_outputs):
            for cell in range(2 * count):
                sums[cell] = 0
            for tree in range(forest.output_starts[output], forest.output_starts[output + 1]):
                descend(forest, tile, walks, count, i64(tree), 1)
                for row in range(count):
                    value = bits_float(u32(node_at(forest, walks[row])[0]))
                    before = i64(np.rint(value * weights[3 * tree] * scale))
                    for side in range(2):
                        term = i64(np.rint(value * weights[3 * tree + 1 + side] * scale))
                        sums[2 * row + side] += term - before
            for row in range(count):
                cell = first_row + first + row
                shown = f32(margins.sums[output, cell] + sums[2 * row]) * unit
                margins.sums[output, cell] += sums[2 * row + 1]
                margins.values[output, cell] = margins.starts[output, cell] + shown
        if rows.sparse:
            set_sparse_entries(rows, forest, first, count, tile, False)
