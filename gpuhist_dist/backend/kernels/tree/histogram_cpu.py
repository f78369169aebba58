"""Gradient histograms of this step's builds, from one page."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import WideGroups
from gpuhist_dist.backend.kernels.common.lookup_cpu import group_width
from gpuhist_dist.backend.kernels.splits.gain_cpu import Record, fixed_point
from gpuhist_dist.backend.kernels.tree.row_ranges_cpu import count_rows, rows_of
from gpuhist_dist.backend.records import (
    GROUP_LANES,
    WIDE_MISSING,
    Histograms,
    Page,
    RowLists,
    TreeState,
)
from gpuhist_dist.backend.runtime.cpu.intrinsics import add_pair, fetch_add, load, prefetch, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

# A little more than 256 bins, or the same bin of every lane would compete for one cache set.
LANE_WORDS = 2 * 260
# A block of rows is added to a few wide columns at a time, so that their sums stay in the cache.
BLOCK_ROWS, WIDE_COLUMNS_AT_ONCE = 2048, 4
ROWS_AHEAD = 12


def group_wide_columns(cpu: CpuLauncher, bins: Sequence[int]) -> WideGroups:
    """The CPU takes wide columns one by one, and needs no runs."""
    return WideGroups([], cpu.zeros(0, np.int32))


def build_histograms(
    cpu: CpuLauncher,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    gpairs: Array,
    hist: Histograms,
    wide: WideGroups,
) -> None:
    threads = cpu.threads_for((len(page.narrow) + len(page.wide)) // 4)
    args = tree, page, lists, gpairs.reshape(-1), hist

    def run(build: Callable[..., None], threads: int, *scratch_words: int) -> None:
        scratch = [np.zeros((threads, words), np.int64) for words in scratch_words]
        calls = [(n, threads, *args, *(each[n] for each in scratch)) for n in range(threads)]
        cpu.run_parallel(build, calls)

    if page.n_lanes:
        run(_build_narrow, threads, min(page.n_lanes, GROUP_LANES) * LANE_WORDS)
    if page.sparse:
        # Each thread has a histogram of its own, which is only worth it with more values than bins.
        words = 2 * hist.parts * hist.part_bins
        threads = max(1, min(threads, len(page.wide) // words))
        run(_build_sparse, threads, 3 * BLOCK_ROWS, hist.n_columns + words)
    elif len(page.wide):
        run(_build_wide, min(threads, page.n_wide), 3 * BLOCK_ROWS, 2 * page.n_wide)


@helper
def _first_cell(hist: Histograms, column: Record, build: int) -> int:
    return 2 * ((column.part * hist.stage_builds + build) * hist.part_bins + column.offset)


@helper
def _add(built: Array, cell: int, g: int, h: int, shared: bool) -> None:
    if shared:
        fetch_add(built, cell, g)
        fetch_add(built, cell + 1, h)
    else:
        add_pair(built, cell, g, h)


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


@helper
def _flush_bundle(hist: Histograms, first: Record, build: int, sums: Array, shared: bool) -> None:
    """`sums` are by the value of a bundle's byte. Each goes to one bin of each of its columns."""
    for byte in range(256):
        g, h = load(sums, 2 * byte), load(sums, 2 * byte + 1)
        if not g | h:
            continue
        add_pair(sums, 2 * byte, -g, -h)
        for nth in range(first.n_others + 1):
            column = hist.columns[first.first_other + nth - 1] if nth else first
            bin = byte >> i64(column.shift) & i64(column.mask)
            if bin < column.bins:
                _add(hist.built, _first_cell(hist, column, build) + 2 * bin, g, h, shared)


@bare
def _build_narrow(
    thread: int,
    threads: int,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    gpairs: Array,
    hist: Histograms,
    local: Array,
) -> None:
    g_scale, h_scale = tree.scaled[0].g_scale, tree.scaled[0].h_scale
    builds = tree.builds[: tree.counters[0].n_builds][hist.first_build :][: hist.stage_builds]
    total = count_rows(lists, builds, len(builds))
    for first_lane in range(0, page.n_lanes, GROUP_LANES):
        width, bins = group_width(page.n_lanes, first_lane), page.narrow[first_lane * page.n_rows :]
        used = 0
        for lane in range(width):
            column = hist.columns[first_lane + lane]
            used = (lane | 3) + 1 if column.bins or column.n_others else used
        # Each thread takes an equal range of (group, row), so it may share a group with another.
        mine_begin = (total * page.n_lanes * thread // threads - total * first_lane) // width
        mine_end = (total * page.n_lanes * (thread + 1) // threads - total * first_lane) // width
        for build in range(len(builds)):
            rows, begin, n_rows, listed = rows_of(tree, lists, i64(builds[build]))
            first, last = max(mine_begin, 0), min(mine_end, n_rows)
            mine_begin -= n_rows
            mine_end -= n_rows
            if first >= last:
                continue
            for i in range(first, last):
                row = i
                if listed:
                    row = i64(load(rows, begin + i))
                    ahead = i64(load(rows, begin + min(i + ROWS_AHEAD, last - 1)))
                    prefetch(bins, ahead * width)
                    prefetch(gpairs, 2 * ahead)
                g, h = fixed_point(
                    load(gpairs, 2 * row), load(gpairs, 2 * row + 1), g_scale, h_scale
                )
                for quad in range(used >> 2):
                    for k in range(4):
                        bin = i64(load(bins, row * width + 4 * quad + k))
                        add_pair(local, (4 * quad + k) * LANE_WORDS + 2 * bin, g, h)
            for lane in range(used):
                column = hist.columns[first_lane + lane]
                out, at = _first_cell(hist, column, build), lane * LANE_WORDS
                if column.n_others:
                    _flush_bundle(hist, column, build, local[at:], last - first < n_rows)
                    continue
                for bin in range(column.bins):
                    g, h = load(local, at + 2 * bin), load(local, at + 2 * bin + 1)
                    _add(hist.built, out + 2 * bin, g, h, last - first < n_rows)
                for word in range(2 * column.bins if first_lane + width == page.n_lanes else 512):
                    store(local, at + word, 0)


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
            columns[2 * used], columns[2 * used + 1] = index, _first_cell(hist, column, i64(0))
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
    part_words, known_stride = 2 * hist.part_bins, 0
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
        for start in range(first, last, BLOCK_ROWS):
            count = min(BLOCK_ROWS, last - start)
            _load_block(tree, lists, node, start, count, gpairs, block)
            _add_sparse_rows(page, block, count, first_cells, sums)
        for part in range(hist.parts if shared else 0):
            for word in range(part_words):
                value = load(local, part * part_words + word)
                if value:
                    fetch_add(built, part * hist.stage_builds * part_words + word, value)
                    store(local, part * part_words + word, 0)


@helper
def _add_sparse_rows(page: Page, block: Array, count: int, first_cells: Array, sums: Array) -> None:
    for i in range(count):
        prefetch(page.row_start, _row_ahead(block, i + 2 * ROWS_AHEAD, count))
        ahead = _row_ahead(block, i + ROWS_AHEAD, count)
        for at in range(load(page.row_start, ahead), load(page.row_start, ahead + 1) + 15, 16):
            prefetch(page.features, at)
            prefetch(page.wide, at)
        row, g, h = _block_row(block, i)
        for at in range(load(page.row_start, row), load(page.row_start, row + 1)):
            cell, bin = load(first_cells, load(page.features, at)), i64(load(page.wide, at))
            if cell >= 0 and bin != WIDE_MISSING:
                add_pair(sums, cell + 2 * bin, g, h)
