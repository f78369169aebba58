"""Launches expectile.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def cumulative_softplus(gpu: CudaLauncher, margins: Array, out: Array) -> None:
    outputs, rows = margins.shape
    gpu.launch("expectile.cumulative_softplus", gpu.grid(rows), 256, margins, rows, outputs, out)


def expectile_chain_rule(gpu: CudaLauncher, margins: Array, gradients: Array) -> None:
    outputs, rows = margins.shape
    gpu.launch(
        "expectile.expectile_chain_rule", gpu.grid(rows), 256, margins, rows, outputs, gradients
    )
