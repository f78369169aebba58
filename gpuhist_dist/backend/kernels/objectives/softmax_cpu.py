"""Everything that reads a row across its classes. Scores are [classes, rows].

Rows go in blocks that stay in the cache, one class at a time, so that the loops are vectorised.
"""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import ONE, TWO, ZERO, at_least, exp32
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, helper, i64, jit
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

BLOCK = 1024


def softmax_probabilities(cpu: CpuLauncher, margins: Array, out: Array) -> None:
    cpu.parallel_for(_probabilities, margins.shape[1], margins, out, cost=len(margins))


def softmax_gradients(
    cpu: CpuLauncher, margins: Array, labels: Array, weights: Array | None, gradients: Array
) -> None:
    weights = labels[:0] if weights is None else weights
    out = gradients.reshape(len(margins), 2 * len(labels))
    cpu.parallel_for(_gradients, len(labels), margins, labels, weights, out, cost=len(margins))


def best_class(cpu: CpuLauncher, scores: Array, out: Array) -> None:
    cpu.parallel_for(_best_class, len(out), scores, out, cost=len(scores))


def true_class_score(cpu: CpuLauncher, scores: Array, labels: Array, out: Array) -> None:
    out[:] = scores[labels.astype(np.intp), np.arange(len(labels))]


def class_totals(
    cpu: CpuLauncher, labels: Array, weights: Array | None, weight_scale: float, totals: Array
) -> None:
    _class_totals(labels, labels[:0] if weights is None else weights, weight_scale, totals)


@helper
def _normalise(margins: Array, begin: int, count: int, largest: Array, total: Array) -> None:
    for row in range(count):
        largest[row], total[row] = margins[0, begin + row], ZERO
    for k in range(1, len(margins)):
        own = margins[k][begin:]
        for row in range(count):
            largest[row] = at_least(largest[row], own[row])
    for k in range(len(margins)):
        own = margins[k][begin:]
        for row in range(count):
            total[row] += exp32(own[row] - largest[row])


@jit
def _probabilities(first: int, end: int, margins: Array, out: Array) -> None:
    largest, total = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for begin in range(first, end, BLOCK):
        count = min(BLOCK, end - begin)
        _normalise(margins, begin, count, largest, total)
        for k in range(len(margins)):
            own, target = margins[k][begin:], out[k][begin:]
            for row in range(count):
                target[row] = exp32(own[row] - largest[row]) / total[row]


@jit
def _gradients(
    first: int, end: int, margins: Array, labels: Array, weights: Array, out: Array
) -> None:
    largest, total = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for begin in range(first, end, BLOCK):
        count = min(BLOCK, end - begin)
        _normalise(margins, begin, count, largest, total)
        own_labels, own_weights = labels[begin:], weights[begin:]
        for k in range(len(margins)):
            own, target = margins[k][begin:], out[k][2 * begin :]
            for row in range(count):
                weight = own_weights[row] if len(weights) else ONE
                p = exp32(own[row] - largest[row]) / total[row]
                target[2 * row] = (p - ONE if own_labels[row] == f32(k) else p) * weight
                target[2 * row + 1] = at_least(TWO * p * (ONE - p), f32(1e-16)) * weight


@bare
def _best_class(begin: int, end: int, scores: Array, out: Array) -> None:
    for row in range(begin, end):
        best = 0
        for k in range(1, len(scores)):
            if scores[k, row] > scores[best, row]:
                best = k
        out[row] = best


@bare
def _class_totals(labels: Array, weights: Array, weight_scale: float, totals: Array) -> None:
    for row in range(len(labels)):
        weight = weights[row] if len(weights) else ONE
        totals[i64(labels[row]), row & 31] += i64(np.rint(weight * weight_scale))
