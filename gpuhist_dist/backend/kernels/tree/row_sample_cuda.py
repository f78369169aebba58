"""Launches row_sample.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def sample_uniformly(
    gpu: CudaLauncher, params: Array, gpairs: Array, first_row: int, sampled: Array
) -> None:
    args = params, gpairs, len(gpairs), first_row, sampled
    gpu.launch("row_sample.sample_uniformly", gpu.grid(len(gpairs)), 256, *args)


def count_magnitudes(gpu: CudaLauncher, gpairs: Array, counts: Array) -> None:
    gpu.launch(
        "row_sample.count_magnitudes", gpu.grid(len(gpairs)), 256, gpairs, len(gpairs), counts
    )


def find_keep_threshold(gpu: CudaLauncher, params: Array, counts: Array, threshold: Array) -> None:
    gpu.launch("row_sample.find_keep_threshold", 1, 32, params, counts, threshold)


def sample_by_gradient(
    gpu: CudaLauncher,
    params: Array,
    threshold: Array,
    gpairs: Array,
    first_row: int,
    sampled: Array,
) -> None:
    args = params, threshold, gpairs, len(gpairs), first_row, sampled
    gpu.launch("row_sample.sample_by_gradient", gpu.grid(len(gpairs)), 256, *args)
