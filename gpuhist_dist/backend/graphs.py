"""Work that is recorded in a CUDA graph the first time, and replayed from then on."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from gpuhist_dist.backend.base import Backend, Work


class Graphs:
    """A replay runs no Python, so recorded work must find all that varies in device memory."""

    def __init__(self, backend: Backend, record: Callable[[Work], Work] | None = None) -> None:
        self._backend, self._record = backend, record or backend.record
        self._recorded: dict[Hashable, Work] = {}

    def run(self, work: Callable[..., None], *args: Any, capturable: bool) -> None:
        """Queue `work(*args)`. While a larger piece of work is recorded, it is part of that."""
        if not capturable or self._backend.recording:
            work(*args)
            return
        key = work.__name__, args
        if key not in self._recorded:
            self._recorded[key] = self._record(functools.partial(work, *args))
        self._recorded[key]()

    def clear(self) -> None:
        """NCCL cannot destroy a communicator while a graph uses it."""
        self._recorded.clear()
