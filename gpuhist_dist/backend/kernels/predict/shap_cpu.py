"""SHAP values and interactions. predict/covers.py explains the method.

A block of rows goes through each tree together, so that the innermost loops are vectorised.
"""

from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.lookup_cpu import value_at
from gpuhist_dist.backend.kernels.predict.forest_cpu import goes_right, node_at
from gpuhist_dist.backend.packed import PackedCovers, PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, helper, i64, u64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

BLOCK_ROWS = 128
AT, SLOT, SIDE, HIDDEN = range(4)


class Stack(NamedTuple):
    """A frame for each depth, as in shap.cu. The last axis of the floats is the row."""

    splits: Array  # [depth, AT | SLOT | SIDE | HIDDEN]
    follows: Array  # [depth, side, row]: 1 if the row obeys the splits on this feature, else 0
    above: Array  # [depth, point, row]
    left: Array
    ratio: Array
    carried: Array  # [point, row]
    terms: Array
    total: Array  # [row]


def gather_columns(cpu: CpuLauncher, rows: RawRows, forest: PackedForest, values: Array) -> None:
    cpu.parallel_for(_gather, rows.n_rows, rows, forest.columns, values, cost=forest.n_slots)


def add_shap(
    cpu: CpuLauncher,
    forest: PackedForest,
    covers: PackedCovers,
    values: Array,
    sums: Array,
    pairs: bool,
) -> None:

    def add(begin: int, end: int) -> None:
        depth, points = covers.depth, covers.n_points
        shapes = [(depth, 2), *[(depth, points)] * 3, (points,), (points,), ()]
        floats = (np.zeros((*shape, BLOCK_ROWS), np.float32) for shape in shapes)
        stack = Stack(np.zeros((depth, 4), np.int64), *floats)
        for first in range(begin, end, BLOCK_ROWS):
            _add_block(
                forest, covers, values, sums, pairs, stack, first, min(BLOCK_ROWS, end - first)
            )

    cpu.parallel_for(add, values.shape[1], cost=len(covers.means))


def add_path_changes(
    cpu: CpuLauncher, forest: PackedForest, covers: PackedCovers, values: Array, sums: Array
) -> None:
    cpu.parallel_for(
        _add_path_changes, values.shape[1], forest, covers.means, values, sums, cost=forest.steps
    )


def write_shap(
    cpu: CpuLauncher,
    forest: PackedForest,
    covers: PackedCovers,
    sums: Array,
    starts: Array,
    results: Array,
) -> None:
    columns, bias = forest.columns, (starts + covers.expected[:, None]).T
    with np.errstate(over="ignore"):
        if results.ndim == 3:
            results[:, :, columns] = (sums * covers.unit).transpose(2, 0, 1)
            results[:, :, -1] = bias
            return
        slots = np.arange(len(columns))
        for slot, column in enumerate(columns):
            high, low = np.maximum(slots, slot), np.minimum(slots, slot)
            line = sums[:, high * (high + 1) // 2 + low]
            line[:, slot] -= line.sum(axis=1) - line[:, slot]
            results[:, :, column, columns] = (line * covers.unit).transpose(2, 0, 1)
        results[:, :, -1, -1] = bias


@bare
def _gather(begin: int, end: int, rows: RawRows, columns: Array, values: Array) -> None:
    for row in range(begin, end):
        for slot in range(len(columns)):
            values[slot, row] = value_at(rows, row, i64(columns[slot]))


@bare
def _add_path_changes(
    begin: int, end: int, forest: PackedForest, means: Array, values: Array, sums: Array
) -> None:
    for output in range(forest.n_outputs):
        for tree in range(forest.output_starts[output], forest.output_starts[output + 1]):
            for row in range(begin, end):
                at = i64(forest.roots[tree])
                operand, test, jump = node_at(forest, at)
                while jump:
                    child = at + jump + goes_right(forest, operand, test, values[test >> 2, row])
                    sums[output, test >> 2, row] += i64(means[child]) - i64(means[at])
                    at = child
                    operand, test, jump = node_at(forest, at)


@bare
def _add_block(
    forest: PackedForest,
    covers: PackedCovers,
    values: Array,
    sums: Array,
    pairs: bool,
    stack: Stack,
    first: int,
    count: int,
) -> None:
    splits, points = stack.splits, covers.n_points
    for output in range(forest.n_outputs):
        for tree in range(forest.output_starts[output], forest.output_starts[output + 1]):
            at, depth = i64(forest.roots[tree]), 0
            for q in range(points):
                stack.carried[q] = covers.quadrature[2 * points + q]
            while True:
                if node_at(forest, at)[2]:
                    _push_split(forest, covers, values, stack, depth, at, first, count)
                    depth += 1
                else:
                    for q in range(points):
                        for row in range(count):
                            stack.carried[q, row] = covers.means[at]
                    while depth and splits[depth - 1, SIDE]:
                        depth -= 1
                        _pop_split(covers, stack, depth, count)
                        _add_contributions(covers, stack, depth, pairs, sums[output], first, count)
                    if not depth:
                        break
                    splits[depth - 1, SIDE] = 1
                _enter_child(covers, stack, depth - 1, pairs, count)
                parent = splits[depth - 1, AT]
                at = parent + node_at(forest, parent)[2] + splits[depth - 1, SIDE]


@helper
def _point(covers: PackedCovers, q: int) -> tuple[float, float]:
    return covers.quadrature[q], covers.quadrature[covers.n_points + q]


@helper
def _push_split(
    forest: PackedForest,
    covers: PackedCovers,
    values: Array,
    stack: Stack,
    depth: int,
    at: int,
    first: int,
    count: int,
) -> None:
    splits, follows, carried = stack.splits, stack.follows, stack.carried
    operand, test, _ = node_at(forest, at)
    before, previous = covers.shares[4 * at + 2], i64(covers.shares[4 * at + 3])
    splits[depth, AT], splits[depth, SLOT], splits[depth, SIDE] = at, test >> 2, 0
    for row in range(count):
        followed = follows[previous, splits[previous, SIDE], row] if previous >= 0 else f32(1)
        right = goes_right(forest, operand, test, values[test >> 2, u64(first + row)])
        follows[depth, 1, row] = followed * f32(right)
        follows[depth, 0, row] = followed - followed * f32(right)
    if previous >= 0:
        splits[previous, HIDDEN] = 1
        for q in range(covers.n_points):
            t, u = _point(covers, q)
            for row in range(count):
                carried[q, row] /= (
                    before * u + (follows[depth, 0, row] + follows[depth, 1, row]) * t
                )
    for q in range(covers.n_points):
        for row in range(count):
            stack.above[depth, q, row] = carried[q, row]


@helper
def _enter_child(covers: PackedCovers, stack: Stack, depth: int, pairs: bool, count: int) -> None:
    side = stack.splits[depth, SIDE]
    share, follows = covers.shares[4 * stack.splits[depth, AT] + side], stack.follows[depth, side]
    for q in range(covers.n_points):
        t, u = _point(covers, q)
        if side:
            for row in range(count):
                stack.left[depth, q, row] = stack.carried[q, row]
        for row in range(count):
            stack.carried[q, row] = stack.above[depth, q, row] * (share * u + follows[row] * t)
        if pairs:
            for row in range(count):
                stack.ratio[depth, q, row] = (follows[row] - share) / (share * u + follows[row] * t)


@helper
def _pop_split(covers: PackedCovers, stack: Stack, depth: int, count: int) -> None:
    at, carried, terms = stack.splits[depth, AT], stack.carried, stack.terms
    left_share, right_share = covers.shares[4 * at], covers.shares[4 * at + 1]
    before, previous = covers.shares[4 * at + 2], covers.shares[4 * at + 3]
    to_left, to_right = stack.follows[depth, 0], stack.follows[depth, 1]
    for q in range(covers.n_points):
        t, u = _point(covers, q)
        for row in range(count):
            left, right = stack.left[depth, q, row], carried[q, row]
            left_part = (left_share * u + to_left[row] * t) * left
            right_part = (right_share * u + to_right[row] * t) * right
            term = (to_left[row] - left_share) * left + (to_right[row] - right_share) * right
            carried[q, row], terms[q, row] = left_part + right_part, term
        if previous >= 0:
            for row in range(count):
                followed = to_left[row] + to_right[row]
                carried[q, row] /= before * u + followed * t
                terms[q, row] -= (followed - before) * carried[q, row]
        # The split contributes nothing for a row that failed an earlier split on this feature.
        for row in range(count):
            terms[q, row] *= stack.above[depth, q, row] * (to_left[row] + to_right[row])


@helper
def _add_contributions(
    covers: PackedCovers, stack: Stack, depth: int, pairs: bool, sums: Array, first: int, count: int
) -> None:
    splits, total, terms = stack.splits, stack.total, stack.terms
    slot = splits[depth, SLOT]
    for level in range(0 if pairs else depth, depth + 1):
        if splits[level, HIDDEN]:
            continue
        for row in range(count):
            total[row] = 0
        for q in range(covers.n_points):
            if level == depth:
                for row in range(count):
                    total[row] += terms[q, row]
            else:
                for row in range(count):
                    total[row] += terms[q, row] * stack.ratio[level, q, row]
        high, low = max(slot, splits[level, SLOT]), min(slot, splits[level, SLOT])
        cell = high * (high + 1) // 2 + low if pairs else slot
        part = f32(1) if level == depth else f32(0.5)
        for row in range(count):
            sums[cell, u64(first + row)] += i64(total[row] * part)
    previous = i64(covers.shares[4 * splits[depth, AT] + 3])
    if previous >= 0:
        splits[previous, HIDDEN] = 0
