"""The best set of categories of each categorical column for each frontier node."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.kernels.common.common_cpu import FLOAT_MAX, float_to_key
from gpuhist_dist.backend.kernels.splits.gain_cpu import leaf_weight, may_use, split_gain
from gpuhist_dist.backend.kernels.splits.node_histogram_cpu import fetch_bins
from gpuhist_dist.backend.kernels.splits.sort_keys_cpu import sort_keys
from gpuhist_dist.backend.records import Histograms, TreeState
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def evaluate_categorical(
    cpu: CpuLauncher,
    tree: TreeState,
    hist: Histograms,
    onehot_below: int,
    listed_below: int,
    candidates: Candidates,
    max_frontier: int,
) -> None:
    threads = cpu.threads_for(max_frontier * 512 * tree.category_words)
    bins = np.empty((threads, 64 * tree.category_words), np.int64)
    outputs = candidates.sorted_keys, candidates.splits
    args = threads, tree, hist, onehot_below, listed_below, *outputs
    cpu.run_parallel(
        _evaluate_categorical, [(thread, *args, bins[thread]) for thread in range(threads)]
    )


@bare
def _evaluate_categorical(
    thread: int,
    threads: int,
    tree: TreeState,
    hist: Histograms,
    onehot_below: int,
    listed_below: int,
    sorted_keys: Array,
    candidates: Array,
    bins: Array,
) -> None:
    scaled = tree.scaled[0]
    for number in range(thread, tree.counters[0].n_frontier, threads):
        item = tree.frontier[number]
        parent = tree.nodes[item.node]
        for column_index in range(hist.n_columns):
            column, best = (
                hist.columns[column_index],
                candidates[number * hist.n_columns + column_index],
            )
            if not (column.categorical and column.bins and column.part == hist.own_part):
                continue
            present_g, present_h = fetch_bins(hist, item, column, bins)
            if not may_use(tree, number, i64(column.feature)):
                continue
            keys, count = sorted_keys[number * hist.part_bins + column.offset :], i64(0)
            for category in range(column.bins):
                g, h = bins[2 * category], bins[2 * category + 1]
                if g | h:
                    weight = leaf_weight(scaled, g, h, -FLOAT_MAX, FLOAT_MAX)
                    keys[count] = (
                        float_to_key(f32(0) if h < scaled.min_h else weight) << 16 | category
                    )
                    count += 1
            sort_keys(keys, count)

            onehot = column.bins - 1 < onehot_below
            for second_pass in range(2):
                g, h = parent.g, parent.h
                for i in range(count if onehot else min(count, listed_below - 1)):
                    at = count - 1 - i if second_pass and not onehot else i
                    if onehot:
                        g, h = (present_g, present_h) if second_pass else (parent.g, parent.h)
                    g -= bins[2 * (keys[at] & 0xFFFF)]
                    h -= bins[2 * (keys[at] & 0xFFFF) + 1]
                    gain = split_gain(scaled, parent, g, h, i64(0))
                    if gain > best.gain:
                        best.gain, best.left_g, best.left_h = gain, g, h
                        best.bin = column.offset + (at if onehot or second_pass else 0)
                        best.missing_left = not (onehot and second_pass)
                        best.n_categories = 1 if onehot else i + 1
