"""How the warnings of a task on a worker are kept for the client."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from gpuhist_dist.dask.cluster.releases import check_version
from gpuhist_dist.errors import GPUHistWarning

_sink: ContextVar[Callable[[str], None] | None] = ContextVar("sink", default=None)


@contextlib.contextmanager
def worker_task(client_version: str) -> Iterator[list[str]]:
    """Refuses another release, and collects the warnings that the task is to return."""
    check_version(client_version)
    collected: list[str] = []
    with warnings_to(collected.append):
        yield collected


class WarnOnce:
    """Gives workers' warnings at the client, each text once however many tasks report it."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def __call__(self, text: str, stacklevel: int = 1) -> None:
        if text not in self._given:
            self._given.add(text)
            warnings.warn(text, GPUHistWarning, stacklevel=stacklevel + 1)


class _WarningRouter:
    """Replaces `warnings.showwarning`. `catch_warnings` would not do: threads share it."""

    def __init__(self, show: Callable[..., None]) -> None:
        self.show = show

    def __call__(self, message: Any, category: type[Warning], *rest: Any, **named: Any) -> None:
        sink = _sink.get()
        if sink is not None and issubclass(category, GPUHistWarning):
            sink(str(message))
        else:
            self.show(message, category, *rest, **named)


@contextlib.contextmanager
def warnings_to(sink: Callable[[str], None]) -> Iterator[None]:
    """Hand this thread's GPUHistWarnings to `sink`, since nobody reads a worker's log."""
    if not isinstance(warnings.showwarning, _WarningRouter):
        warnings.showwarning = _WarningRouter(warnings.showwarning)
    # Appended, so that filters of the user's come first. A worker must not stay quiet about a
    # warning because it gave the same one in an earlier fit.
    warnings.simplefilter("always", GPUHistWarning, append=True)
    token = _sink.set(sink)
    try:
        yield
    finally:
        _sink.reset(token)
