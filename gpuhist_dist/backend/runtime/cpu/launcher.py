"""What the CPU twins know of a back end: how to run a loop on its threads."""

import itertools
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVarTuple

import numba
import numpy as np

from gpuhist_dist.backend.base import Array, Backend
from gpuhist_dist.threads import thread_pool

Args = TypeVarTuple("Args")
CORES: int = vars(numba.config)["NUMBA_NUM_THREADS"]
# Waking a thread takes about as long as this many simple steps of a loop.
MIN_STEPS_PER_THREAD = 60_000


class CpuLauncher(Backend):
    name = device_name = "cpu"
    xp = np

    def __init__(self, nthread: int = 0) -> None:
        self.threads: int = nthread if nthread > 0 else CORES

    def threads_for(self, steps: int) -> int:
        """How many threads to use for a loop of this many simple steps."""
        return int(max(1, min(self.threads, steps // MIN_STEPS_PER_THREAD)))

    def run_parallel(self, function: Callable[[*Args], None], calls: list[tuple[*Args]]) -> None:
        """Run a compiled function once for each tuple of arguments, on a thread each."""
        others = [
            thread_pool("kernels", self.threads - 1).submit(function, *call) for call in calls[1:]
        ]
        try:
            function(*calls[0])
        finally:
            wait(others)
        for other in others:
            other.result()

    def parallel_for(
        self, function: Callable[[int, int, *Args], None], count: int, *args: *Args, cost: int = 1
    ) -> None:
        """Cover range(count) with calls `function(begin, end, *args)`; an item is `cost` steps."""
        if count < 2 or (threads := self.threads_for(count * cost)) == 1:
            function(0, count, *args)
            return
        ranges = even_ranges(count, min(threads, count))
        self.run_parallel(function, [(begin, end, *args) for begin, end in ranges])

    def parallel_sum(
        self,
        function: Callable[[int, int, *Args, Array], None],
        count: int,
        *args: *Args,
        into: Array,
    ) -> None:
        """Like `parallel_for`, with a last argument to add to. Each thread has its own copy."""
        ranges = even_ranges(count, self.threads_for(count))
        partial_sums = np.zeros((len(ranges), len(into) + 16), np.int64)  # on separate cache lines
        calls = [(*span, *args, own) for span, own in zip(ranges, partial_sums, strict=True)]
        self.run_parallel(function, calls)
        into += partial_sums[:, : len(into)].sum(axis=0)


def even_ranges(count: int, parts: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))
