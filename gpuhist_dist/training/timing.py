"""Where a run's time and memory go, for `verbosity=2`."""

import collections
import contextlib
import resource
import time
from collections.abc import Iterator, Mapping
from typing import Any

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group

UNTIMED = contextlib.nullcontext()
MIB = 2**20


class PhaseTimer:
    """`with timer("phase"):` waits for the work queued inside and times it, if `enabled`."""

    def __init__(self, backend: Backend, group: Group, enabled: bool) -> None:
        self._backend, self._group, self.enabled = backend, group, enabled
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._free_at_start = self._min_free = backend.free_bytes() if enabled else 0

    def __call__(self, phase: str) -> contextlib.AbstractContextManager[None]:
        return self._timed(phase) if self.enabled else UNTIMED

    @contextlib.contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._backend.wait(self._group.check)
        first = phase not in self._seconds
        self._seconds[phase] += time.perf_counter() - began
        if first:  # later rounds allocate nothing new
            self._min_free = min(self._min_free, self._backend.free_bytes())

    def report(self, figures: Mapping[str, Any]) -> list[str]:
        """Lines about this rank, ending with the grower's own figures."""
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        rows = {f"time in {phase}": f"{took:.3f} s" for phase, took in self._seconds.items()}
        rows["peak host memory of the process"] = f"{resident / MIB:,.0f} MiB"
        if self._backend.name == "cuda":
            taken = self._free_at_start - self._min_free
            rows["peak GPU memory between phases"] = f"{taken / MIB:,.0f} MiB"
        for name, value in figures.items():
            rows[name.replace("_", " ")] = f"{value:,}" if isinstance(value, int) else str(value)
        group = self._group
        heading = f"Rank {group.rank} of {group.size}, on {self._backend.device_name}:"
        return [heading, *(f"  {name:<34}{text:>16}" for name, text in rows.items())]
