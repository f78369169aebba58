"""Launches running_sums.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

CHUNK = 32


def running_sums(gpu: CudaLauncher, values: Array) -> None:
    count = len(values)
    totals = gpu.empty(-(-count // CHUNK), np.float64)
    gpu.launch("running_sums.sum_chunks", gpu.grid(len(totals)), 256, values, count, totals)
    if len(totals) > 1:
        running_sums(gpu, totals)
        gpu.launch("running_sums.add_earlier_chunks", gpu.grid(count), 256, values, count, totals)
