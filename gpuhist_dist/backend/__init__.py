"""The two back ends: CUDA kernels launched by CuPy, and their Numba twins."""

import functools
import importlib.util

from gpuhist_dist.backend.arrays import Array, on_device, to_host
from gpuhist_dist.backend.base import Backend
from gpuhist_dist.errors import DeviceError

__all__ = ["Array", "Backend", "gpu_problem", "on_device", "open_backend", "to_host", "uses_gpu"]


@functools.cache
def gpu_problem() -> str | None:
    """Why this process cannot use a GPU, or None if it can."""
    try:
        if not importlib.util.find_spec("cuda.core"):
            raise ImportError(name="cuda.core")
        import cupy
    except ImportError as error:
        return (
            f"{error.name or 'cupy'} cannot be imported; install the CUDA extra, "
            "with pip install '.[cuda13]' or '.[cuda12]' in a clone"
        )
    try:
        return None if cupy.cuda.runtime.getDeviceCount() else "CUDA finds no device"
    except RuntimeError as error:
        return f"CUDA reports {error}"


def uses_gpu(device: str) -> bool:
    """Whether a value of the `device` parameter means a GPU. Raises if it names an absent one."""
    if device in ("auto", "cpu"):
        return device == "auto" and not gpu_problem()
    if problem := gpu_problem():
        raise DeviceError(f"device={device!r} needs a usable GPU, but {problem}")
    return True


def open_backend(device: str = "auto", nthread: int = 0) -> Backend:
    """The back end for a value of the `device` parameter."""
    if not uses_gpu(device):
        from gpuhist_dist.backend.cpu import CpuBackend

        return CpuBackend(nthread)
    from gpuhist_dist.backend.cuda import cuda_backend

    _, _, ordinal = device.partition(":")
    return cuda_backend(int(ordinal) if ordinal else None)
