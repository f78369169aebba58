"""LambdaRank: see lambdarank.cu. A thread takes whole queries, and works out each pair once."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import (
    ONE,
    TWO,
    exp32,
    log1p64,
    log32,
    sigmoid32,
    softplus32,
)
from gpuhist_dist.backend.kernels.common.random_cpu import derive
from gpuhist_dist.backend.pairing import Pairing
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, helper, i64, jit
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher, even_ranges

PAIRWISE, NDCG, AVERAGE_PRECISION = range(3)
METRICS = ("pairwise", "ndcg", "average_precision")
MIN_BIAS, COST_UNIT, SUM_UNIT = f32(1e-16), f32(2**24), f32(2**32)


def sum_top_pairs(cpu: CpuLauncher, metric: str, pairing: Pairing, scores: Array) -> None:
    _run_on_threads(cpu, metric, pairing, scores, False, 0, 0)


def sum_sampled_pairs(
    cpu: CpuLauncher, metric: str, pairing: Pairing, scores: Array, key: int, first_row: int
) -> None:
    _run_on_threads(cpu, metric, pairing, scores, True, key, first_row)


def scale_pair_sums(
    cpu: CpuLauncher,
    metric: str,
    pairing: Pairing,
    query_weights: Array | None,
    scale: float,
    normalised: bool,
    gradients: Array,
) -> None:
    weights = pairing.gains[:0] if query_weights is None else query_weights
    _scale(pairing, weights, float(scale), normalised, gradients)


def update_bias(cpu: CpuLauncher, metric: str, pairing: Pairing, power: float) -> None:
    _update_bias(pairing.costs, f32(power), pairing.bias)


def _run_on_threads(
    cpu: CpuLauncher, metric: str, pairing: Pairing, *args: *tuple[Array, bool, int, int]
) -> None:
    parts = min(cpu.threads_for(10 * pairing.n_rows * pairing.pairs), max(pairing.n_queries, 1))
    costs = np.zeros((parts, *pairing.costs.shape), np.int64)
    calls = [
        (*span, METRICS.index(metric), pairing._replace(costs=own), *args)
        for span, own in zip(even_ranges(pairing.n_queries, parts), costs, strict=True)
    ]
    cpu.clear(pairing.sums)
    cpu.run_parallel(_sum_pairs, calls)
    pairing.costs[...] += costs.sum(axis=0)


@helper
def _fixed(value: float, unit: float) -> int:
    return i64(np.rint((value if value < f32(2**20) else f32(2**20)) * unit))


@helper
def _swap_weight(metric: int, p: Pairing, query: int, early: int, late: int) -> float:
    """`early` and `late` index `order`."""
    begin, late_gain = p.starts[query], p.gains[p.order[late]]
    if metric == NDCG:
        discount = p.discounts[early - begin] - p.discounts[late - begin]
        return abs((p.gains[p.order[early]] - late_gain) * discount) / p.ideal_dcgs[query]
    if metric == AVERAGE_PRECISION:
        running = p.cumulative_relevance
        ends = (running[early, 0] + late_gain) / f32(early - begin + 1)
        ends -= running[late, 0] / f32(late - begin + 1)
        between = running[late - 1, 1] - running[early, 1]
        return abs(ends + between) / running[p.starts[query + 1] - 1, 0]
    return ONE


@helper
def _add_pair(
    metric: int, p: Pairing, scores: Array, query: int, by_distance: bool, early: int, late: int
) -> None:
    early_gain, late_gain = p.gains[p.order[early]], p.gains[p.order[late]]
    if early_gain == late_gain:
        return
    better, worse = (early, late) if early_gain > late_gain else (late, early)
    score_gap = scores[p.order[better]] - scores[p.order[worse]]
    weight = _swap_weight(metric, p, query, early, late)
    if by_distance:
        weight /= abs(score_gap) + f32(0.01)
    high_at, low_at = p.order[better] - p.starts[query], p.order[worse] - p.starts[query]
    if max(high_at, low_at) < p.n_biases:
        high, low, cost = p.bias[0, high_at], p.bias[1, low_at], softplus32(score_gap) * weight
        if low >= MIN_BIAS:
            p.costs[0, high_at] += _fixed(cost / low, COST_UNIT)
        if high >= MIN_BIAS:
            p.costs[1, low_at] += _fixed(cost / high, COST_UNIT)
        if low >= MIN_BIAS and high >= MIN_BIAS:
            weight /= high * low
    p_misordered = sigmoid32(-score_gap)
    magnitude = _fixed(p_misordered * weight, SUM_UNIT)
    hessian = _fixed(TWO * p_misordered * (ONE - p_misordered) * weight, SUM_UNIT)
    p.sums[better, 0] -= magnitude
    p.sums[worse, 0] += magnitude
    for i in (better, worse):
        p.sums[i, 1] += hessian
        p.sums[i, 2] += magnitude


@jit
def _sum_pairs(
    first: int,
    last: int,
    metric: int,
    p: Pairing,
    scores: Array,
    sampled: bool,
    key: int,
    first_row: int,
) -> None:
    for query in range(first, last):
        begin, end = p.starts[query], p.starts[query + 1]
        by_distance = p.by_distance != 0 and scores[p.order[begin]] != scores[p.order[end - 1]]
        if sampled:
            inverse = np.empty(end - begin, np.int64)
            _sample(metric, p, scores, query, by_distance, inverse, key, first_row)
        else:
            _top(metric, p, scores, query, by_distance)


@bare
def _top(metric: int, p: Pairing, scores: Array, query: int, by_distance: bool) -> None:
    begin, end = p.starts[query], p.starts[query + 1]
    for early in range(begin, min(begin + p.pairs, end)):
        for late in range(early + 1, end):
            _add_pair(metric, p, scores, query, by_distance, early, late)


@bare
def _sample(
    metric: int,
    p: Pairing,
    scores: Array,
    query: int,
    by_distance: bool,
    inverse: Array,
    key: int,
    first_row: int,
) -> None:
    begin, end = p.starts[query], p.starts[query + 1]
    for i in range(begin, end):
        inverse[p.order[i] - begin] = i
    low = high = begin  # the rows with this one's gain, in by_gain
    for i in range(begin, end):
        row = p.by_gain[i]
        if i == high:
            low = i
            while high < end and p.gains[p.by_gain[high]] == p.gains[row]:
                high += 1
        others, row_key = end - begin - (high - low), derive(key, first_row + row)
        for draw in range(p.pairs if others else 0):
            pick = begin + ((derive(row_key, draw) >> 33 & 0x7FFFFFFF) * others >> 31)
            other = p.by_gain[pick if pick < low else pick + high - low]
            one, two = inverse[row - begin], inverse[other - begin]
            _add_pair(metric, p, scores, query, by_distance, min(one, two), max(one, two))


@bare
def _scale(p: Pairing, weights: Array, scale: float, normalised: bool, gradients: Array) -> None:
    for query in range(p.n_queries):
        begin, end, total = p.starts[query], p.starts[query + 1], 0
        for i in range(begin, end):
            total += p.sums[i, 2]
        magnitude = total * 2.0**-32
        factor = scale * 2.0**-32 * (weights[query] if len(weights) else ONE)
        if normalised and magnitude > 0.0:
            factor *= log1p64(magnitude) * 1.4426950408889634 / magnitude
        for i in range(begin, end):
            gradients[p.order[i], 0] = p.sums[i, 0] * factor
            gradients[p.order[i], 1] = p.sums[i, 1] * factor


@bare
def _update_bias(costs: Array, power: float, bias: Array) -> None:
    for side in range(2):
        first = costs[side, 0]
        for i in range(costs.shape[1] if first > 0 else 0):
            cost = costs[side, i]
            bias[side, i] = exp32(power * log32(f32(cost / first))) if cost > 0 else 0
