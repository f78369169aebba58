"""Counts a group's collectives and their bytes, including those that a CUDA graph replays."""

from collections.abc import Callable

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group


class CountingGroup(Group):
    def __init__(self, group: Group, backend: Backend) -> None:
        self._group, self._backend = group, backend
        self.rank, self.size, self.capturable = group.rank, group.size, group.capturable
        self._calls = self._bytes = 0
        self.postponed: list[Array] | None = None  # if a list, it gets the buffers to be summed

    def allreduce(self, buffer: Array) -> None:
        if self.postponed is None:
            self._send(self._group.allreduce, buffer)
        else:
            self.postponed.append(buffer)

    def reduce_scatter(self, buffer: Array) -> None:
        self._send(self._group.reduce_scatter, buffer)

    def _send(self, collective: Callable[[Array], None], buffer: Array) -> None:
        if self.size > 1:
            self._calls += 1
            spared = self._group.spared_bytes
            collective(buffer)
            self._bytes += buffer.nbytes - (self._group.spared_bytes - spared)

    def allgather(self, payload: bytes) -> list[bytes]:
        return self._group.allgather(payload)

    def concatenate(self, backend: Backend, part: Array) -> Array:
        return self._group.concatenate(backend, part)

    def check(self) -> None:
        self._group.check()

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        before = self._calls, self._bytes
        replay = self._backend.record(work)
        calls, n_bytes = self._calls - before[0], self._bytes - before[1]
        self._calls, self._bytes = before

        def replay_and_count() -> None:
            self._calls += calls
            self._bytes += n_bytes
            replay()

        return replay_and_count

    def totals(self) -> dict[str, int | str]:
        return {"collectives": self._calls, "bytes_all-reduced": self._bytes}
