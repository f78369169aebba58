"""Launches bounds.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def first_outside(
    gpu: CudaLauncher,
    values: Array,
    low: float,
    high: float,
    whole: bool,
    ceilings: Array | None,
    first: Array,
) -> None:
    args = (values, np.float32(low), np.float32(high), whole, ceilings, values.size, first)
    gpu.launch("bounds.first_outside", gpu.grid(values.size), 256, *args)
