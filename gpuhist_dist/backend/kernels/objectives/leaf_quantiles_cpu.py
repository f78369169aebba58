"""Radix selection of a quantile of the residuals in every leaf at once: see leaf_quantiles.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import float_to_key, key_to_float
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cpu.jit import bare, f64, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def count_digits(
    cpu: CpuLauncher,
    labels: Array,
    margins: Array,
    weights: Array | None,
    weight_scale: float,
    leaves: Array,
    searches: Array,
    shift: int,
    bits: int,
    counts: Array,
) -> None:
    weights = labels[:0] if weights is None else weights
    _count(labels, margins, weights, weight_scale, leaves, searches, shift, bits, counts)


def choose_digits(
    cpu: CpuLauncher,
    counts: Array,
    alpha: float,
    weighted: bool,
    shift: int,
    bits: int,
    searches: Array,
) -> None:
    _choose(counts, float(alpha), weighted, shift, bits, searches)


def set_leaves(cpu: CpuLauncher, tree: TreeState, searches: Array, state: Array | None) -> None:
    bound, eta = tree.params[0][["max_delta_step", "eta"]].item()
    if state is not None and not (state["width"][0] and eta):
        return
    steps = searches["step"].clip(-bound, bound) if bound else searches["step"]
    with np.errstate(over="ignore", invalid="ignore"):  # training reports a leaf that is not finite
        tree.nodes["value"][: len(steps)] = steps * eta


@bare
def _count(
    labels: Array,
    margins: Array,
    weights: Array,
    weight_scale: float,
    leaves: Array,
    searches: Array,
    shift: int,
    bits: int,
    counts: Array,
) -> None:
    for row in range(len(labels)):
        key, leaf = float_to_key(labels[row] - margins[row]) >> shift, leaves[row]
        side = i64(key >> bits != searches[leaf].low)
        if not side or key >> bits == searches[leaf].high:
            weight = i64(np.rint(weights[row] * weight_scale)) if len(weights) else 1
            counts[leaf, side, key & ((1 << bits) - 1)] += weight


@bare
def _choose(
    counts: Array, alpha: float, weighted: bool, shift: int, bits: int, searches: Array
) -> None:
    for leaf in range(len(searches)):
        search, own = searches[leaf], counts[leaf]
        if shift + bits == 32:
            for digit in range(1 << bits):
                search.total += own[0, digit]
            total = search.total
            rank = i64(np.ceil(alpha * total) if weighted else np.floor(alpha * (total + 1)))
            search.low_rank = max(min(rank, total), 1)
            search.high_rank = max(min(rank + (not weighted), total), 1)
        if not search.total:
            continue
        apart = i64(search.low != search.high)
        search.high, search.high_rank = _append(own[apart], bits, search.high, search.high_rank)
        search.low, search.low_rank = _append(own[0], bits, search.low, search.low_rank)
        for digit in range(1 << bits):
            own[0, digit] = own[1, digit] = 0
        if not shift:
            low, high = f64(key_to_float(search.low)), f64(key_to_float(search.high))
            search.step = low + alpha * (search.total + 1) % 1 * (high - low)


@bare
def _append(counts: Array, bits: int, prefix: int, rank: int) -> tuple[int, int]:
    digit = 0
    while digit < len(counts) - 1 and counts[digit] < rank:
        rank -= counts[digit]
        digit += 1
    return prefix << bits | digit, rank
