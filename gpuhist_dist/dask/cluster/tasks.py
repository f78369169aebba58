"""What every task of ours does on a worker: check versions, and keep warnings for the client."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from distributed import get_worker

from gpuhist_dist import version
from gpuhist_dist.errors import CollectiveError, GPUHistWarning

_sink: ContextVar[Callable[[str], None] | None] = ContextVar("sink", default=None)


def refuse_other_version(who: str, release: str, client_version: str = version.__version__) -> None:
    if release != client_version:
        raise CollectiveError(
            f"{who} has gpuhist_dist {release}, but the client has {client_version}; "
            "install the same release everywhere"
        )


def check_version(client_version: str) -> None:
    refuse_other_version(f"worker {get_worker().address}", version.__version__, client_version)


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
