"""Running sums of doubles in one fixed order of additions, which suits the GPU."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

CHUNK = 32


def running_sums(cpu: CpuLauncher, values: Array) -> None:
    chunks = np.pad(values, (0, -len(values) % CHUNK)).reshape(-1, CHUNK).cumsum(axis=1)
    if len(chunks) > 1:
        totals = chunks[:, -1].copy()
        running_sums(cpu, totals)
        chunks[1:] += totals[:-1, None]
    values[:] = chunks.ravel()[: len(values)]
