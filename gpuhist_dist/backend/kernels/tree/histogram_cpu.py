"""Gradient histograms of this step's builds, from one page."""

from collections.abc import Sequence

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
    args = threads, tree, page, lists, gpairs.reshape(-1), hist
    if page.n_lanes:
        local = np.zeros((threads, GROUP_LANES * LANE_WORDS), np.int64)
        cpu.run_parallel(
            _build_narrow, [(thread, *args, local[thread]) for thread in range(threads)]
        )
    if len(page.wide):
        cpu.run_parallel(_build_wide, [(thread, *args) for thread in range(threads)])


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
        width, origin = group_width(page.n_lanes, first_lane), first_lane * page.n_rows
        used = 0
        for lane in range(width):
            used = lane + 1 if hist.columns[first_lane + lane].bins else used
        # Each thread takes an equal range of (group, row), so it may share a group with another.
        mine_begin = (total * page.n_lanes * thread // threads - total * first_lane) // width
        mine_end = (total * page.n_lanes * (thread + 1) // threads - total * first_lane) // width
        for build in range(len(builds)):
            rows, begin, count, listed = rows_of(tree, lists, i64(builds[build]))
            first, last = max(mine_begin, 0), min(mine_end, count)
            mine_begin -= count
            mine_end -= count
            if first >= last:
                continue
            for i in range(first, last):
                row = i
                if listed:
                    row = i64(load(rows, begin + i))
                    ahead = i64(load(rows, begin + min(i + ROWS_AHEAD, last - 1)))
                    prefetch(page.narrow, origin + ahead * width)
                    prefetch(gpairs, 2 * ahead)
                g, h = fixed_point(
                    load(gpairs, 2 * row), load(gpairs, 2 * row + 1), g_scale, h_scale
                )
                for quad in range((used + 3) >> 2):
                    for k in range(4):
                        bin = i64(load(page.narrow, origin + row * width + 4 * quad + k))
                        add_pair(local, (4 * quad + k) * LANE_WORDS + 2 * bin, g, h)
            for lane in range((used + 3) & -4):
                column = hist.columns[first_lane + lane]
                out, at = _first_cell(hist, column, build), lane * LANE_WORDS
                for bin in range(column.bins):
                    g, h = load(local, at + 2 * bin), load(local, at + 2 * bin + 1)
                    _add(hist.built, out + 2 * bin, g, h, last - first < count)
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
) -> None:
    """Each thread takes whole columns, so none writes another's bins."""
    g_scale, h_scale = tree.scaled[0].g_scale, tree.scaled[0].h_scale
    n_columns = hist.n_columns if page.sparse else page.n_wide
    first, last = n_columns * thread // threads, n_columns * (thread + 1) // threads
    builds = tree.builds[: tree.counters[0].n_builds][hist.first_build :][: hist.stage_builds]
    for build in range(len(builds)):
        rows, begin, count, listed = rows_of(tree, lists, i64(builds[build]))
        for i in range(count):
            row = i64(rows[begin + i]) if listed else i
            g, h = fixed_point(gpairs[2 * row], gpairs[2 * row + 1], g_scale, h_scale)
            start = page.row_start[row] if page.sparse else row * page.n_wide + first
            for at in range(
                start, page.row_start[row + 1] if page.sparse else start + last - first
            ):
                number = i64(page.features[at]) if page.sparse else first + at - start
                if not first <= number < last:
                    continue
                column = hist.columns[hist.n_columns - n_columns + number]
                if column.bins and page.wide[at] != WIDE_MISSING:
                    add_pair(hist.built, _first_cell(hist, column, build) + 2 * page.wide[at], g, h)
