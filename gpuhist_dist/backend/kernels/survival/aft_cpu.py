"""Accelerated failure time: see aft.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import ONE, at_least, at_most, exp64, log64
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, f64, helper
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

NORMAL, LOGISTIC, EXTREME = range(3)
NAMES = ("normal", "logistic", "extreme")
Point = tuple[float, float, float, float, float]


def aft_gradients(
    cpu: CpuLauncher,
    distribution: str,
    scale: float,
    margins: Array,
    lower: Array,
    upper: Array,
    weights: Array | None,
    gradients: Array,
) -> None:
    args = (margins, lower, upper, lower[:0] if weights is None else weights, gradients)
    cpu.parallel_for(
        _gradients, len(lower), NAMES.index(distribution), float(scale), *args, cost=50
    )


def aft_terms(
    cpu: CpuLauncher,
    distribution: str,
    scale: float,
    margins: Array,
    lower: Array,
    upper: Array,
    terms: Array,
) -> None:
    args = (NAMES.index(distribution), float(scale), margins, lower, upper, terms)
    cpu.parallel_for(_terms, len(lower), *args, cost=50)


def within_bounds(
    cpu: CpuLauncher, margins: Array, lower: Array, upper: Array, terms: Array
) -> None:
    cpu.parallel_for(_within_bounds, len(lower), margins, lower, upper, terms, cost=10)


@helper
def _normal(z: float) -> Point:
    a, density = abs(z), exp64(-0.5 * z * z) * 0.3989422804014327
    if a < 2.5:
        series = 1.0
        for odd in range(53, 1, -2):
            series = 1.0 + a * a * (1.0 / odd) * series
        tail = 0.5 - density * a * series
    else:
        upper, lower = a, 1.0
        for k in range(40, 0, -1):
            upper, lower = a * upper + k * lower, upper
        tail = density * (lower / upper)
    return tail if z < 0 else 1.0 - tail, 1.0 - tail if z < 0 else tail, density, -z, 1.0


@bare
def _point(distribution: int, z: float) -> Point:
    if distribution == NORMAL:
        return _normal(z)
    w = exp64(z)
    if distribution == LOGISTIC:
        above = 1.0 / (1.0 + w)
        below = w * above
        return below, above, below * above, above - below, 2.0 * below * above
    above = exp64(-w)
    return w * (1.0 - 0.5 * w) if w < 1e-5 else 1.0 - above, above, w * above, 1.0 - w, w


@helper
def _standardised(time: float, margin: float, scale: float) -> float:
    return at_most(at_least((log64(at_least(f64(time), 0.0)) - margin) / scale, -700.0), 700.0)


@bare
def _likelihood_of(
    distribution: int, margin: float, lower: float, upper: float, scale: float
) -> tuple[float, float, float]:
    z = _standardised(lower, margin, scale)
    below, above, density, slope, curvature = _point(distribution, z)
    if lower == upper:
        return density / (scale * lower), slope, curvature
    high_below, high_above, high_density, high_slope, high_curvature = _point(
        distribution, _standardised(upper, margin, scale)
    )
    probability = above - high_above if z > 0 else high_below - below
    if probability < 1e-280:
        return probability, slope if z > 0 else high_slope, curvature if z > 0 else high_curvature
    gradient = (high_density - density) / probability
    hessian = gradient * gradient - (high_density * high_slope - density * slope) / probability
    return probability, gradient, hessian


@bare
def _gradients(
    begin: int,
    end: int,
    distribution: int,
    scale: float,
    margins: Array,
    lower: Array,
    upper: Array,
    weights: Array,
    gradients: Array,
) -> None:
    for row in range(begin, end):
        _, gradient, hessian = _likelihood_of(
            distribution, margins[row], lower[row], upper[row], scale
        )
        weight = weights[row] if len(weights) else ONE
        gradients[row, 0] = f32(at_most(at_least(gradient / scale, -15.0), 15.0)) * weight
        gradients[row, 1] = f32(at_most(at_least(hessian / (scale * scale), 1e-16), 15.0)) * weight


@bare
def _terms(
    begin: int,
    end: int,
    distribution: int,
    scale: float,
    margins: Array,
    lower: Array,
    upper: Array,
    terms: Array,
) -> None:
    for row in range(begin, end):
        likelihood = _likelihood_of(distribution, margins[row], lower[row], upper[row], scale)[0]
        terms[row] = -log64(at_least(likelihood, 1e-12))


@bare
def _within_bounds(
    begin: int, end: int, margins: Array, lower: Array, upper: Array, terms: Array
) -> None:
    for row in range(begin, end):
        terms[row] = lower[row] <= exp64(f64(margins[row])) <= upper[row]
