"""Moves the rows of the nodes just split into their children's ranges."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.lookup_cpu import goes_left, group_width, narrow_index
from gpuhist_dist.backend.kernels.tree.row_ranges_cpu import count_rows, rows_of
from gpuhist_dist.backend.records import NARROW_MISSING, Page, RowLists, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import fetch_add, load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, i64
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
    positions = np.empty(0, np.int32) if positions is None else positions
    anchors_and_counts = lists.ranges.view(np.int32)
    threads = cpu.threads_for(page.n_rows)
    args = threads, tree, page, lists, anchors_and_counts, positions
    cpu.run_parallel(
        _partition, [(thread, *args, np.empty(2 * TILE, np.int32)) for thread in range(threads)]
    )


@bare
def _partition(
    thread: int,
    threads: int,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    anchors_and_counts: Array,
    positions: Array,
    sides: Array,
) -> None:
    n_to_partition = i64(tree.counters[0].n_to_partition)
    total = count_rows(lists, tree.to_partition, n_to_partition)
    mine_begin, mine_end = total * thread // threads, total * (thread + 1) // threads
    for i in range(n_to_partition):
        node = i64(tree.to_partition[i])
        split = tree.nodes[node]
        rows, begin, count, listed = rows_of(tree, lists, node)
        out = lists.even if split.depth & 1 else lists.odd
        left, feature, first_right = i64(split.left), i64(split.feature), i64(split.bin)
        missing = NARROW_MISSING if split.missing_left else -1
        general = len(positions) or page.sparse or first_right < 0
        column_index = page.n_lanes if general else i64(page.column_of[feature])
        bins, start, stride = page.by_column, column_index * page.n_rows, 1
        if column_index >= page.n_copied:
            start = narrow_index(page.n_rows, page.n_lanes, i64(0), column_index)
            bins, stride = page.narrow, group_width(page.n_lanes, column_index)

        for first in range(max(mine_begin, 0), min(mine_end, count), TILE):
            length, n_left = min(TILE, min(mine_end, count) - first), 0
            for k in range(length):
                row = i64(load(rows, begin + first + k)) if listed else first + k
                if column_index < page.n_lanes:
                    bin = i64(load(bins, start + row * stride))
                    is_left = (bin < first_right) | (bin == missing)
                elif len(positions):
                    is_left = positions[row] == left
                else:
                    is_left = goes_left(page, tree, node, row, feature)
                # Written to both sides, so that no branch depends on the row.
                store(sides, n_left, row)
                store(sides, TILE + k - n_left, row)
                n_left += is_left
            for side in range(2):
                moved, anchor = length - n_left if side else n_left, begin + side * count
                earlier = fetch_add(anchors_and_counts, 2 * (left + side) + 1, moved)
                lists.ranges[left + side].anchor = anchor
                at = anchor - earlier - moved if side else anchor + earlier
                for k in range(moved):
                    store(out, at + k, load(sides, side * TILE + k))
        mine_begin -= count
        mine_end -= count
