"""Launches leaf_vectors.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def add_leaf_vectors(
    gpu: CudaLauncher, leaves: Array, spans: Array, values: Array, margins: Array, first_row: int
) -> None:
    n_outputs, stride = margins.shape
    args = leaves, *leaves.shape, spans, values, n_outputs, margins[:, first_row:], stride
    gpu.launch("leaf_vectors.add_leaf_vectors", gpu.grid(len(leaves) * n_outputs), 256, *args)
