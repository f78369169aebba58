"""Launches cox.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def hazards_by_falling_time(
    gpu: CudaLauncher, scores: Array, are_margins: bool, order: Array, hazards: Array
) -> None:
    count = len(order)
    gpu.launch(
        "cox.hazards_by_falling_time",
        gpu.grid(count),
        256,
        scores,
        are_margins,
        order,
        count,
        hazards,
    )


def inverse_risks(
    gpu: CudaLauncher,
    times: Array,
    order: Array,
    n_not_earlier: Array,
    at_risk: Array,
    inverses: Array,
) -> None:
    args = (times, order, n_not_earlier, at_risk, len(order), inverses)
    gpu.launch("cox.inverse_risks", gpu.grid(len(order)), 256, *args)


def cox_gradients(
    gpu: CudaLauncher,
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
        weights,
        n_not_later,
        inverses,
        inverses.shape[1],
        len(times),
        gradients,
    )
    gpu.launch("cox.cox_gradients", gpu.grid(len(times)), 256, *args)


def cox_terms(
    gpu: CudaLauncher,
    hazards: Array,
    times: Array,
    n_not_earlier: Array,
    at_risk: Array,
    terms: Array,
) -> None:
    args = (hazards, times, n_not_earlier, at_risk, len(times), terms)
    gpu.launch("cox.cox_terms", gpu.grid(len(times)), 256, *args)
