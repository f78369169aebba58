"""The best threshold of each numeric column for each frontier node."""

import functools
from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.kernels.splits.gain_cpu import (
    Record,
    clear_split,
    keep_if_better,
    may_use,
    split_gain,
)
from gpuhist_dist.backend.kernels.splits.node_histogram_cpu import fetch_bins
from gpuhist_dist.backend.records import WIDE_MISSING, Histograms, TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, bits_float, f32, float_bits, helper, i64, u32
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


# Copies of the fields that `split_gain` reads. A loop that reads records is not vectorised.
class _Penalties(NamedTuple):
    min_h: int
    reg_lambda: float
    reg_alpha: float
    bounded: bool


class _Parent(NamedTuple):
    g: int
    h: int
    score: float
    lower: float
    upper: float


def evaluate_numeric(
    cpu: CpuLauncher,
    tree: TreeState,
    hist: Histograms,
    edges: Array,
    candidates: Candidates,
    max_frontier: int,
) -> None:
    threads = cpu.threads_for(max_frontier * (4 * hist.part_bins + 16 * hist.n_columns))
    room = min(hist.part_bins, WIDE_MISSING) + 1
    scratch = np.empty((threads, 5 * room), np.int64)
    shares = zip(_columns_by_thread(hist.n_columns, threads), scratch, strict=True)
    args = tree, hist, edges, candidates.splits
    cpu.run_parallel(_evaluate_numeric, [(*args, *share) for share in shares])


@functools.lru_cache(64)
def _columns_by_thread(n_columns: int, threads: int) -> list[Array]:
    """Threads take runs of columns in turn, since neighbours of few bins share cache lines."""
    owners = np.arange(n_columns) // max(1, n_columns // (8 * threads)) % threads
    return [np.flatnonzero(owners == thread) for thread in range(threads)]


@helper
def _sum_prefixes(bins: Array, n_bins: int, filled: Array, sums_g: Array, sums_h: Array) -> int:
    """List the bins that are not empty. `sums[i]` is the sum of the first `i` of them."""
    g = h = count = 0
    sums_g[0] = sums_h[0] = 0
    for bin in range(n_bins):
        bin_g, bin_h = load(bins, 2 * bin), load(bins, 2 * bin + 1)
        g += bin_g
        h += bin_h
        store(filled, count, bin)
        store(sums_g, count + 1, g)
        store(sums_h, count + 1, h)
        count += (bin_g | bin_h) != 0
    return count


@helper
def _find_gains(
    scaled: Record,
    node: Record,
    bounded: bool,
    direction: int,
    sums_g: Array,
    sums_h: Array,
    extra: tuple[int, int],
    count: int,
    gains: Array,
) -> int:
    """Write the bits of each gain, with `extra` added to the left side, and return the highest.

    The bits of floats that are not negative have the order of the floats.
    """
    penalties = _Penalties(scaled.min_h, scaled.reg_lambda, scaled.reg_alpha, bounded)
    parent = _Parent(node.g, node.h, node.score, node.lower, node.upper)
    highest = 0
    for i in range(count):
        g, h = load(sums_g, i) + extra[0], load(sums_h, i) + extra[1]
        gain = split_gain(penalties, parent, g, h, direction)
        bits = i64(float_bits(gain if gain > 0 else f32(0)))
        store(gains, i, bits)
        highest = max(highest, bits)
    return highest


@bare
def _evaluate_numeric(
    tree: TreeState,
    hist: Histograms,
    edges: Array,
    candidates: Array,
    own_columns: Array,
    scratch: Array,
) -> None:
    scaled, room = tree.scaled[0], len(scratch) // 5
    bins = gains = scratch[: 2 * room]  # a column's bins are done with before its gains are written
    filled, sums_g, sums_h = scratch[2 * room :], scratch[3 * room :], scratch[4 * room :]
    for number in range(tree.counters[0].n_frontier):
        item = tree.frontier[number]
        parent = tree.nodes[item.node]
        highest = 1  # as bits; a column with less than an earlier one needs no candidate
        for column_index in own_columns:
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
            missing = parent.g - present_g, parent.h - present_h
            direction = i64(tree.monotone[feature])
            n_filled = _sum_prefixes(bins, i64(column.bins), filled, sums_g, sums_h)
            # Missing values go right of a cut after a filled bin, or left of a cut before one.
            for missing_left in range(2 if missing[0] | missing[1] else 1):
                g, h, count, extra = sums_g, sums_h, n_filled, missing
                if not missing_left:
                    g, h, extra = sums_g[1:], sums_h[1:], (0, 0)
                    count -= n_filled > 0 and filled[n_filled - 1] + 1 == column.bins
                if scaled.bounded:  # a constant in each call, for a loop with only one formula
                    top = _find_gains(scaled, parent, True, direction, g, h, extra, count, gains)
                else:
                    top = _find_gains(scaled, parent, False, direction, g, h, extra, count, gains)
                highest = max(highest, top)
                for i in range(count if top == highest else 0):
                    if load(gains, i) == top:
                        cut = (filled[i] if g[i] | h[i] else 0) if missing_left else filled[i] + 1
                        gain, left_g, left_h = (
                            bits_float(u32(top)),
                            g[i] + extra[0],
                            h[i] + extra[1],
                        )
                        keep_if_better(best, gain, missing_left, cut, left_g, left_h)
            best.threshold = edges[column.first_edge + best.bin]
