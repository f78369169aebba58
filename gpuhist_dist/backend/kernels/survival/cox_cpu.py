"""Cox's partial likelihood: see cox.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import at_least, exp64, log64
from gpuhist_dist.backend.runtime.cpu.jit import bare, f64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def hazards_by_falling_time(
    cpu: CpuLauncher, scores: Array, are_margins: bool, order: Array, hazards: Array
) -> None:
    cpu.parallel_for(_hazards, len(order), scores, are_margins, order, hazards, cost=10)


def inverse_risks(
    cpu: CpuLauncher,
    times: Array,
    order: Array,
    n_not_earlier: Array,
    at_risk: Array,
    inverses: Array,
) -> None:
    with np.errstate(all="ignore"):
        inverses[0] = np.where(times > 0, 1 / at_risk[n_not_earlier], 0)[order]
        inverses[1] = inverses[0] * inverses[0]


def cox_gradients(
    cpu: CpuLauncher,
    margins: Array,
    times: Array,
    weights: Array | None,
    n_not_later: Array,
    inverses: Array,
    gradients: Array,
) -> None:
    args = (
        margins,
        times,
        times[:0] if weights is None else weights,
        n_not_later,
        inverses,
        gradients,
    )
    cpu.parallel_for(_gradients, len(times), *args, cost=10)


def cox_terms(
    cpu: CpuLauncher,
    hazards: Array,
    times: Array,
    n_not_earlier: Array,
    at_risk: Array,
    terms: Array,
) -> None:
    cpu.parallel_for(_terms, len(times), hazards, times, n_not_earlier, at_risk, terms, cost=10)


@bare
def _hazards(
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
    n_not_later: Array,
    inverses: Array,
    gradients: Array,
) -> None:
    for row in range(begin, end):
        hazard, weight = exp64(f64(margins[row])), f64(weights[row]) if len(weights) else 1.0
        expected = hazard * inverses[0, n_not_later[row]]
        hessian = at_least(expected - hazard * hazard * inverses[1, n_not_later[row]], 0.0)
        gradients[row, 0] = (expected - (1.0 if times[row] > 0 else 0.0)) * weight
        gradients[row, 1] = hessian * weight


@bare
def _terms(
    begin: int,
    end: int,
    hazards: Array,
    times: Array,
    n_not_earlier: Array,
    at_risk: Array,
    terms: Array,
) -> None:
    for row in range(begin, end):
        terms[row] = log64(at_risk[n_not_earlier[row]] / hazards[row]) if times[row] > 0 else 0.0
