"""Finds the first value that breaks a rule, so that an error can name its row."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def first_outside(
    cpu: CpuLauncher,
    values: Array,
    low: float,
    high: float,
    whole: bool,
    ceilings: Array | None,
    first: Array,
) -> None:
    good = (values >= np.float32(low)) & (values <= np.float32(high))
    if whole:
        good &= np.floor(values) == values
    if ceilings is not None:
        good &= values <= ceilings
    if not good.all():
        first[0] = min(first[0], good.argmin())
