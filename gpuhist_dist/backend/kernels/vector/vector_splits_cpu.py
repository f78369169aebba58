"""The best split of each column for each frontier node, by the sum of the outputs' gains.

vector_splits.cu lists the two candidates that each position in a column gives.
"""

from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.kernels.common.common_cpu import float_to_key
from gpuhist_dist.backend.kernels.splits.gain_cpu import (
    Record,
    beats,
    candidate_key,
    clear_split,
    leaf_weight,
    may_use,
)
from gpuhist_dist.backend.kernels.splits.node_histogram_cpu import fetch_bins
from gpuhist_dist.backend.kernels.splits.sort_keys_cpu import sort_keys
from gpuhist_dist.backend.kernels.vector.output_gain_cpu import (
    OutputNode,
    OutputPenalties,
    children_score,
    own_score,
    split_sums,
)
from gpuhist_dist.backend.records import WIDE_MISSING, BestSplits, Histograms, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, f64, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher
from gpuhist_dist.backend.vectors import SCAN_WARPS, VectorState

EMPTY_CATEGORY = 1 << 48  # sorts after all others


class _Item(NamedTuple):
    """One output's part of a NodeToEvaluate."""

    build: int
    subtract_from: int
    cache_slot: int


class _ScanBuffers(NamedTuple):
    bins: Array  # int64 [bin][g | h], of one output
    sides: Array  # int64 [g | h][position]: one candidate's side, of one output
    side_h: Array  # int64 [candidate][position], of all outputs
    gains: Array  # float32 [output % SCAN_WARPS][candidate][position]
    products: Array  # float64 [category]


def evaluate_vector(
    cpu: CpuLauncher,
    tree: TreeState,
    hist: Histograms,
    vector: VectorState,
    edges: Array,
    category_limits: tuple[int, int],
    candidates: Candidates,
    max_frontier: int,
) -> None:
    threads = cpu.threads_for(4 * max_frontier * hist.part_bins * vector.n_outputs)
    room = min(hist.part_bins, WIDE_MISSING + 1)

    def scratch() -> _ScanBuffers:
        bins, sides, side_h = np.empty((3, 2, room), np.int64)
        gains = np.empty((SCAN_WARPS, 2, room), np.float32)
        return _ScanBuffers(bins.ravel(), sides, side_h, gains, np.empty(room))

    outputs = candidates.sorted_keys, candidates.splits
    args = threads, tree, hist, vector, edges, category_limits, *outputs
    cpu.run_parallel(_evaluate, [(thread, *args, scratch()) for thread in range(threads)])


def sum_left_sides(
    cpu: CpuLauncher, tree: TreeState, hist: Histograms, vector: VectorState, best: BestSplits
) -> None:
    cpu.clear(vector.left)
    bins = np.empty(2 * min(hist.part_bins, WIDE_MISSING + 1), np.int64)
    _sum_left_sides(tree, hist, vector, best, bins)


def store_children(
    cpu: CpuLauncher, tree: TreeState, hist: Histograms, vector: VectorState, best: BestSplits
) -> None:
    _store_children(tree, vector, best)


@helper
def _sums_of(tree: TreeState, vector: VectorState, node: int, output: int) -> OutputNode:
    if not node:
        bound = tree.scaled[0].weight_bound
        return OutputNode(vector.root[2 * output], vector.root[2 * output + 1], -bound, bound)
    own = vector.children[(2 * tree.nodes[node].parent + 1 - node % 2) * vector.n_outputs + output]
    return OutputNode(own.g, own.h, own.lower, own.upper)


@helper
def _item_of(hist: Histograms, vector: VectorState, item: Record, output: int) -> _Item:
    count = vector.n_outputs
    return _Item(
        output * (hist.stage_builds // count) + item.build,
        -1 if item.subtract_from < 0 else item.subtract_from * count + output,
        -1 if item.cache_slot < 0 else item.cache_slot * count + output,
    )


@bare
def _sort_categories(
    tree: TreeState,
    hist: Histograms,
    vector: VectorState,
    item: Record,
    column: Record,
    keys: Array,
    scratch: _ScanBuffers,
) -> int:
    scaled, bins, products = tree.scaled[0], scratch.bins, scratch.products
    bound = scaled.weight_bound
    for category in range(column.bins):
        keys[category], products[category] = EMPTY_CATEGORY, 0
    for output in range(vector.n_outputs):
        own, whole = _item_of(hist, vector, item, output), _sums_of(tree, vector, item.node, output)
        fetch_bins(hist, _Item(own.build, own.subtract_from, -1), column, bins)
        direction = f64(leaf_weight(scaled, whole.g, whole.h, -bound, bound))
        for category in range(column.bins):
            g, h = bins[2 * category], bins[2 * category + 1]
            products[category] += f64(leaf_weight(scaled, g, h, -bound, bound)) * direction
            keys[category] *= not g | h
    held = 0
    for category in range(column.bins):
        held += not keys[category]
        keys[category] = (keys[category] or float_to_key(f32(products[category])) << 16) | category
    sort_keys(keys, i64(column.bins))
    return held


@helper
def _add_gains(
    scaled: Record,
    bounded: bool,
    parent: OutputNode,
    direction: int,
    sides: Array,
    count: int,
    gains: Array,
) -> None:
    penalties, g, h = OutputPenalties(scaled.reg_lambda, scaled.reg_alpha), sides[0], sides[1]
    score = own_score(penalties, bounded, parent)
    for i in range(count):
        children = children_score(penalties, bounded, parent, load(g, i), load(h, i), direction)
        store(gains, i, load(gains, i) + (children - score))


@bare
def _scan_column(
    tree: TreeState,
    hist: Histograms,
    vector: VectorState,
    item: Record,
    column: Record,
    keys: Array,
    count: int,
    onehot: bool,
    scratch: _ScanBuffers,
) -> None:
    """Cache the column, and sum the gains and hessians at its first `count` positions."""
    scaled, direction = tree.scaled[0], i64(tree.monotone[column.feature])
    bins, sides, side_h, gains, _ = scratch
    side_h[:, :count], gains[:, :, :count] = 0, 0
    for output in range(vector.n_outputs):
        parent = _sums_of(tree, vector, item.node, output)
        present_g, present_h = fetch_bins(hist, _item_of(hist, vector, item, output), column, bins)
        for second in range(2 if column.has_missing or column.categorical else 1):
            g, h = second * (parent.g - present_g), second * (parent.h - present_h)
            own_bin = onehot or not second  # whether a position's side includes it
            for i in range(count):
                bin = keys[i] & 0xFFFF if column.categorical else i
                cell_g, cell_h = load(bins, 2 * bin), load(bins, 2 * bin + 1)
                sides[0, i], sides[1, i] = g + own_bin * cell_g, h + own_bin * cell_h
                side_h[second, i] += sides[1, i]
                if not onehot:
                    g, h = g + cell_g, h + cell_h
            own = gains[output % SCAN_WARPS, second]
            if scaled.bounded:  # a constant in each call, for a loop with only one formula
                _add_gains(scaled, True, parent, direction, sides, count, own)
            else:
                _add_gains(scaled, False, parent, direction, sides, count, own)
    for turn in range(1, min(vector.n_outputs, SCAN_WARPS)):
        for second in range(2):
            for i in range(count):
                gains[0, second, i] += gains[turn, second, i]


@bare
def _evaluate(
    thread: int,
    threads: int,
    tree: TreeState,
    hist: Histograms,
    vector: VectorState,
    edges: Array,
    category_limits: tuple[int, int],
    sorted_keys: Array,
    candidates: Array,
    scratch: _ScanBuffers,
) -> None:
    onehot_below, listed_below = category_limits
    min_h = min(tree.scaled[0].min_h, (1 << 62) // vector.n_outputs) * vector.n_outputs
    for number in range(tree.counters[0].n_frontier):
        item = tree.frontier[number]
        node_h = tree.nodes[item.node].h
        for index in range(thread, hist.n_columns, threads):
            column, best = hist.columns[index], candidates[number * hist.n_columns + index]
            clear_split(best, i64(column.feature))
            if not column.bins or column.part != hist.own_part:
                continue
            keys = sorted_keys[number * hist.part_bins + column.offset :]
            count = i64(column.bins) * may_use(tree, number, i64(column.feature))
            if count and column.categorical:
                count = _sort_categories(tree, hist, vector, item, column, keys, scratch)
            onehot = column.categorical != 0 and column.bins - 1 < onehot_below
            _scan_column(tree, hist, vector, item, column, keys, count, onehot, scratch)
            top = 0
            for second in range(2):
                for i in range(count):
                    gain, h = scratch.gains[0, second, i], scratch.side_h[second, i]
                    key = candidate_key(gain, second, 1 << 16 if second and not i else i)
                    if not gain > 0 or min(h, node_h - h) < min_h or key < top:
                        continue
                    if column.categorical:
                        listed = 1 if onehot else count - i if second else i + 1
                        if listed >= listed_below and not onehot:
                            continue
                        best.left_h = h if second and not onehot else node_h - h
                        best.bin = column.offset + (i if onehot or second else 0)
                        best.missing_left, best.n_categories = not (onehot and second), listed
                    elif second or i + 1 < count:
                        best.left_h, best.bin, best.missing_left = h, i + 1 - second, second
                        best.threshold = edges[column.first_edge + best.bin]
                    else:
                        continue
                    top, best.gain = key, gain


@helper
def _winner(best: BestSplits, item: int) -> int:
    """The index in `best.splits` of the item's best split over all ranks."""
    winner = item * best.ranks
    for other in range(winner + 1, winner + best.ranks):
        if beats(best.splits[other], best.splits[winner]):
            winner = other
    return winner


@bare
def _sum_left_sides(
    tree: TreeState, hist: Histograms, vector: VectorState, best: BestSplits, bins: Array
) -> None:
    for number in range(tree.counters[0].n_frontier):
        item, winner = tree.frontier[number], _winner(best, number)
        split, listed = best.splits[winner], best.categories[winner * tree.category_words :]
        if winner % best.ranks != best.rank or not split.gain > 0:
            continue
        index = 0
        while hist.columns[index].feature != split.feature or not hist.columns[index].bins:
            index += 1
        column = hist.columns[index]
        for output in range(vector.n_outputs):
            own, kept = _item_of(hist, vector, item, output), bins
            if own.cache_slot < 0:
                fetch_bins(hist, own, column, bins)
            else:
                kept = hist.cache[2 * (own.cache_slot * hist.part_bins + column.offset) :]
            g = h = 0  # of the side that missing values do not go to
            for bin in range(column.bins):
                right = bin >= split.bin
                if split.n_categories:
                    right = i64(listed[bin >> 5]) >> (bin & 31) & 1 == 1
                if right == (split.missing_left != 0):
                    g, h = g + kept[2 * bin], h + kept[2 * bin + 1]
            if split.missing_left:
                whole = _sums_of(tree, vector, item.node, output)
                g, h = whole.g - g, whole.h - h
            at = 2 * (number * vector.n_outputs + output)
            vector.left[at], vector.left[at + 1] = g, h


@bare
def _store_children(tree: TreeState, vector: VectorState, best: BestSplits) -> None:
    count = vector.n_outputs
    for number in range(tree.counters[0].n_frontier):
        node = tree.frontier[number].node
        direction = tree.monotone[best.splits[_winner(best, number)].feature]
        left, children = vector.left[2 * number * count :], vector.children[2 * node * count :]
        for output in range(count):
            parent, g, h = (
                _sums_of(tree, vector, node, output),
                left[2 * output],
                left[2 * output + 1],
            )
            left_child, right_child = children[output], children[count + output]
            split_sums(tree.scaled[0], parent, g, h, direction, left_child, right_child)
