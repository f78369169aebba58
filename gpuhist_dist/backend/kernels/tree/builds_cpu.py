"""What the histogram kernels share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuhist_dist.backend.kernels.splits.gain_cpu import Record
from gpuhist_dist.backend.records import (
    Histograms,
)
from gpuhist_dist.backend.runtime.cpu.jit import helper
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

ROWS_AHEAD = 12


def run_with_scratch(
    cpu: CpuLauncher, build: Callable[..., None], threads: int, args: tuple[Any, ...], *words: int
) -> None:
    """Call build(thread, threads, *args, *scratch), with zeroed arrays of so many words."""
    scratch = [np.zeros((threads, count), np.int64) for count in words]
    calls = [(n, threads, *args, *(each[n] for each in scratch)) for n in range(threads)]
    cpu.run_parallel(build, calls)


@helper
def first_cell(hist: Histograms, column: Record, build: int) -> int:
    return 2 * ((column.part * hist.stage_builds + build) * hist.part_bins + column.offset)
