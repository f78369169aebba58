"""The exact method: every boundary between two values of a sorted column is a candidate."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import FLOAT_MAX, rank_float
from gpuhist_dist.backend.kernels.splits.gain_cpu import (
    clear_split,
    fixed_point,
    may_use,
    offer,
    split_gain,
)
from gpuhist_dist.backend.records import SortedColumns, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import prefetch
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

NO_VALUE = -1
ROWS_AHEAD = 16


def label_rows(
    cpu: CpuLauncher, tree: TreeState, pairs: Array, positions: Array, labels: Array
) -> None:
    cpu.spread(_label_rows, len(pairs), tree, pairs, positions, labels, cost=2)


def scan_columns(
    cpu: CpuLauncher,
    tree: TreeState,
    columns: SortedColumns,
    labels: Array,
    in_tree: Array,
    found: Array,
    tasks: int,
) -> None:
    """A thread takes whole columns, and reports each in the place of its first chunk."""
    cost = 8 * len(columns.rows) // max(len(columns.chunks), 1)
    args = tree, columns, labels, in_tree, found, tasks
    cpu.spread(_scan_columns, len(columns.chunks), *args, cost=cost)


@bare
def _label_rows(
    begin: int, end: int, tree: TreeState, pairs: Array, positions: Array, labels: Array
) -> None:
    rules, n_tasks = tree.rules[0], tree.progress[0].n_tasks
    for row in range(begin, end):
        g, h = fixed_point(pairs[row, 0], pairs[row, 1], rules.g_scale, rules.h_scale)
        task = tree.nodes[positions[row]].task
        takes_part = (g | h) != 0 and task < n_tasks and tree.tasks[task].node == positions[row]
        labels[row, 0], labels[row, 1], labels[row, 2] = g, h, task if takes_part else -1


@helper
def _threshold(last_rank: int, rank: int) -> float:
    if last_rank == NO_VALUE:
        return -FLOAT_MAX
    low, high = rank_float(last_rank), rank_float(rank)
    middle = f32(0.5) * low + f32(0.5) * high
    return middle if low < middle <= high else high


@bare
def _scan_columns(
    begin: int,
    end: int,
    tree: TreeState,
    columns: SortedColumns,
    labels: Array,
    in_tree: Array,
    found: Array,
    tasks: int,
) -> None:
    rules, n_tasks, n_chunks = tree.rules[0], tree.progress[0].n_tasks, len(columns.chunks)
    for number in range(begin, end):
        chunk, feature = columns.chunks[number], i64(columns.chunks[number].feature)
        running, totals = columns.running[number * tasks :], columns.totals[number * tasks :]
        for task in range(n_tasks):
            clear_split(found[task * n_chunks + number], feature)
            running[task].g, running[task].h, running[task].last_rank = 0, 0, NO_VALUE
            totals[task].g, totals[task].h = 0, 0
        if chunk.first_chunk != number or not in_tree[feature]:
            continue
        stop = columns.chunks[chunk.last_chunk].begin + columns.chunks[chunk.last_chunk].count
        for at in range(chunk.begin, stop):
            g, h, task = (
                labels[columns.rows[at], 0],
                labels[columns.rows[at], 1],
                labels[columns.rows[at], 2],
            )
            if task >= 0:
                totals[task].g += g
                totals[task].h += h
        direction = i64(tree.monotone[feature])
        for at in range(chunk.begin, stop):
            prefetch(labels, 4 * i64(columns.rows[min(at + ROWS_AHEAD, stop - 1)]))
            label, rank = labels[columns.rows[at]], i64(columns.ranks[at])
            task = i64(label[2])
            if task < 0:
                continue
            below = running[task]
            if below.last_rank != rank and may_use(tree, task, feature):
                parent, best = tree.nodes[tree.tasks[task].node], found[task * n_chunks + number]
                missing_g, missing_h = parent.g - totals[task].g, parent.h - totals[task].h
                for missing_left in range(2 if missing_g | missing_h else 1):
                    g, h = below.g + missing_left * missing_g, below.h + missing_left * missing_h
                    gain = split_gain(rules, parent, g, h, direction)
                    if offer(best, gain, missing_left, at - chunk.begin, g, h):
                        best.threshold = _threshold(below.last_rank, rank)
            below.g += label[0]
            below.h += label[1]
            below.last_rank = rank
