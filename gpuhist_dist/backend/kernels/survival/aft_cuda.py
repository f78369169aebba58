"""Launches aft.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def aft_gradients(
    gpu: CudaLauncher,
    noise: str,
    scale: float,
    margins: Array,
    lower: Array,
    upper: Array,
    weights: Array | None,
    gradients: Array,
) -> None:
    args = (margins, lower, upper, weights, float(scale), len(lower), gradients)
    gpu.launch("aft.aft_gradients", gpu.grid(len(lower), 128), 128, *args, NOISE=noise)


def aft_terms(
    gpu: CudaLauncher,
    noise: str,
    scale: float,
    margins: Array,
    lower: Array,
    upper: Array,
    terms: Array,
) -> None:
    args = (margins, lower, upper, float(scale), len(lower), terms)
    gpu.launch("aft.aft_terms", gpu.grid(len(lower), 128), 128, *args, NOISE=noise)


def interval_hits(
    gpu: CudaLauncher, margins: Array, lower: Array, upper: Array, terms: Array
) -> None:
    args = (margins, lower, upper, len(lower), terms)
    gpu.launch("aft.interval_hits", gpu.grid(len(lower), 128), 128, *args, NOISE="normal")
