"""Who gets which workers. The scheduler's coordinator and the service's queue both ask here.

There is no I/O, clock or Dask in this file, so any order of events can be replayed in a test.
"""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple


class Allocation(NamedTuple):
    workers: tuple[str, ...]
    exclusive: bool  # it has the whole cluster, with any worker that joins later


def allocate(
    max_workers: int | None,
    cluster: Sequence[str],
    held: Collection[Allocation],
    paused: Collection[str] = (),
    takes_fewer: bool = False,
) -> Allocation | None:
    """Workers for one request, or None if it must wait. `max_workers=None` asks for all.

    A request gets all its workers at once, so two can never each wait for the other's. With
    `takes_fewer` it gets those that are free, if any is.
    """
    if held and (max_workers is None or any(each.exclusive for each in held)):
        return None
    running = [worker for worker in cluster if worker not in paused]
    count = min(max_workers or len(running), len(running))
    taken = {worker for each in held for worker in each.workers}
    free = [worker for worker in running if worker not in taken]
    # A holder that has lost a worker is about to restart, and needs a replacement.
    reserved = len(taken.difference(cluster))
    if takes_fewer:
        count = min(count, len(free) - reserved)
    if not 0 < count <= len(free) - reserved:
        return None
    return Allocation(tuple(free[:count]), exclusive=max_workers is None)


class WorkerRequest(NamedTuple):
    client: str
    max_workers: int | None
    preferred: Sequence[str] = ()  # taken first, in this order, as far as they are free
    takes_fewer: bool = False


class WorkerQueue:
    """Requests by name. The client that was served longest ago goes next, with its oldest request.

    While that request waits, none overtakes it, so a large one is never starved.
    """

    def __init__(self) -> None:
        self.waiting: dict[str, WorkerRequest] = {}
        self.held: dict[str, Allocation] = {}
        self._last_served: dict[str, int] = {}
        self._grants = itertools.count(1)

    def request(self, name: str, client: str, max_workers: int | None, **options: Any) -> None:
        self.waiting[name] = WorkerRequest(client, max_workers, **options)

    def release(self, name: str) -> None:
        """Give back a request's workers, or withdraw it if it still waits."""
        self.waiting.pop(name, None)
        self.held.pop(name, None)

    def forget_client(self, client: str) -> None:
        self._last_served.pop(client, None)

    def grant(self, cluster: Sequence[str], paused: Collection[str] = ()) -> dict[str, Allocation]:
        """Serve the requests that can be served now, and return those."""
        granted = {}
        while self.waiting:
            name, request = min(
                self.waiting.items(), key=lambda item: self._last_served.get(item[1].client, 0)
            )
            position = {worker: index for index, worker in enumerate(request.preferred)}
            ordered = sorted(cluster, key=lambda worker: position.get(worker, len(position)))
            allocation = allocate(
                request.max_workers, ordered, self.held.values(), paused, request.takes_fewer
            )
            if allocation is None:
                break
            del self.waiting[name]
            self._last_served[request.client] = next(self._grants)
            self.held[name] = granted[name] = allocation
        return granted
