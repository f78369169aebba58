"""Curves over all rows, from the highest score to the lowest, with weights as integers."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import ONE, at_least, log1p64
from gpuhist_dist.backend.kernels.metrics.precision_recall_cpu import step_area
from gpuhist_dist.backend.kernels.metrics.score_order_cpu import ROW_BITS
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, f64, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def running_weights(
    cpu: CpuLauncher,
    keys: Array,
    labels: Array,
    positive_class: int,
    weights: Array | None,
    weight_scale: float,
    positives: Array,
    negatives: Array,
    totals: Array,
) -> None:
    weights = labels[:0] if weights is None else weights
    args = (keys, labels, positive_class, weights, weight_scale, positives, negatives)
    cpu.parallel_for(_split, len(keys), *args, cost=4)
    for values in (positives, negatives):
        np.cumsum(values, out=values)


def curve_area(
    cpu: CpuLauncher,
    keys: Array,
    positives: Array,
    negatives: Array,
    precision_recall: bool,
    result: Array,
) -> None:
    result[1:] = positives[-1], negatives[-1]
    if positives[-1] and negatives[-1]:
        result[0] += _area(keys, positives, negatives, precision_recall)


def best_ams(
    cpu: CpuLauncher,
    keys: Array,
    positives: Array,
    negatives: Array,
    weight_scale: float,
    positions: range,
    only_between_ties: bool,
    best: Array,
) -> None:
    args = (
        keys,
        positives,
        negatives,
        weight_scale,
        positions.start,
        positions.stop,
        only_between_ties,
    )
    best[0] = max(best[0], _best_ams(*args))


@bare
def _split(
    begin: int,
    end: int,
    keys: Array,
    labels: Array,
    positive_class: int,
    weights: Array,
    weight_scale: float,
    positives: Array,
    negatives: Array,
) -> None:
    for i in range(begin, end):
        row = keys[i] & 0x7FFFFFFF
        weight = (weights[row] if len(weights) else ONE) * weight_scale
        share = labels[row] if positive_class < 0 else f32(labels[row] == positive_class)
        positives[i] = i64(np.rint(weight * share))
        negatives[i] = i64(np.rint(weight)) - positives[i]


@helper
def _ends_tie(keys: Array, i: int) -> bool:
    return i + 1 == len(keys) or keys[i + 1] >> ROW_BITS != keys[i] >> ROW_BITS


@bare
def _area(keys: Array, positives: Array, negatives: Array, precision_recall: bool) -> int:
    total = true_positives = false_positives = 0
    for i in range(len(keys)):
        if _ends_tie(keys, i):
            tied_positives, tied_negatives = (
                f64(positives[i] - true_positives),
                f64(negatives[i] - false_positives),
            )
            if precision_recall:
                area = step_area(
                    f64(true_positives), f64(false_positives), tied_positives, tied_negatives
                )
            else:
                area = (true_positives + 0.5 * tied_positives) * (tied_negatives / negatives[-1])
            total += i64(np.rint(area / positives[-1] * 2.0**60))
            true_positives, false_positives = positives[i], negatives[i]
    return total


@bare
def _best_ams(
    keys: Array,
    positives: Array,
    negatives: Array,
    weight_scale: float,
    begin: int,
    end: int,
    only_between_ties: bool,
) -> float:
    top = 0.0
    for i in range(begin, end):
        if not only_between_ties or _ends_tie(keys, i):
            signal, background = positives[i] / weight_scale, negatives[i] / weight_scale + 10.0
            square = 2.0 * ((signal + background) * log1p64(signal / background) - signal)
            top = at_least(top, square)
    return np.sqrt(top)
