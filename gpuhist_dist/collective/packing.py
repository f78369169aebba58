"""Sends large sums in the fewest bits that cannot overflow, for links that are slower than that.

A buffer is cut into *runs*: the gradients, or the hessians, of up to 1,024 adjacent bins, which
mostly belong to one node. The ranks first sum each run's least and greatest values. That bounds
the run's sums, and so gives the width of its fields. Low bits that are zero on every rank, as a
constant hessian's are, are left out. Nothing is rounded, so any int64 buffer gets the same sums.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group

SEGMENT_WORDS = 2048  # two runs, interleaved
FIRST, COUNT, SHIFT, WIDTH, FIRST_PACKED = range(5)  # the fields of packing.cu's `Run`
# Bounds this far apart mark a run that is too wide to pack.
MAX_SPAN = 1 << 51


class PackingGroup(Group):
    """It is not capturable, since the host reads the bounds before each packed sum."""

    def __init__(self, group: Group, backend: Backend, min_bytes: int) -> None:
        self._group, self._backend, self._min_bytes = group, backend, min_bytes
        self.rank, self.size = group.rank, group.size
        self._payload = 64 - max(1, (group.size - 1).bit_length())  # the rest takes the carries

    def allreduce(self, buffer: Array) -> None:
        self._sum(self._group.allreduce, buffer, 1)

    def reduce_scatter(self, buffer: Array) -> None:
        self._sum(self._group.reduce_scatter, buffer, self.size)

    def allgather(self, payload: bytes) -> list[bytes]:
        return self._group.allgather(payload)

    def concatenate(self, backend: Backend, part: Array) -> Array:
        return self._group.concatenate(backend, part)

    def check(self) -> None:
        self._group.check()

    def _sum(self, collective: Callable[[Array], None], buffer: Array, parts: int) -> None:
        if buffer.nbytes < max(self._min_bytes, 1) or buffer.size % (2 * parts):
            collective(buffer)
            return
        backend, words = self._backend, buffer.reshape(-1)
        runs = _runs_of(len(words), parts).copy()
        table = backend.asarray(runs)
        own, summed = self._bound(words, table)
        self.spared_bytes -= summed.nbytes
        part_words = self._lay_out(runs, backend.read(summed, self.check), parts)
        if part_words is None or part_words * parts >= len(words):
            collective(buffer)
            return
        backend.write(table, runs)
        packed = backend.zeros(part_words * parts, np.int64)
        backend.kernels.pack_runs(words, table, own, self._payload, packed)
        collective(packed)
        per_part = len(runs) // parts
        ours = slice(self.rank % parts * per_part, (self.rank % parts + 1) * per_part)
        backend.kernels.unpack_runs(packed, table[ours], summed[ours], self._payload, words)
        self.spared_bytes += words.nbytes - packed.nbytes

    def _bound(self, words: Array, runs: Array) -> tuple[Array, Array]:
        """This rank's bounds of each run, and their sums. After them, each rank has a row with
        the bits that are set in any of its gradients, and in any of its hessians."""
        own = self._backend.zeros((len(runs) + self.size, 2), np.int64)
        self._backend.kernels.bound_runs(words, runs, own, own[len(runs) + self.rank])
        summed = own.copy()
        self._group.allreduce(summed.reshape(-1))
        return own, summed

    def _lay_out(
        self, runs: NDArray[np.int64], summed: NDArray[np.int64], parts: int
    ) -> int | None:
        """Complete the runs. Returns the packed length of a part, unless a run is too wide."""
        low, high = summed[: len(runs)].T
        if (high - low).max() >= MAX_SPAN:
            return None
        for lane, bits in enumerate(np.bitwise_or.reduce(summed[len(runs) :]).tolist()):
            runs[lane::2, SHIFT] = max(0, (bits & -bits).bit_length() - 1)
        _, runs[:, WIDTH] = np.frexp((high - low) >> runs[:, SHIFT])
        lengths = -(-runs[:, COUNT] * runs[:, WIDTH] // self._payload).reshape(parts, -1)
        ends = lengths.cumsum(axis=1)
        part_words = int(ends.max())
        runs[:, FIRST_PACKED] = (ends - lengths + part_words * np.arange(parts)[:, None]).ravel()
        return part_words


@functools.lru_cache(64)
def _runs_of(n_words: int, parts: int) -> NDArray[np.int64]:
    part_words = n_words // parts
    starts = np.arange(0, part_words, SEGMENT_WORDS)
    runs = np.zeros((parts, len(starts), 2, 5), np.int64)
    runs[..., FIRST] = (part_words * np.arange(parts)[:, None] + starts)[..., None] + [0, 1]
    runs[..., COUNT] = np.minimum(part_words - starts, SEGMENT_WORDS)[:, None] // 2
    return runs.reshape(-1, 5)
