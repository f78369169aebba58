"""Each row's term of a metric that is a weighted mean."""

from typing import Any

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import (
    ONE,
    TWO,
    ZERO,
    at_least,
    exp32,
    log1p32,
    log32,
    log64,
    softplus32,
)
from gpuhist_dist.backend.runtime.cpu.jit import f32, f64, helper
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher
from gpuhist_dist.backend.runtime.cpu.specialise import specialised

MIN_PROBABILITY = f32(1e-16)
TERM: Any = None


def pointwise_terms(
    cpu: CpuLauncher, term: str, parameter: float, scores: Array, labels: Array, terms: Array
) -> None:
    cpu.parallel_for(
        specialised(_fill, "TERM", term), len(terms), scores, labels, f32(parameter), terms
    )


def _fill(
    begin: int, end: int, scores: Array, labels: Array, parameter: float, terms: Array
) -> None:
    scores, labels, terms = scores[begin:end], labels[begin:end], terms[begin:end]
    for row in range(end - begin):
        terms[row] = TERM(scores[row], labels[row], parameter)


@helper
def squared(score: float, label: float, _: float) -> float:
    return (label - score) * (label - score)


@helper
def absolute(score: float, label: float, _: float) -> float:
    return abs(label - score)


@helper
def root_absolute(score: float, label: float, _: float) -> float:
    return np.sqrt(abs(label - score))


@helper
def relative(score: float, label: float, _: float) -> float:
    return abs((label - score) / label)


@helper
def misclassified(score: float, label: float, threshold: float) -> float:
    return ONE - label if score > threshold else label


@helper
def different(score: float, label: float, _: float) -> float:
    return ZERO if score == label else ONE


@helper
def negative_log(score: float, label: float, _: float) -> float:
    return -log32(at_least(score, MIN_PROBABILITY))


@helper
def squared_log(score: float, label: float, _: float) -> float:
    return squared(log1p32(at_least(score, f32(-0.999999))), log1p32(label), ZERO)


@helper
def cross_entropy(score: float, label: float, _: float) -> float:
    return label * negative_log(score, ZERO, ZERO) + (ONE - label) * negative_log(
        ONE - score, ZERO, ZERO
    )


@helper
def logit_cross_entropy(margin: float, label: float, _: float) -> float:
    return label * softplus32(-margin) + (ONE - label) * softplus32(margin)


@helper
def pseudo_huber(score: float, label: float, slope: float) -> float:
    residual = label - score
    ratio = residual / slope
    return residual * residual / (np.sqrt(ONE + ratio * ratio) + ONE)


@helper
def pinball(score: float, label: float, alpha: float) -> float:
    return (alpha if label >= score else alpha - ONE) * (label - score)


@helper
def asymmetric_squared(score: float, label: float, alpha: float) -> float:
    return (ONE - alpha if score >= label else alpha) * squared(score, label, ZERO)


@helper
def gamma_deviance(score: float, label: float, _: float) -> float:
    ratio = (label + f32(1e-6)) / (at_least(score, ZERO) + f32(1e-6))
    return TWO * (ratio - ONE - log32(ratio))


@helper
def gamma_likelihood(score: float, label: float, _: float) -> float:
    score = at_least(score, f32(1e-6))
    return label / score + log32(score)


@helper
def tweedie(score: float, label: float, power: float) -> float:
    log_score = log32(MIN_PROBABILITY if score <= ZERO else score)
    expected = exp32((TWO - power) * log_score) / (TWO - power)
    return expected - label * exp32((ONE - power) * log_score) / (ONE - power)


@helper
def log_factorial(count: float) -> float:
    x, shift = count + 9.0, 1.0
    for step in range(1, 9):
        shift *= count + step
    inverse = 1.0 / x
    z = inverse * inverse
    series = inverse * (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680))))
    return (x - 0.5) * log64(x) - x + 0.9189385332046728 + series - log64(shift)


@helper
def poisson(score: float, label: float, _: float) -> float:
    mean, count = f64(at_least(score, MIN_PROBABILITY)), f64(label)
    return f32(log_factorial(count) + mean - count * log64(mean))
