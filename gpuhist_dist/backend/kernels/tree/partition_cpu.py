"""Moves the rows of the nodes just split into their children's ranges."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.lookup_cpu import (
    bin_at,
    group_width,
    is_listed,
    narrow_index,
)
from gpuhist_dist.backend.kernels.tree.row_ranges_cpu import count_rows, rows_of
from gpuhist_dist.backend.records import WIDE_MISSING, Page, RowLists, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import fetch_add, load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

TILE = 2048


def partition_rows(
    cpu: CpuLauncher,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    positions: Array | None,
    max_builds: int,
) -> None:
    absent = np.empty(0, np.int32)
    searches = page.sparse and not page.n_copied and positions is None
    sparse_bins = _find_split_bins(cpu, tree, page, lists) if searches else absent
    positions = absent if positions is None else positions
    anchors_and_counts = lists.ranges.view(np.int32)
    threads = cpu.threads_for(2 * page.n_rows)
    args = threads, tree, page, lists, anchors_and_counts, positions, sparse_bins
    cpu.run_parallel(
        _partition, [(thread, *args, np.empty(4 * TILE, np.int32)) for thread in range(threads)]
    )


def _find_split_bins(cpu: CpuLauncher, tree: TreeState, page: Page, lists: RowLists) -> Array:
    """Each sparse row's bin of the feature that splits its node.

    Searching the rows in the page's order is several times quicker than node by node.
    """
    nodes = tree.to_partition[: tree.counters["n_to_partition"][0]]
    if not len(nodes):
        return np.empty(0, np.int32)
    by_row, cost = np.full(page.n_rows, -1, np.int32), page.n_rows // 64 + 1
    cpu.parallel_for(_write_features, len(nodes), nodes, tree, lists, by_row, cost=cost)
    cpu.parallel_for(_replace_with_bins, page.n_rows, page, by_row, cost=8)
    return by_row


@bare
def _write_features(
    begin: int, end: int, nodes: Array, tree: TreeState, lists: RowLists, by_row: Array
) -> None:
    for node in nodes[begin:end]:
        rows, first, count, listed = rows_of(tree, lists, i64(node))
        feature = tree.nodes[node].feature
        for i in range(count):
            store(by_row, load(rows, first + i) if listed else i, feature)


@bare
def _replace_with_bins(begin: int, end: int, page: Page, by_row: Array) -> None:
    for row in range(begin, end):
        if load(by_row, row) >= 0:
            store(by_row, row, bin_at(page, row, i64(load(by_row, row))))


@helper
def _gather_bins(
    page: Page, sparse_bins: Array, feature: int, rows: Array, count: int, bins: Array
) -> int:
    """Write the feature's bin of each row. Return the bin that stands for a missing value."""
    if page.sparse and not page.n_copied:
        for k in range(count):
            store(bins, k, load(sparse_bins, load(rows, k)))
        return WIDE_MISSING
    place = page.copies[feature] if page.sparse else page.places[feature]
    column, shift, mask = i64(place.column), i64(place.shift), i64(place.mask)
    if column >= page.n_lanes and not page.sparse:
        for k in range(count):
            store(bins, k, load(page.wide, load(rows, k) * page.n_wide + column - page.n_lanes))
        return WIDE_MISSING
    stored, start, stride = page.by_column, column * page.n_rows, 1
    if column >= page.n_copied:
        start = narrow_index(page.n_rows, page.n_lanes, i64(0), column)
        stored, stride = page.narrow, group_width(page.n_lanes, column)
    for k in range(count):
        store(bins, k, i64(load(stored, start + load(rows, k) * stride)) >> shift & mask)
    if page.sparse and place.missing < 0:
        for k in range(count):
            bin = WIDE_MISSING if load(bins, k) else bin_at(page, i64(load(rows, k)), feature)
            store(bins, k, bin)
        return WIDE_MISSING
    return i64(place.missing)


@helper
def _test_bins(
    tree: TreeState, node: int, first_right: int, missing: int, count: int, bins: Array
) -> None:
    """Replace each bin with whether it goes left."""
    missing_left = tree.nodes[node].missing_left != 0
    for k in range(count):
        bin = i64(load(bins, k))
        is_left = bin < first_right if first_right >= 0 else not is_listed(tree, node, bin)
        store(bins, k, missing_left if bin == missing else is_left)


@bare
def _partition(
    thread: int,
    threads: int,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    anchors_and_counts: Array,
    positions: Array,
    sparse_bins: Array,
    scratch: Array,
) -> None:
    sides, found = scratch[: 2 * TILE], scratch[2 * TILE :]
    n_to_partition = i64(tree.counters[0].n_to_partition)
    total = count_rows(lists, tree.to_partition, n_to_partition)
    mine_begin, mine_end = total * thread // threads, total * (thread + 1) // threads
    for i in range(n_to_partition):
        node = i64(tree.to_partition[i])
        split = tree.nodes[node]
        rows, begin, count, listed = rows_of(tree, lists, node)
        out = lists.even if split.depth & 1 else lists.odd
        left, feature, first_right = i64(split.left), i64(split.feature), i64(split.bin)
        for first in range(max(mine_begin, 0), min(mine_end, count), TILE):
            length, n_left = min(TILE, min(mine_end, count) - first), 0
            tile = rows[begin + first :]
            if not listed:
                tile = scratch[3 * TILE :]
                for k in range(length):
                    store(tile, k, first + k)
            # In loops of their own, the loads of many rows overlap. `found` ends as 1 for left.
            if len(positions):
                for k in range(length):
                    store(found, k, load(positions, load(tile, k)) == left)
            else:
                missing = _gather_bins(page, sparse_bins, feature, tile, length, found)
                _test_bins(tree, node, first_right, missing, length, found)
            for k in range(length):
                # Written to both sides, so that no branch depends on the row.
                row = load(tile, k)
                store(sides, n_left, row)
                store(sides, TILE + k - n_left, row)
                n_left += load(found, k)
            for side in range(2):
                moved, anchor = length - n_left if side else n_left, begin + side * count
                earlier = fetch_add(anchors_and_counts, 2 * (left + side) + 1, moved)
                lists.ranges[left + side].anchor = anchor
                at = anchor - earlier - moved if side else anchor + earlier
                for k in range(moved):
                    store(out, at + k, load(sides, side * TILE + k))
        mine_begin -= count
        mine_end -= count
