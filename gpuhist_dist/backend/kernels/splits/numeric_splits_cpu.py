"""The best threshold of each numeric column for each frontier node."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.kernels.splits.gain_cpu import (
    clear_split,
    keep_if_better,
    may_use,
    split_gain,
)
from gpuhist_dist.backend.kernels.splits.node_histogram_cpu import fetch_bins
from gpuhist_dist.backend.records import WIDE_MISSING, Histograms, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import load
from gpuhist_dist.backend.runtime.cpu.jit import bare, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def evaluate_numeric(
    cpu: CpuLauncher,
    tree: TreeState,
    hist: Histograms,
    edges: Array,
    candidates: Candidates,
    max_frontier: int,
) -> None:
    threads = cpu.threads_for(4 * max_frontier * hist.part_bins)
    bins = np.empty((threads, 2 * min(hist.part_bins, WIDE_MISSING)), np.int64)
    args = threads, tree, hist, edges, candidates.splits
    cpu.run_parallel(
        _evaluate_numeric, [(thread, *args, bins[thread]) for thread in range(threads)]
    )


@bare
def _evaluate_numeric(
    thread: int,
    threads: int,
    tree: TreeState,
    hist: Histograms,
    edges: Array,
    candidates: Array,
    bins: Array,
) -> None:
    scaled = tree.scaled[0]
    for number in range(tree.counters[0].n_frontier):
        item = tree.frontier[number]
        parent = tree.nodes[item.node]
        for column_index in range(thread, hist.n_columns, threads):
            column, best = (
                hist.columns[column_index],
                candidates[number * hist.n_columns + column_index],
            )
            feature = i64(column.feature)
            clear_split(best, feature)
            if not column.bins or column.part != hist.own_part or column.categorical:
                continue
            present_g, present_h = fetch_bins(hist, item, column, bins)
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
                    gain = split_gain(scaled, parent, g + missing_g, h + missing_h, direction)
                    keep_if_better(
                        best, gain, i64(1), bin if g | h else 0, g + missing_g, h + missing_h
                    )
                g += bin_g
                h += bin_h
                if bin + 1 < column.bins:
                    keep_if_better(
                        best, split_gain(scaled, parent, g, h, direction), i64(0), bin + 1, g, h
                    )
            best.threshold = edges[column.first_edge + best.bin]
