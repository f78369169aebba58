"""Histograms of this step's builds, from a page's lanes."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.lookup_cpu import group_width
from gpuhist_dist.backend.kernels.splits.gain_cpu import Record, fixed_point
from gpuhist_dist.backend.kernels.tree.builds_cpu import ROWS_AHEAD, first_cell, run_with_scratch
from gpuhist_dist.backend.kernels.tree.row_ranges_cpu import count_rows, rows_of
from gpuhist_dist.backend.records import (
    GROUP_LANES,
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


def build_narrow(
    cpu: CpuLauncher, tree: TreeState, page: Page, lists: RowLists, gpairs: Array, hist: Histograms
) -> None:
    threads, args = (
        cpu.threads_for(len(page.narrow) // 4),
        (tree, page, lists, gpairs.ravel(), hist),
    )
    run_with_scratch(cpu, _build_narrow, threads, args, min(page.n_lanes, GROUP_LANES) * LANE_WORDS)


@helper
def _add(built: Array, cell: int, g: int, h: int, shared: bool) -> None:
    if shared:
        fetch_add(built, cell, g)
        fetch_add(built, cell + 1, h)
    else:
        add_pair(built, cell, g, h)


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
                _add(hist.built, first_cell(hist, column, build) + 2 * bin, g, h, shared)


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
                out, at = first_cell(hist, column, build), lane * LANE_WORDS
                if column.n_others:
                    _flush_bundle(hist, column, build, local[at:], last - first < n_rows)
                    continue
                for bin in range(column.bins):
                    g, h = load(local, at + 2 * bin), load(local, at + 2 * bin + 1)
                    _add(hist.built, out + 2 * bin, g, h, last - first < n_rows)
                for word in range(2 * column.bins if first_lane + width == page.n_lanes else 512):
                    store(local, at + word, 0)
