"""Launches row_sample.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def sample_uniformly(
    gpu: CudaLauncher, settings: Array, pairs: Array, first_row: int, sampled: Array
) -> None:
    args = settings, pairs, len(pairs), first_row, sampled
    gpu.launch("row_sample.sample_uniformly", gpu.grid(len(pairs)), 256, *args)


def count_magnitudes(gpu: CudaLauncher, pairs: Array, counts: Array) -> None:
    gpu.launch("row_sample.count_magnitudes", gpu.grid(len(pairs)), 256, pairs, len(pairs), counts)


def find_certainty(gpu: CudaLauncher, settings: Array, counts: Array, certainty: Array) -> None:
    gpu.launch("row_sample.find_certainty", 1, 32, settings, counts, certainty)


def sample_by_gradient(
    gpu: CudaLauncher,
    settings: Array,
    certainty: Array,
    pairs: Array,
    first_row: int,
    sampled: Array,
) -> None:
    args = settings, certainty, pairs, len(pairs), first_row, sampled
    gpu.launch("row_sample.sample_by_gradient", gpu.grid(len(pairs)), 256, *args)
