"""Cox's partial likelihood, with Breslow's rule for ties. A negative time is a censored one.

`order` lists the rows by time. `outlasting[row]` counts the other rows whose time is not earlier,
and `outlasted[row]` those whose time is not later.
"""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import at_least, exp64, log64
from gpuhist_dist.backend.runtime.cpu.jit import bare, f64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def latest_first(
    cpu: CpuLauncher, scores: Array, are_margins: bool, order: Array, hazards: Array
) -> None:
    cpu.spread(_latest_first, len(order), scores, are_margins, order, hazards, cost=10)


def event_shares(
    cpu: CpuLauncher, times: Array, order: Array, outlasting: Array, at_risk: Array, shares: Array
) -> None:
    with np.errstate(all="ignore"):
        shares[0] = np.where(times > 0, 1 / at_risk[outlasting], 0)[order]
        shares[1] = shares[0] * shares[0]


def cox_gradients(
    cpu: CpuLauncher,
    margins: Array,
    times: Array,
    weights: Array | None,
    outlasted: Array,
    shares: Array,
    gradients: Array,
) -> None:
    args = (margins, times, times[:0] if weights is None else weights, outlasted, shares, gradients)
    cpu.spread(_gradients, len(times), *args, cost=10)


def cox_terms(
    cpu: CpuLauncher, hazards: Array, times: Array, outlasting: Array, at_risk: Array, terms: Array
) -> None:
    cpu.spread(_terms, len(times), hazards, times, outlasting, at_risk, terms, cost=10)


@bare
def _latest_first(
    begin: int, end: int, scores: Array, are_margins: bool, order: Array, hazards: Array
) -> None:
    for i in range(begin, end):
        score = f64(scores[order[i]])
        hazards[len(order) - 1 - i] = exp64(score) if are_margins else score


@bare
def _gradients(
    begin: int,
    end: int,
    margins: Array,
    times: Array,
    weights: Array,
    outlasted: Array,
    shares: Array,
    gradients: Array,
) -> None:
    for row in range(begin, end):
        hazard, weight = exp64(f64(margins[row])), f64(weights[row]) if len(weights) else 1.0
        expected = hazard * shares[0, outlasted[row]]
        hessian = at_least(expected - hazard * hazard * shares[1, outlasted[row]], 0.0)
        gradients[row, 0] = (expected - (1.0 if times[row] > 0 else 0.0)) * weight
        gradients[row, 1] = hessian * weight


@bare
def _terms(
    begin: int,
    end: int,
    hazards: Array,
    times: Array,
    outlasting: Array,
    at_risk: Array,
    terms: Array,
) -> None:
    for row in range(begin, end):
        terms[row] = log64(at_risk[outlasting[row]] / hazards[row]) if times[row] > 0 else 0.0
