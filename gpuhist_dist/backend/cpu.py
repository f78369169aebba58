"""The CPU back end."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend.arrays import Array, to_host
from gpuhist_dist.backend.base import Check, Work
from gpuhist_dist.backend.kernels.cpu import CpuKernels
from gpuhist_dist.host_memory import free_host_bytes


class CpuBackend(CpuKernels):
    def clear(self, array: Array) -> None:
        array.reshape(-1).view(np.uint8).fill(0)

    def asarray(self, array: Array) -> Array:
        return to_host(array)

    def write(self, target: Array, source: NDArray[Any]) -> None:
        target[...] = source

    def start_read(self, array: Array) -> Callable[[Check], NDArray[Any]]:
        copy = array.copy()
        return lambda check: copy

    def wait(self, check: Check = lambda: None) -> None:
        check()

    def record(self, work: Work) -> Work:
        return work

    def free_bytes(self) -> int:
        return free_host_bytes()
