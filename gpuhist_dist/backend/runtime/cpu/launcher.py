"""What the CPU twins know of a back end: how to run a loop on its threads."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVarTuple

import numba
import numpy as np

from gpuhist_dist.backend.base import Array, Backend

Args = TypeVarTuple("Args")
CORES: int = vars(numba.config)["NUMBA_NUM_THREADS"]
# Waking a thread takes about as long as this many simple steps of a loop.
STEPS_WORTH_A_THREAD = 60_000


@functools.cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="gpuhist")


# A forked process inherits the pools without their threads, and would wait for them for ever.
os.register_at_fork(after_in_child=_helpers.cache_clear)


class CpuLauncher(Backend):
    name = device_name = "cpu"
    xp = np

    def __init__(self, nthread: int = 0) -> None:
        self.threads: int = nthread if nthread > 0 else CORES

    def parts(self, steps: int) -> int:
        """How many threads a loop of this many simple steps deserves."""
        return int(max(1, min(self.threads, steps // STEPS_WORTH_A_THREAD)))

    def together(self, function: Callable[..., None], calls: list[tuple[Any, ...]]) -> None:
        """Run a compiled function once for each tuple of arguments, on a thread each."""
        others = [_helpers(self.threads - 1).submit(function, *call) for call in calls[1:]]
        try:
            function(*calls[0])
        finally:
            wait(others)
        for other in others:
            other.result()

    def spread(
        self, function: Callable[[int, int, *Args], None], count: int, *args: *Args, cost: int = 1
    ) -> None:
        """Cover range(count) with calls `function(begin, end, *args)`; an item is `cost` steps."""
        ranges = even_ranges(count, min(self.parts(count * cost), max(count, 1)))
        self.together(function, [(begin, end, *args) for begin, end in ranges])

    def tally(
        self,
        function: Callable[[int, int, *Args, Array], None],
        count: int,
        *args: *Args,
        into: Array,
    ) -> None:
        """Like `spread`, with a last argument of integers to add to: each thread has its own."""
        ranges = even_ranges(count, self.parts(count))
        tallies = np.zeros((len(ranges), len(into) + 16), np.int64)  # on separate cache lines
        calls = [(*span, *args, own) for span, own in zip(ranges, tallies, strict=True)]
        self.together(function, calls)
        into += tallies[:, : len(into)].sum(axis=0)


def even_ranges(count: int, parts: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))
