"""Finds the leaf of each row in the tree that was just grown."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.lookup_cpu import (
    goes_left,
    group_width,
    narrow_index,
)
from gpuhist_dist.backend.kernels.tree.row_ranges_cpu import rows_of
from gpuhist_dist.backend.records import KEPT, Page, RawRows, RowLists, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

ROWS_AT_ONCE, ANY_ROWS_AT_ONCE = 64, 16
TEST_WORDS = 7


def traverse_tree(
    cpu: CpuLauncher, tree: TreeState, source: Page | RawRows, lists: RowLists | None, out: Array
) -> None:
    leaves, arrived = np.zeros(len(out), np.int32), False
    # A sample or a fold lists only some rows, so each block would still walk from the root.
    if lists and not lists.root_is_listed:
        _start_at_listed_nodes(tree, lists, np.zeros(len(lists.ranges), np.bool_), leaves)
    if isinstance(source, Page) and len(
        stored := source.by_column if source.sparse else source.narrow
    ):
        tests = np.empty((tree.counters["n_nodes"][0], TEST_WORDS), np.int64)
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
def _start_at_listed_nodes(
    tree: TreeState, lists: RowLists, is_divided: Array, leaves: Array
) -> None:
    """Write each row's deepest node that has a list.

    That list is intact, since only a node's descendants reuse its range.
    """
    for node in range(tree.counters[0].n_nodes - 1, 0, -1):
        rows, begin, count, _ = rows_of(tree, lists, node)
        is_divided[tree.nodes[node].parent] |= count > 0
        for i in range(0 if is_divided[node] else count):
            store(leaves, load(rows, begin + i), node)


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
    """A test is: left child, lane's start and stride, the feature's bits in the lane, in those bits
    the first right bin and a bin that goes left, and what to add to the child to go right.

    Rows that a byte cannot route have their own node as that child, and stay. Returns whether that
    is only so at leaves.
    """
    is_complete = True
    for number in range(len(tests)):
        node, test = tree.nodes[number], tests[number]
        test[0], test[1], test[2], test[3], test[4], test[5], test[6] = number, 0, 0, 0, 1, -1, 1
        if not node.left:
            continue
        place = page.copies[node.feature] if page.sparse else page.places[node.feature]
        lane, shift = i64(place.column), i64(place.shift)
        if node.bin < 0 or not (page.sparse or lane < page.n_lanes):
            is_complete = False
            continue
        test[1], test[2], test[3] = lane * page.n_rows, 1, i64(place.mask) << shift
        if not page.sparse:
            test[1] = narrow_index(page.n_rows, page.n_lanes, i64(0), lane)
            test[2] = group_width(page.n_lanes, lane)
        elif place.missing < 0:  # a shared bit routes only the rows that lack the feature
            test[6], is_complete = node.left + (not node.missing_left) - number, False
            continue
        test[0], test[4] = node.left, node.bin << shift
        test[5] = place.missing << shift if node.missing_left else -1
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
                at = TEST_WORDS * node
                byte = load(narrow, load(tests, at + 1) + row * load(tests, at + 2))
                bin = i64(byte) & load(tests, at + 3)
                right = (bin >= load(tests, at + 4)) & (bin != load(tests, at + 5))
                child = load(tests, at) + right * load(tests, at + 6)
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
