"""The best threshold of each numeric column for each task."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.splits.gain_cpu import clear_split, may_use, offer, split_gain
from gpuhist_dist.backend.kernels.splits.node_histogram_cpu import fetch_bins
from gpuhist_dist.backend.records import WIDE_MISSING, Histograms, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import load
from gpuhist_dist.backend.runtime.cpu.jit import bare, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def scan_bins(
    cpu: CpuLauncher, tree: TreeState, sums: Histograms, edges: Array, found: Array, tasks: int
) -> None:
    parts = cpu.parts(4 * tasks * sums.part_bins)
    bins = np.empty((parts, 2 * min(sums.part_bins, WIDE_MISSING)), np.int64)
    args = parts, tree, sums, edges, found
    cpu.together(_scan_bins, [(part, *args, bins[part]) for part in range(parts)])


@bare
def _scan_bins(
    part: int,
    parts: int,
    tree: TreeState,
    sums: Histograms,
    edges: Array,
    found: Array,
    bins: Array,
) -> None:
    rules = tree.rules[0]
    for number in range(tree.progress[0].n_tasks):
        task = tree.tasks[number]
        parent = tree.nodes[task.node]
        for place in range(part, sums.n_columns, parts):
            column, best = sums.columns[place], found[number * sums.n_columns + place]
            feature = i64(column.feature)
            clear_split(best, feature)
            if not column.bins or column.part != sums.own_part or column.categorical:
                continue
            present_g, present_h = fetch_bins(sums, task, column, bins)
            if not may_use(tree, number, feature):
                continue
            missing_g, missing_h = parent.g - present_g, parent.h - present_h
            direction = i64(tree.monotone[feature])
            g = h = i64(0)
            for bin in range(column.bins):
                bin_g, bin_h = load(bins, 2 * bin), load(bins, 2 * bin + 1)
                if not bin_g | bin_h:
                    continue
                if missing_g | missing_h:
                    gain = split_gain(rules, parent, g + missing_g, h + missing_h, direction)
                    offer(best, gain, i64(1), bin if g | h else 0, g + missing_g, h + missing_h)
                g += bin_g
                h += bin_h
                if bin + 1 < column.bins:
                    offer(best, split_gain(rules, parent, g, h, direction), i64(0), bin + 1, g, h)
            best.threshold = edges[column.first_edge + best.bin]
