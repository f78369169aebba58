"""The signal, set from any thread, that tells a rank to stop."""

import copy
import threading
from collections.abc import Callable

from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.errors import CollectiveError

# The reason of a rank that stops only because another has, or the client.
ATTEMPT_OVER = "the attempt is over"


class Interrupted(CollectiveError):
    """A group that was working has stopped, so that another attempt may well succeed."""

    def __init__(self, message: str, silent: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.silent = silent  # the ranks that were no longer heard


class AbortSignal:
    """Keeps the first error that it is given, since later ones are usually its consequences."""

    def __init__(self) -> None:
        self.error: CollectiveError | None = None
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], None]] = []

    def check(self) -> None:
        if self.error is not None:
            # The stored error must gain no traceback, which would keep a rank's buffers alive.
            raise copy.copy(self.error)

    def set(self, error: CollectiveError) -> None:
        with self._lock:
            self.error = self.error or error
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def on_set(self, callback: Callable[[], None]) -> None:
        """Have the thread that sets the signal call `callback`, which must not block."""
        with self._lock:
            self._callbacks.append(callback)
        if self.error is not None:
            self.set(self.error)


class AbortableSingleRank(SingleRank):
    """A group of one that can still be cancelled."""

    def __init__(self, abort: AbortSignal) -> None:
        self._abort_signal = abort

    def check(self) -> None:
        self._abort_signal.check()
