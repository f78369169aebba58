"""Launches numeric_splits.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import Histograms, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def scan_bins(
    gpu: CudaLauncher, tree: TreeState, sums: Histograms, edges: Array, found: Array, tasks: int
) -> None:
    grid = -(-sums.n_columns // 2), -(-tasks // 2)
    gpu.launch("numeric_splits.scan_bins", grid, 128, tree, sums, edges, found)
