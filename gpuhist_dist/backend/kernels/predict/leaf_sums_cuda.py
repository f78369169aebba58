"""Launches leaf_sums.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

MAX_SHARED_WORDS = 2048


def sum_by_leaf(
    gpu: CudaLauncher, leaves: Array, gpairs: Array, g_scale: float, h_scale: float, sums: Array
) -> None:
    n_shared = min(len(sums), MAX_SHARED_WORDS)
    args = leaves, gpairs, len(leaves), g_scale, h_scale, n_shared, sums
    gpu.launch("leaf_sums.sum_by_leaf", gpu.grid(len(leaves)), 256, *args, shared=8 * n_shared)
