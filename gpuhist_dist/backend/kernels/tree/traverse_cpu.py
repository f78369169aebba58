"""Finds the leaf of each row in the tree that was just grown."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.lookup_cpu import (
    copy_of,
    goes_left,
    group_width,
    narrow_index,
)
from gpuhist_dist.backend.records import KEPT, NARROW_MISSING, Page, RawRows, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

ROWS_AT_ONCE, ANY_ROWS_AT_ONCE = 64, 16


def traverse_tree(
    cpu: CpuLauncher, tree: TreeState, source: Page | RawRows, row_nodes: Array | None, out: Array
) -> None:
    leaves, arrived = np.zeros(len(out), np.int32), False
    if isinstance(source, Page) and len(
        stored := source.by_column if source.sparse else source.narrow
    ):
        tests = np.empty((tree.counters["n_nodes"][0], 6), np.int64)
        arrived = _encode_nodes(tree, source, tests)
        cpu.parallel_for(_traverse_narrow, len(out), tests, stored, leaves, cost=8)
    if not arrived:
        cpu.parallel_for(_traverse, len(out), tree, source, leaves, cost=8)
    resolve_leaves(cpu, tree, leaves, out)


def resolve_leaves(cpu: CpuLauncher, tree: TreeState, positions: Array, out: Array) -> None:
    cpu.parallel_for(_resolve_leaves, len(out), tree.nodes, positions, *_outputs(out))


def mark_left_rows(
    cpu: CpuLauncher,
    tree: TreeState,
    source: Page | RawRows,
    first_row: int,
    features: range,
    positions: Array,
    bits: Array,
) -> None:
    words = (first_row + source.n_rows + 31) // 32 - first_row // 32
    args = tree, source, first_row, features.start, len(features), positions, bits
    cpu.parallel_for(_mark_left_rows, words, *args, cost=64)


def advance_positions(cpu: CpuLauncher, tree: TreeState, bits: Array, positions: Array) -> None:
    cpu.parallel_for(_advance_positions, len(positions), tree.nodes, bits, positions)


def _outputs(out: Array) -> tuple[Array, Array]:
    if out.dtype == np.float32:
        return out, np.empty(0, np.int32)
    return np.empty(0, np.float32), out


@helper
def _write_leaf(nodes: Array, node: int, row: int, margins: Array, leaves: Array) -> None:
    if len(margins):
        margins[row] += nodes[node].value
    else:
        leaves[row] = node


@bare
def _traverse(begin: int, end: int, tree: TreeState, source: Page | RawRows, leaves: Array) -> None:
    """From the nodes in `leaves`. A few rows take each step together, so their searches overlap."""
    for first in range(begin, end, ANY_ROWS_AT_ONCE):
        last = min(first + ANY_ROWS_AT_ONCE, end)
        moved = True
        while moved:
            moved = False
            for row in range(first, last):
                node = i64(load(leaves, row))
                split = tree.nodes[node]
                if split.left:
                    is_left = goes_left(source, tree, node, row, i64(split.feature))
                    store(leaves, row, split.left + 1 - is_left)
                    moved = True


@bare
def _encode_nodes(tree: TreeState, page: Page, tests: Array) -> bool:
    """A test is: left child, lane's start and stride, the feature's bits in the lane, and in those
    bits the first right bin and a bin that goes left.

    Any node but a threshold on a byte becomes a test that keeps its rows there. Returns whether
    those are only leaves.
    """
    is_complete = True
    for number in range(len(tests)):
        node, test = tree.nodes[number], tests[number]
        test[0], test[1], test[2], test[3], test[4], test[5] = number, 0, 0, 0, 1, -1
        if not node.left:
            continue
        place = page.places[node.feature]
        if node.bin >= 0 and page.sparse and copy_of(page, i64(node.feature)) >= 0:
            test[0], test[1], test[2] = node.left, copy_of(page, i64(node.feature)), 1
            test[3], test[4] = NARROW_MISSING, node.bin
            test[5] = NARROW_MISSING if node.missing_left else -1
        elif node.bin >= 0 and place.column < page.n_lanes:
            lane, shift = i64(place.column), i64(place.shift)
            test[0], test[1] = node.left, narrow_index(page.n_rows, page.n_lanes, i64(0), lane)
            test[2], test[3] = group_width(page.n_lanes, lane), i64(place.mask) << shift
            test[4] = node.bin << shift
            test[5] = place.missing << shift if node.missing_left else -1
        else:
            is_complete = False
    return is_complete


@bare
def _traverse_narrow(begin: int, end: int, tests: Array, narrow: Array, leaves: Array) -> None:
    """Many rows take each step together and without a branch, so their loads overlap."""
    for first in range(begin, end, ROWS_AT_ONCE):
        last = min(first + ROWS_AT_ONCE, end)
        moved = len(tests) - 1
        while moved:
            moved = 0
            for row in range(first, last):
                node = i64(load(leaves, row))
                byte = load(narrow, load(tests, 6 * node + 1) + row * load(tests, 6 * node + 2))
                bin = i64(byte) & load(tests, 6 * node + 3)
                right = (bin >= load(tests, 6 * node + 4)) & (bin != load(tests, 6 * node + 5))
                child = load(tests, 6 * node) + right
                store(leaves, row, child)
                moved |= child - node


@bare
def _resolve_leaves(
    begin: int, end: int, nodes: Array, positions: Array, margins: Array, leaves: Array
) -> None:
    for row in range(begin, end):
        node = i64(positions[row])
        while node and nodes[nodes[node].parent].state != KEPT:
            node = i64(nodes[node].parent)
        _write_leaf(nodes, node, row, margins, leaves)


@bare
def _mark_left_rows(
    begin: int,
    end: int,
    tree: TreeState,
    source: Page | RawRows,
    first_row: int,
    first_feature: int,
    n_features: int,
    positions: Array,
    bits: Array,
) -> None:
    origin = first_row & -32
    last_row = min(origin + 32 * end, first_row + source.n_rows)
    for row in range(max(origin + 32 * begin, first_row), last_row):
        node = i64(positions[row])
        feature = tree.nodes[node].feature - first_feature
        if tree.nodes[node].left and 0 <= feature < n_features:
            left = goes_left(source, tree, node, row - first_row, feature)
            bits[row >> 5] |= i64(left) << (row & 31)


@bare
def _advance_positions(begin: int, end: int, nodes: Array, bits: Array, positions: Array) -> None:
    for row in range(begin, end):
        left = nodes[positions[row]].left
        if left:
            positions[row] = left + 1 - (i64(bits[row >> 5]) >> (row & 31) & 1)
