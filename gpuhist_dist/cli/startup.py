"""What shortens the start of a command that does its work in its own process."""

import contextlib
import ctypes
import sys
import threading
from typing import Any


def start_cuda(device: str, workers: int | None) -> None:
    """Start the driver in a thread, and make the GPU's context if the job will use only one.

    That takes about as long as the imports do. It goes through ctypes, which needs none of them and
    releases the GIL. Any failure is left for CuPy to meet again, and to report.
    """

    def start() -> None:
        with contextlib.suppress(OSError):
            driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
            if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
                return
            ordinal = device.partition(":")[2]
            if (workers or (1 if ordinal else count.value)) == 1:
                driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), int(ordinal or 0))

    threading.Thread(target=start, name="gpuhist-start-cuda").start()


def gpu_count() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *details: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def keep_pandas_unloaded() -> None:
    """Arrow imports pandas at its first conversion, only to know pandas' types if it meets them.

    It tries once, so it is refused once here. It then has no `to_pandas` in this process.
    """
    import pyarrow as pa

    if "pandas" not in sys.modules:
        sys.meta_path.insert(0, _NoPandas)
        try:
            pa.array([0]).to_numpy()
        finally:
            sys.meta_path.remove(_NoPandas)
