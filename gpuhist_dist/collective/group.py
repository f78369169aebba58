"""The interface through which ranks sum integers and exchange a few bytes."""

import json
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpuhist_dist.backend import Array, Backend


class Group(ABC):
    """Ranks that make the same calls in the same order. Every wait in it has a deadline."""

    rank: int
    size: int
    # Whether sums are queued on the back end's stream, so that a CUDA graph can hold them.
    capturable: bool = False
    connect_seconds: float = 0.0  # what its library took to start
    spared_bytes: int = 0  # of the buffers summed so far, which packing has kept off the links

    @abstractmethod
    def allreduce(self, buffer: Array) -> None:
        """Replace a contiguous int64 array of the back end by its wrapping sum over the ranks."""

    @abstractmethod
    def allgather(self, payload: bytes) -> list[bytes]:
        """Every rank's payload, in rank order."""

    @abstractmethod
    def check(self) -> None:
        """Raise if a peer has failed or the run was cancelled. Cheap: waits poll it."""

    def reduce_scatter(self, buffer: Array) -> None:
        """Like `allreduce`, but only this rank's 1/size of the buffer need end up summed."""
        self.allreduce(buffer)

    def gather_json(self, value: Any) -> list[Any]:
        return [json.loads(payload) for payload in self.allgather(json.dumps(value).encode())]

    def all(self, own: bool) -> bool:
        """Whether it holds on every rank. A rank must not decide alone how it queues its sums."""
        return bool(own) if self.size == 1 else all(self.gather_json(bool(own)))

    def locate(self, n_rows: int) -> tuple[int, int]:
        """The number of this rank's first row among all ranks' rows, and the total of those."""
        counts = [n_rows] if self.size == 1 else self.gather_json(n_rows)
        return sum(counts[: self.rank]), sum(counts)

    def concatenate(self, backend: Backend, part: Array) -> Array:
        """All ranks' arrays joined along the first axis, without leaving the device."""
        if self.size == 1:
            return part
        start, length = self.locate(len(part))
        shape = (length, *part.shape[1:])
        cells = int(np.prod(shape))
        # An all-gather as a sum: each rank fills its own rows and leaves the rest zero, so that
        # [a, 0] + [0, b] = [a, b]. Only one rank sets each byte, so the sum never carries.
        words = backend.zeros(-(-cells * part.itemsize // 8), np.int64)
        whole = words.view(part.dtype)[:cells].reshape(shape)
        whole[start : start + len(part)] = part
        if cells:
            self.allreduce(words)
            backend.wait(self.check)
        return whole


class SingleRank(Group):
    """A group of one, which has nothing to do."""

    rank = 0
    size = 1
    capturable = True

    def allreduce(self, buffer: Array) -> None:
        pass

    def allgather(self, payload: bytes) -> list[bytes]:
        return [payload]

    def check(self) -> None:
        pass
