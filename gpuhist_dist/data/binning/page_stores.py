"""Where pages live: in the back end's memory, in pinned host memory, or on disk."""

import itertools
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.base import Check, Upload
from gpuhist_dist.errors import StorageError
from gpuhist_dist.storage import as_storage_errors

Pass = Callable[[], Iterator[Array]]


class PageStore(ABC):
    """Numbered blocks of bytes. Writing a block again keeps its place and size."""

    kind: str

    @abstractmethod
    def write(
        self, backend: Backend, number: int, n_bytes: int, fill: Callable[[Array], None]
    ) -> None:
        """Store what `fill` puts in a block of the back end's memory."""

    @abstractmethod
    def reader(self, backend: Backend, check: Check) -> Pass:
        """Passes over the blocks. Queue all work on a block before taking the next."""


class InMemoryStore(PageStore):
    kind = "off"

    def __init__(self) -> None:
        self._blocks: list[Array] = []

    def write(
        self, backend: Backend, number: int, n_bytes: int, fill: Callable[[Array], None]
    ) -> None:
        if number == len(self._blocks):
            self._blocks.append(backend.empty(n_bytes, np.uint8))
        fill(self._blocks[number])

    def reader(self, backend: Backend, check: Check) -> Pass:
        return self._blocks.__iter__


class PinnedStore(PageStore):
    kind = "host"

    def __init__(self) -> None:
        self._blocks: list[NDArray[np.uint8]] = []

    def write(
        self, backend: Backend, number: int, n_bytes: int, fill: Callable[[Array], None]
    ) -> None:
        if number == len(self._blocks):
            self._blocks.append(backend.pinned_bytes(n_bytes))
        block = backend.empty(n_bytes, np.uint8)
        fill(block)
        backend.download(block, self._blocks[number])

    def reader(self, backend: Backend, check: Check) -> Pass:
        buffers = _double_buffer(backend.empty, [len(block) for block in self._blocks])
        return lambda: _prefetched(backend, buffers, iter(self._blocks), lambda upload: None)


class DiskStore(PageStore):
    """The file has no name, so the system removes it however the process ends."""

    kind = "disk"

    def __init__(self, folder: str | None, expected_bytes: int) -> None:
        with as_storage_errors("cannot write pages", "make room, or set TMPDIR"):
            self._folder, self._expected_bytes = folder or tempfile.gettempdir(), expected_bytes
        self._setting = "cache_prefix" if folder else "TMPDIR"
        self._sizes: list[int] = []
        self._lock = threading.Lock()
        try:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from error
        self._remove = weakref.finalize(self, self._file.raw.close)

    def write(
        self, backend: Backend, number: int, n_bytes: int, fill: Callable[[Array], None]
    ) -> None:
        block, copy = backend.empty(n_bytes, np.uint8), np.empty(n_bytes, np.uint8)
        fill(block)
        backend.download(block, copy)
        self._sizes[number : number + 1] = [n_bytes]
        try:
            self._file.seek(sum(self._sizes[:number]))
            self._file.write(copy.data)
            self._file.flush()
        except OSError as error:
            self._remove()
            raise self._failure(error) from error

    def reader(self, backend: Backend, check: Check) -> Pass:
        buffers = _double_buffer(backend.empty, self._sizes)
        staging = _double_buffer(lambda n_bytes, _: backend.pinned_bytes(n_bytes), self._sizes)
        offsets = [0, *itertools.accumulate(self._sizes)]
        uploads = [Upload()]

        def load(number: int) -> NDArray[np.uint8]:
            block = staging[number % 2][: self._sizes[number]]
            with self._lock:
                try:
                    self._file.seek(offsets[number])
                    if self._file.readinto(block.data) != len(block):
                        raise StorageError(f"the page file in {self._folder} was cut short")
                except OSError as error:
                    raise StorageError(f"cannot read pages in {self._folder}: {error}") from error
            return block

        def staged() -> Iterator[NDArray[np.uint8]]:
            with ThreadPoolExecutor(1, thread_name_prefix="gpuhist-pages") as thread:
                next_block = None
                for number in range(len(self._sizes)):
                    uploads[0].wait(check)  # from the staging buffer that is filled next
                    block = next_block.result() if next_block else load(number)
                    if number + 1 < len(self._sizes):
                        next_block = thread.submit(load, number + 1)
                    yield block

        def started(upload: Upload) -> None:
            uploads[0] = upload

        return lambda: _prefetched(backend, buffers, staged(), started)

    def _failure(self, error: OSError) -> StorageError:
        return StorageError(
            f"cannot write pages to {self._folder}: {error.strerror}. They need about "
            f"{self._expected_bytes:,} bytes; make room, or name another folder in {self._setting}"
        )


def _double_buffer(allocate: Callable[[int, Any], Array], sizes: list[int]) -> list[Array]:
    return [allocate(max(sizes), np.uint8) for _ in sizes[:2]]


def _prefetched(
    backend: Backend,
    buffers: list[Array],
    blocks: Iterator[NDArray[np.uint8]],
    started: Callable[[Upload], None],
) -> Iterator[Array]:
    """Each block's upload begins before the work on the block before it is queued."""
    waiting: list[tuple[Upload, Array]] = []
    for number, block in enumerate(itertools.chain(blocks, [None])):
        if block is not None:
            waiting.append((backend.start_upload(buffers[number % 2], block), buffers[number % 2]))
            started(waiting[-1][0])
        if number:
            upload, buffer = waiting.pop(0)
            upload.precede_work()
            yield buffer
