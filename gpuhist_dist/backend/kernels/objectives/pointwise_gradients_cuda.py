"""Launches pointwise_gradients.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def pointwise_gradients(
    gpu: CudaLauncher,
    loss: str,
    parameter: float,
    margins: Array,
    labels: Array,
    weights: Array | None,
    gradients: Array,
) -> None:
    rows = len(margins)
    args = (margins, labels, weights, np.float32(parameter), rows, gradients)
    gpu.launch("pointwise_gradients.pointwise_gradients", gpu.grid(rows), 256, *args, LOSS=loss)


def robust_gradients(
    gpu: CudaLauncher,
    slope: float,
    state: Array,
    margins: Array,
    labels: Array,
    weights: Array | None,
    gradients: Array,
) -> None:
    args = (margins, labels, weights, np.float32(slope), state, len(margins), gradients)
    gpu.launch("pointwise_gradients.robust_gradients", gpu.grid(len(margins)), 256, *args)
