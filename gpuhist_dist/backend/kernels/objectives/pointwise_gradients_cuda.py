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
