"""The results that a long task has so far, which its client takes before the task ends.

One compressed file is read by one task. Without this it would show no progress, and all of its
predictions would be in memory at once.
"""

import asyncio
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from distributed import Client, Future
from distributed.utils import thread_state

POLL_SECONDS = 1.0

_outboxes: dict[Any, "Outbox"] = {}  # by the key of the running task


class Outbox:
    """A task's results by their positions, which are the same if Dask runs the task again."""

    def __init__(self) -> None:
        self._results: dict[int, Any] = {}
        self._lock = threading.Lock()

    def put(self, position: int, result: Any) -> None:
        with self._lock:
            self._results[position] = result

    def since(self, position: int) -> dict[int, Any]:
        """Results are dropped only here, once the client has asked for later ones."""
        with self._lock:
            self._results = {at: one for at, one in self._results.items() if at >= position}
            return dict(self._results)


@contextlib.contextmanager
def task_outbox() -> Iterator[Outbox]:
    outbox = _outboxes[thread_state.key] = Outbox()
    try:
        yield outbox
    finally:
        _outboxes.pop(thread_state.key, None)


async def poll(client: Client, task: Future, position: int) -> dict[int, Any]:
    """Wait until the running task has results from this position on. The caller sets a deadline."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        with contextlib.suppress(OSError):  # Dask runs a lost worker's task again
            running = await client.scheduler.processing()
            if workers := [worker for worker, keys in running.items() if task.key in keys]:
                replies = await client.run(
                    _since, task.key, position, workers=workers, asynchronous=True
                )
                if results := replies[workers[0]]:
                    return results


def _since(key: Any, position: int) -> dict[int, Any]:
    return _outboxes.get(key, Outbox()).since(position)
