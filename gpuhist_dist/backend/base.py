"""What a back end offers: memory, kernels, and CUDA graphs of them."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Kernels
from gpuhist_dist.backend.scratch import Scratch

Shape = int | tuple[int, ...]
Check = Callable[[], None]
Work = Callable[[], None]


class Upload:
    """A copy from the host that has been queued."""

    def precede_work(self) -> None:
        """Make work queued from now on wait for the copy."""

    def wait(self, check: Check) -> None:
        """Wait until the source may be overwritten."""


class Backend(AbstractContextManager["Backend"], ABC):
    """All work happens inside `with backend:`, which may be nested.

    On a GPU that selects the device and our stream, and orders it after the caller's stream.
    """

    name: str  # "cpu" or "cuda"
    device_name: str  # whose memory it uses, such as "cpu" or "cuda:0"
    xp: ModuleType  # numpy or cupy: for integer work and copies, since their floats differ
    max_streams = 1  # how many pieces of work can run side by side
    recording = False  # whether `record` is capturing work at present
    _scratch: Scratch | None = None

    @property
    @abstractmethod
    def kernels(self) -> Kernels: ...

    def __exit__(self, *error: object) -> None:
        return None

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self.xp.empty(shape, dtype)

    def scratch(self, shape: Shape, dtype: DTypeLike) -> Array:
        """Like `empty`, for memory that holds nothing between one tree or score and the next."""
        if self._scratch is None:
            return self.empty(shape, dtype)
        return self._scratch.take(shape if isinstance(shape, tuple) else (shape,), dtype)

    @contextmanager
    def sharing(self, scratch: Scratch | None) -> Iterator[None]:
        """For setting up one model, which must never work at once with another of this scratch."""
        if scratch:
            scratch.begin_model()
        self._scratch = scratch
        try:
            yield
        finally:
            self._scratch = None

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self.xp.zeros(shape, dtype)

    def for_this_thread(self) -> "Backend":
        return self

    def records(self, count: int, record: np.dtype) -> Array:
        """Zeroed records of records.py."""
        return self.as_records(self.zeros(count * record.itemsize // 8, np.int64), record)

    def as_records(self, words: Array, record: np.dtype) -> Array:
        return words.view(record)

    def write_records(self, target: Array, source: NDArray[Any]) -> None:
        self.write(as_words(target), as_words(source))

    def on_side_stream(self) -> AbstractContextManager[None]:
        """Work queued in here follows all work so far, and runs beside what follows, until `join`.

        It applies to this class's methods and kernels, and not to calls of `xp`.
        """
        return nullcontext()

    def join(self) -> None:
        """Make work queued from now on wait for the side stream."""

    def side_by_side(self, works: Sequence[Work]) -> None:
        """Queue independent work, on a stream each and with a share of the multiprocessors.

        All of it follows the work so far, and precedes what is queued next. Calls may be nested.
        """
        for work in works:
            work()

    def in_turns(self, works: Sequence[Iterator[None]]) -> None:
        """Like `side_by_side`, for work that is queued in steps, of which each takes one in turn.

        A launch blocks once its stream's queue is full. If that stream were filled first, the
        others would have nothing to run meanwhile.
        """
        self.side_by_side([functools.partial(_run_through, work) for work in works])

    def copy(self, target: Array, source: Array) -> None:
        """Copy between contiguous arrays of ours."""
        target[...] = source

    def start_write(self, target: Array, source: NDArray[Any]) -> None:
        """Like `write`, but the host never waits for the work queued so far."""
        self.write(target, source)

    def pinned_bytes(self, n_bytes: int) -> NDArray[np.uint8]:
        """Host memory that `start_upload` can copy from at full speed."""
        return np.empty(n_bytes, np.uint8)

    def staging_bytes(self, n_bytes: int) -> NDArray[np.uint8]:
        """Like `pinned_bytes` but pooled, for one upload. Hold on to it until that has ended."""
        return np.empty(n_bytes, np.uint8)

    def download(self, source: Array, target: NDArray[np.uint8]) -> None:
        """Copy bytes to the host, and wait. Not for use while a collective is queued."""
        target[:] = source

    def start_upload(self, target: Array, staged: NDArray[np.uint8]) -> "Upload":
        """Copy bytes once the work queued so far is done, beside whatever is queued next."""
        target[: len(staged)] = staged
        return Upload()

    @abstractmethod
    def clear(self, array: Array) -> None:
        """Set a contiguous array's bytes to zero."""

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """A host or device array in this back end's memory; copied only if it is elsewhere."""

    @abstractmethod
    def write(self, target: Array, source: NDArray[Any]) -> None:
        """Copy a host array into a contiguous one of ours, after the work queued so far."""

    @abstractmethod
    def start_read(self, array: Array) -> Callable[[Check], NDArray[Any]]:
        """Queue a copy to the host. The function returned waits for it, polling its argument."""

    def read(self, array: Array, check: Check = lambda: None) -> NDArray[Any]:
        return self.start_read(array)(check)

    @abstractmethod
    def wait(self, check: Check = lambda: None) -> None:
        """Wait for all queued work, calling `check` meanwhile, which raises to give up."""

    @abstractmethod
    def record(self, work: Work) -> Work:
        """Capture `work`, which must neither allocate nor wait, and return what replays it."""

    @abstractmethod
    def free_bytes(self) -> int:
        """How much more memory can be allocated."""


def _run_through(steps: Iterator[None]) -> None:
    for _ in steps:
        pass


def as_words(records: Array) -> Array:
    return records.reshape(-1).view(np.int64)
