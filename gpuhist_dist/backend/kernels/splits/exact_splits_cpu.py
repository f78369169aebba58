"""The exact method: every boundary between two values of a sorted column is a candidate."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import FLOAT_MAX, key_to_float
from gpuhist_dist.backend.kernels.splits.gain_cpu import (
    clear_split,
    fixed_point,
    keep_if_better,
    may_use,
    split_gain,
)
from gpuhist_dist.backend.records import SortedColumns, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import prefetch
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

NO_VALUE = -1
ROWS_AHEAD = 16


def pack_row_states(
    cpu: CpuLauncher, tree: TreeState, gpairs: Array, positions: Array, row_states: Array
) -> None:
    cpu.parallel_for(_pack_row_states, len(gpairs), tree, gpairs, positions, row_states, cost=2)


def evaluate_exact(
    cpu: CpuLauncher,
    tree: TreeState,
    columns: SortedColumns,
    row_states: Array,
    in_tree: Array,
    candidates: Array,
    max_frontier: int,
) -> None:
    """A thread takes whole columns, and writes each one's best split at its first chunk."""
    cost = 8 * len(columns.rows) // max(len(columns.chunks), 1)
    args = tree, columns, row_states, in_tree, candidates, max_frontier
    cpu.parallel_for(_evaluate_exact, len(columns.chunks), *args, cost=cost)


@bare
def _pack_row_states(
    begin: int, end: int, tree: TreeState, gpairs: Array, positions: Array, row_states: Array
) -> None:
    scaled, n_frontier = tree.scaled[0], tree.counters[0].n_frontier
    for row in range(begin, end):
        g, h = fixed_point(gpairs[row, 0], gpairs[row, 1], scaled.g_scale, scaled.h_scale)
        item = tree.nodes[positions[row]].frontier_index
        takes_part = (
            (g | h) != 0 and item < n_frontier and tree.frontier[item].node == positions[row]
        )
        row_states[row, 0], row_states[row, 1], row_states[row, 2] = (
            g,
            h,
            item if takes_part else -1,
        )


@helper
def _threshold(last_value: int, value: int) -> float:
    if last_value == NO_VALUE:
        return -FLOAT_MAX
    low, high = key_to_float(last_value), key_to_float(value)
    middle = f32(0.5) * low + f32(0.5) * high
    return middle if low < middle <= high else high


@bare
def _evaluate_exact(
    begin: int,
    end: int,
    tree: TreeState,
    columns: SortedColumns,
    row_states: Array,
    in_tree: Array,
    candidates: Array,
    max_frontier: int,
) -> None:
    scaled, n_frontier, n_chunks = tree.scaled[0], tree.counters[0].n_frontier, len(columns.chunks)
    for number in range(begin, end):
        chunk, feature = columns.chunks[number], i64(columns.chunks[number].feature)
        prefixes, totals = (
            columns.prefixes[number * max_frontier :],
            columns.totals[number * max_frontier :],
        )
        for item in range(n_frontier):
            clear_split(candidates[item * n_chunks + number], feature)
            prefixes[item].g, prefixes[item].h, prefixes[item].last_value = 0, 0, NO_VALUE
            totals[item].g, totals[item].h = 0, 0
        if chunk.first_chunk != number or not in_tree[feature]:
            continue
        stop = columns.chunks[chunk.last_chunk].begin + columns.chunks[chunk.last_chunk].count
        for at in range(chunk.begin, stop):
            row = columns.rows[at]
            g, h, item = row_states[row, 0], row_states[row, 1], row_states[row, 2]
            if item >= 0:
                totals[item].g += g
                totals[item].h += h
        direction = i64(tree.monotone[feature])
        for at in range(chunk.begin, stop):
            prefetch(row_states, 4 * i64(columns.rows[min(at + ROWS_AHEAD, stop - 1)]))
            state, value = row_states[columns.rows[at]], i64(columns.values[at])
            item = i64(state[2])
            if item < 0:
                continue
            below = prefixes[item]
            if below.last_value != value and may_use(tree, item, feature):
                parent, best = (
                    tree.nodes[tree.frontier[item].node],
                    candidates[item * n_chunks + number],
                )
                missing_g, missing_h = parent.g - totals[item].g, parent.h - totals[item].h
                for missing_left in range(2 if missing_g | missing_h else 1):
                    g, h = below.g + missing_left * missing_g, below.h + missing_left * missing_h
                    gain = split_gain(scaled, parent, g, h, direction)
                    if keep_if_better(best, gain, missing_left, at - chunk.begin, g, h):
                        best.threshold = _threshold(below.last_value, value)
            below.g += state[0]
            below.h += state[1]
            below.last_value = value
