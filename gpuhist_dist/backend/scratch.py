"""Working memory for models that take turns, such as folds."""

import math
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from gpuhist_dist.backend.arrays import Array

# The next model may have a few more rows than the first.
SPARE_SHARE = 1 / 32


class Scratch:
    """Each model's first request gets the first buffer, its second the second, and so on."""

    def __init__(self, xp: ModuleType) -> None:
        self._xp = xp
        self._buffers: dict[int, Array] = {}
        self._requests = 0

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def begin_model(self) -> None:
        self._requests = 0

    def take(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        count, number = math.prod(shape), self._requests
        words = -(-count * np.dtype(dtype).itemsize // 8)
        self._requests += 1
        if not words:
            return self._xp.empty(shape, dtype)
        if len(self._buffers.get(number, ())) < words:  # earlier models keep the smaller one
            self._buffers[number] = self._xp.empty(int(words * (1 + SPARE_SHARE)), np.int64)
        return self._buffers[number].view(dtype)[:count].reshape(shape)
