"""Launches exact_sum.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def exact_sum(gpu: CudaLauncher, terms: Array, weights: Array | None, total: Array) -> None:
    grid = min(gpu.grid(terms.size, 128), 6 * gpu.multiprocessors)
    gpu.launch("exact_sum.exact_sum", grid, 128, terms, weights, terms.size, total)
