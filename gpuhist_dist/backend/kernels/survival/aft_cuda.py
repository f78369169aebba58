"""Launches aft.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def aft_gradients(
    gpu: CudaLauncher,
    distribution: str,
    scale: float,
    margins: Array,
    lower: Array,
    upper: Array,
    weights: Array | None,
    gradients: Array,
) -> None:
    args = (margins, lower, upper, weights, float(scale), len(lower), gradients)
    gpu.launch(
        "aft.aft_gradients", gpu.grid(len(lower), 128), 128, *args, DISTRIBUTION=distribution
    )


def aft_terms(
    gpu: CudaLauncher,
    distribution: str,
    scale: float,
    margins: Array,
    lower: Array,
    upper: Array,
    terms: Array,
) -> None:
    args = (margins, lower, upper, float(scale), len(lower), terms)
    gpu.launch("aft.aft_terms", gpu.grid(len(lower), 128), 128, *args, DISTRIBUTION=distribution)


def within_bounds(
    gpu: CudaLauncher, margins: Array, lower: Array, upper: Array, terms: Array
) -> None:
    args = (margins, lower, upper, len(lower), terms)
    gpu.launch("aft.within_bounds", gpu.grid(len(lower), 128), 128, *args, DISTRIBUTION="normal")
