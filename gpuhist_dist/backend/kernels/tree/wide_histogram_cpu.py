"""Histograms of this step's builds from two-byte bins: a page's wide columns, or a sparse page."""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import WideGroups
from gpuhist_dist.backend.kernels.splits.gain_cpu import fixed_point
from gpuhist_dist.backend.kernels.tree.builds_cpu import ROWS_AHEAD, first_cell, run_with_scratch
from gpuhist_dist.backend.kernels.tree.row_ranges_cpu import count_rows, rows_of
from gpuhist_dist.backend.records import (
    WIDE_MISSING,
    Histograms,
    Page,
    RowLists,
    TreeState,
)
from gpuhist_dist.backend.runtime.cpu.intrinsics import add_pair, fetch_add, load, prefetch, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

# A block of rows is added to a few wide columns at a time, so that their sums stay in the cache.
BLOCK_ROWS, WIDE_COLUMNS_AT_ONCE = 2048, 16


def group_wide_columns(cpu: CpuLauncher, bins: Sequence[int]) -> WideGroups:
    """The CPU takes wide columns one by one, and needs no runs."""
    return WideGroups([], cpu.zeros(0, np.int32))


def build_wide(
    cpu: CpuLauncher,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    gpairs: Array,
    hist: Histograms,
    wide: WideGroups,
) -> None:
    threads = min(cpu.threads_for(len(page.wide) // 4), page.n_wide)
    args = tree, page, lists, gpairs.ravel(), hist
    run_with_scratch(cpu, _build_wide, threads, args, 3 * BLOCK_ROWS, 2 * page.n_wide)


def build_sparse(
    cpu: CpuLauncher, tree: TreeState, page: Page, lists: RowLists, gpairs: Array, hist: Histograms
) -> None:
    # Each thread has a histogram of its own, which is only worth it with more values than bins.
    words = 2 * hist.parts * hist.part_bins
    threads = max(1, min(cpu.threads_for(len(page.wide) // 4), len(page.wide) // words))
    args = tree, page, lists, gpairs.ravel(), hist
    run_with_scratch(cpu, _build_sparse, threads, args, 3 * BLOCK_ROWS, hist.n_columns + words)


@helper
def _load_block(
    tree: TreeState, lists: RowLists, node: int, first: int, count: int, gpairs: Array, block: Array
) -> None:
    """Write (row, g, h) for `count` of the node's rows, from its row number `first`."""
    g_scale, h_scale = tree.scaled[0].g_scale, tree.scaled[0].h_scale
    rows, begin, _, listed = rows_of(tree, lists, node)
    for i in range(count):
        row = i64(load(rows, begin + first + i)) if listed else first + i
        g, h = fixed_point(load(gpairs, 2 * row), load(gpairs, 2 * row + 1), g_scale, h_scale)
        store(block, 3 * i, row)
        store(block, 3 * i + 1, g)
        store(block, 3 * i + 2, h)


@helper
def _block_row(block: Array, i: int) -> tuple[int, int, int]:
    return load(block, 3 * i), load(block, 3 * i + 1), load(block, 3 * i + 2)


@helper
def _row_ahead(block: Array, i: int, count: int) -> int:
    return load(block, 3 * min(i, count - 1))


@bare
def _build_wide(
    thread: int,
    threads: int,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    gpairs: Array,
    hist: Histograms,
    block: Array,
    columns: Array,
) -> None:
    """Each thread takes whole columns, so none writes another's bins."""
    used = 0  # `columns` lists (index in the page, first cell) of those that the tree uses
    for index in range(page.n_wide):
        column = hist.columns[page.n_lanes + index]
        if column.bins:
            columns[2 * used], columns[2 * used + 1] = index, first_cell(hist, column, i64(0))
            used += 1
    first, last = used * thread // threads, used * (thread + 1) // threads
    builds = tree.builds[: tree.counters[0].n_builds][hist.first_build :][: hist.stage_builds]
    for build in range(len(builds)):
        node, sums = i64(builds[build]), hist.built[2 * build * hist.part_bins :]
        n_rows = i64(lists.ranges[node].count)
        for start in range(0, n_rows, BLOCK_ROWS):
            count = min(BLOCK_ROWS, n_rows - start)
            _load_block(tree, lists, node, start, count, gpairs, block)
            for some in range(first, last, WIDE_COLUMNS_AT_ONCE):
                for i in range(count):
                    row, g, h = _block_row(block, i)
                    ahead = _row_ahead(block, i + 2 * ROWS_AHEAD, count)
                    prefetch(page.wide, ahead * page.n_wide + load(columns, 2 * some))
                    for k in range(some, min(some + WIDE_COLUMNS_AT_ONCE, last)):
                        bin = i64(load(page.wide, row * page.n_wide + load(columns, 2 * k)))
                        if bin != WIDE_MISSING:
                            add_pair(sums, load(columns, 2 * k + 1) + 2 * bin, g, h)


@bare
def _build_sparse(
    thread: int,
    threads: int,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    gpairs: Array,
    hist: Histograms,
    block: Array,
    scratch: Array,
) -> None:
    """Each thread takes an equal range of rows, and sums a node in `local` if it has only some."""
    first_cells, local = scratch[: hist.n_columns], scratch[hist.n_columns :]
    builds = tree.builds[: tree.counters[0].n_builds][hist.first_build :][: hist.stage_builds]
    total = count_rows(lists, builds, len(builds))
    mine_begin, mine_end = total * thread // threads, total * (thread + 1) // threads
    part_words, known_stride, most_bins = 2 * hist.part_bins, 0, 0
    for build in range(len(builds)):
        node, built = i64(builds[build]), hist.built[build * part_words :]
        n_rows = i64(lists.ranges[node].count)
        first, last = max(mine_begin, 0), min(mine_end, n_rows)
        mine_begin -= n_rows
        mine_end -= n_rows
        if first >= last:
            continue
        shared = last - first < n_rows
        sums = local if shared else built
        part_stride = part_words if shared else hist.stage_builds * part_words
        if part_stride != known_stride:
            known_stride = part_stride
            for feature in range(hist.n_columns):
                column = hist.columns[feature]
                cell = column.part * part_stride + 2 * column.offset
                first_cells[feature] = cell if column.bins else -1
                most_bins = max(most_bins, column.bins)
        for start in range(first, last, BLOCK_ROWS):
            count = min(BLOCK_ROWS, last - start)
            _load_block(tree, lists, node, start, count, gpairs, block)
            if most_bins > 1:  # a constant in each call, for a loop with no test of it
                _add_sparse_rows(page, block, count, first_cells, sums, True)
            else:
                _add_sparse_rows(page, block, count, first_cells, sums, False)
        for part in range(hist.parts if shared else 0):
            for word in range(part_words):
                value = load(local, part * part_words + word)
                if value:
                    fetch_add(built, part * hist.stage_builds * part_words + word, value)
                    store(local, part * part_words + word, 0)


@helper
def _add_sparse_rows(
    page: Page, block: Array, count: int, first_cells: Array, sums: Array, reads_bins: bool
) -> None:
    """Indicator columns have one bin each, so a third of their page need not be read."""
    for i in range(count):
        prefetch(page.row_start, _row_ahead(block, i + 2 * ROWS_AHEAD, count))
        ahead = _row_ahead(block, i + ROWS_AHEAD, count)
        for at in range(load(page.row_start, ahead), load(page.row_start, ahead + 1) + 15, 16):
            prefetch(page.features, at)
            if reads_bins:
                prefetch(page.wide, at)
        row, g, h = _block_row(block, i)
        for at in range(load(page.row_start, row), load(page.row_start, row + 1)):
            cell = load(first_cells, load(page.features, at))
            if cell >= 0:
                add_pair(sums, cell + 2 * i64(load(page.wide, at)) if reads_bins else cell, g, h)
