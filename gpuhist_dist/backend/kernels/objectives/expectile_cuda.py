"""Launches expectile.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def cumulative_softplus(gpu: CudaLauncher, margins: Array, out: Array) -> None:
    outputs, rows = margins.shape
    gpu.launch("expectile.cumulative_softplus", gpu.grid(rows), 256, margins, rows, outputs, out)


def expectile_chain_rule(
    gpu: CudaLauncher, margins: Array, gap_scale: float, hessian_scale: float, gradients: Array
) -> None:
    outputs, rows = margins.shape
    args = (margins, rows, outputs, np.float32(gap_scale), np.float32(hessian_scale), gradients)
    gpu.launch("expectile.expectile_chain_rule", gpu.grid(rows), 256, *args)
