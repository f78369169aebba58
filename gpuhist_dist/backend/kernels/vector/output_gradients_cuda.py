"""Launches output_gradients.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def find_norms(gpu: CudaLauncher, gpairs: Array, norms: Array) -> None:
    args = gpairs, *gpairs.shape[:2], norms
    gpu.launch("output_gradients.find_norms", gpu.grid(len(norms)), 256, *args)


def follow_sample(
    gpu: CudaLauncher, gpairs: Array, norms: Array, sampled_norms: Array, sampled: Array
) -> None:
    args = gpairs, *gpairs.shape[:2], norms, sampled_norms, sampled
    gpu.launch("output_gradients.follow_sample", gpu.grid(len(norms)), 256, *args)


def project_gradients(gpu: CudaLauncher, gpairs: Array, order: Array, projected: Array) -> None:
    n_outputs, n_rows, _ = gpairs.shape
    args = gpairs, n_outputs, n_rows, order, np.float32(len(projected) / n_outputs), projected
    grid = gpu.grid(n_rows), len(projected)
    gpu.launch("output_gradients.project_gradients", grid, 256, *args)
