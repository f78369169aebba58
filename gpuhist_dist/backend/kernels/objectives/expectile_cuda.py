"""Launches expectile.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def stack_gaps(gpu: CudaLauncher, margins: Array, out: Array) -> None:
    outputs, rows = margins.shape
    gpu.launch("expectile.stack_gaps", gpu.grid(rows), 256, margins, rows, outputs, out)


def chain_gradients(gpu: CudaLauncher, margins: Array, gradients: Array) -> None:
    outputs, rows = margins.shape
    gpu.launch("expectile.chain_gradients", gpu.grid(rows), 256, margins, rows, outputs, gradients)
