"""Gradients of the losses that look at one margin and one label."""

from typing import Any

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import (
    ONE,
    TWO,
    ZERO,
    at_least,
    at_most,
    exp32,
    log1p32,
    sigmoid32,
)
from gpuhist_dist.backend.runtime.cpu.jit import f32, helper
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher
from gpuhist_dist.backend.runtime.cpu.specialise import specialised

Pair = tuple[float, float]
MIN_HESSIAN = f32(1e-16)
LOSS: Any = None


def pointwise_gradients(
    cpu: CpuLauncher,
    loss: str,
    parameter: float,
    margins: Array,
    labels: Array,
    weights: Array | None,
    gradients: Array,
) -> None:
    weights = labels[:0] if weights is None else weights
    args = (margins, labels, weights, f32(parameter), gradients.reshape(-1))
    cpu.parallel_for(specialised(_fill, "LOSS", loss), len(margins), *args)


def robust_gradients(
    cpu: CpuLauncher,
    slope: float,
    state: Array,
    margins: Array,
    labels: Array,
    weights: Array | None,
    gradients: Array,
) -> None:
    width = state["width"][0]
    loss, parameter = ("absolute", width) if width else ("pseudo_huber", slope)
    pointwise_gradients(cpu, loss, parameter, margins, labels, weights, gradients)


def _fill(
    begin: int,
    end: int,
    margins: Array,
    labels: Array,
    weights: Array,
    parameter: float,
    out: Array,
) -> None:
    margins, labels, weights = margins[begin:end], labels[begin:end], weights[begin:end]
    out = out[2 * begin :]
    for row in range(end - begin):
        weight = weights[row] if len(weights) else ONE
        gradient, hessian = LOSS(margins[row], labels[row], parameter)
        out[2 * row] = gradient * weight
        out[2 * row + 1] = hessian * weight


@helper
def scaled_if_positive(gradient: float, hessian: float, label: float, scale: float) -> Pair:
    factor = scale if label == ONE else ONE
    return gradient * factor, hessian * factor


@helper
def squared(margin: float, label: float, positive_scale: float) -> Pair:
    return scaled_if_positive(margin - label, ONE, label, positive_scale)


@helper
def logistic(margin: float, label: float, positive_scale: float) -> Pair:
    p = sigmoid32(margin)
    hessian = at_least(p * (ONE - p), MIN_HESSIAN)
    return scaled_if_positive(p - label, hessian, label, positive_scale)


@helper
def gamma_deviance(margin: float, label: float, positive_scale: float) -> Pair:
    ratio = label / exp32(margin)
    return scaled_if_positive(ONE - ratio, ratio, label, positive_scale)


@helper
def squared_log(margin: float, label: float, positive_scale: float) -> Pair:
    margin = at_least(margin, f32(-0.999999))
    gap, shifted = log1p32(margin) - log1p32(label), margin + ONE
    hessian = at_least((ONE - gap) / (shifted * shifted), f32(1e-6))
    return scaled_if_positive(gap / shifted, hessian, label, positive_scale)


@helper
def squared_log_secant(margin: float, label: float, positive_scale: float) -> Pair:
    residual, shifted, target = margin - label, margin + ONE, label + ONE
    gap = log1p32(residual / target)
    gradient = gap / shifted
    hessian = gradient / residual if gap > ZERO else (ONE - gap) / (shifted * shifted)
    if shifted < target * f32(2**-12):
        hessian = f32(16) / (target * target)
        gradient = hessian * residual
    return scaled_if_positive(gradient, hessian, label, positive_scale)


@helper
def pseudo_huber(margin: float, label: float, slope: float) -> Pair:
    residual = margin - label
    ratio = residual / slope
    square = ONE + ratio * ratio
    root = np.sqrt(square)
    return residual / root, ONE / (square * root)


@helper
def absolute(margin: float, label: float, width: float) -> Pair:
    ratio = at_most(at_least((margin - label) / width, f32(-1e9)), f32(1e9))
    return ratio / np.sqrt(ONE + ratio * ratio), ONE


@helper
def pinball(margin: float, label: float, alpha: float) -> Pair:
    return ONE - alpha if margin >= label else -alpha, ONE


@helper
def asymmetric_squared(margin: float, label: float, alpha: float) -> Pair:
    side = ONE - alpha if margin >= label else alpha
    return side * (margin - label), side


@helper
def poisson(margin: float, label: float, max_step: float) -> Pair:
    return exp32(margin) - label, exp32(margin + max_step)


@helper
def tweedie(margin: float, label: float, power: float) -> Pair:
    observed, expected = label * exp32((ONE - power) * margin), exp32((TWO - power) * margin)
    return expected - observed, (TWO - power) * expected - (ONE - power) * observed


@helper
def hinge(margin: float, label: float, _: float) -> Pair:
    sign = label * TWO - ONE
    return (-sign, ONE) if margin * sign < ONE else (ZERO, MIN_HESSIAN)
