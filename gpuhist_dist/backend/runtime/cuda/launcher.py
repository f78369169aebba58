"""What the launch functions know of a GPU: its limits, and how to start a kernel."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.base import Backend

Defines = tuple[tuple[str, Any], ...]


class CudaLauncher(Backend, ABC):
    name = "cuda"
    max_streams = 8  # by default CUDA opens no more queues to a GPU than this

    def __init__(self, multiprocessors: int, threads: int, shared_bytes: int) -> None:
        self.multiprocessors = multiprocessors
        self._threads = threads  # the most that a multiprocessor holds
        self.shared_bytes = shared_bytes  # the most that one block may ask for
        # While a graph is recorded, by id: a tuple, which keeps that id its own, and its struct.
        self._structs: dict[int, tuple[Any, Any]] = {}

    def launch(
        self,
        kernel: str,
        grid: int | tuple[int, int],
        block: int,
        *args: Any,
        shared: int = 0,
        **defines: Any,
    ) -> None:
        """Start "file.name", compiled with the given macros.

        An array becomes a pointer, None or an empty one null, an int or bool an i64, a float a
        double, a NumPy scalar itself, and a named tuple of records.py its struct.
        """
        file, name = kernel.split(".")
        blocks = grid if isinstance(grid, tuple) else (grid, 1)
        if blocks[0] and blocks[1]:
            packed = tuple(map(self._pack, args))
            self._start(file, name, tuple(defines.items()), blocks, block, shared, packed)

    def grid(self, count: int, block: int = 256) -> int:
        """Blocks for a `FOR_EACH` loop over `count` items: enough to fill the device."""
        return min(-(-count // block), self.multiprocessors * (self._threads // block))

    def as_records(self, words: Array, record: np.dtype) -> Array:
        return words.reshape(-1, record.itemsize // 8)

    def _pack(self, arg: Any) -> Any:
        if known := self._structs.get(id(arg)):
            return known[1]
        if isinstance(arg, np.generic):
            return arg
        if isinstance(arg, int):
            return np.int64(arg)
        if isinstance(arg, float):
            return np.float64(arg)
        if isinstance(arg, tuple):
            words = [field if isinstance(field, int) else self._address(field) for field in arg]
            struct = np.array(words, np.int64).view(f"V{8 * len(words)}")
            if self.recording:
                self._structs[id(arg)] = arg, struct
            return struct
        return np.int64(0 if arg is None else self._address(arg))

    @abstractmethod
    def _address(self, array: Array) -> int: ...

    @abstractmethod
    def _start(
        self,
        file: str,
        name: str,
        defines: Defines,
        grid: tuple[int, int],
        block: int,
        shared: int,
        args: tuple[Any, ...],
    ) -> None: ...
