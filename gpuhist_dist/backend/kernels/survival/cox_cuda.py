"""Launches cox.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def latest_first(
    gpu: CudaLauncher, scores: Array, are_margins: bool, order: Array, hazards: Array
) -> None:
    count = len(order)
    gpu.launch("cox.latest_first", gpu.grid(count), 256, scores, are_margins, order, count, hazards)


def event_shares(
    gpu: CudaLauncher, times: Array, order: Array, outlasting: Array, at_risk: Array, shares: Array
) -> None:
    args = (times, order, outlasting, at_risk, len(order), shares)
    gpu.launch("cox.event_shares", gpu.grid(len(order)), 256, *args)


def cox_gradients(
    gpu: CudaLauncher,
    margins: Array,
    times: Array,
    weights: Array | None,
    outlasted: Array,
    shares: Array,
    gradients: Array,
) -> None:
    args = (margins, times, weights, outlasted, shares, shares.shape[1], len(times), gradients)
    gpu.launch("cox.cox_gradients", gpu.grid(len(times)), 256, *args)


def cox_terms(
    gpu: CudaLauncher, hazards: Array, times: Array, outlasting: Array, at_risk: Array, terms: Array
) -> None:
    args = (hazards, times, outlasting, at_risk, len(times), terms)
    gpu.launch("cox.cox_terms", gpu.grid(len(times)), 256, *args)
