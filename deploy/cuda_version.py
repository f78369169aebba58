"""Print 12 or 13, whichever CUDA extra this machine's NVIDIA driver can run; or nothing."""

import ctypes
import sys


def driver_version() -> int:
    """The latest major version of CUDA that the driver supports, and 0 without a driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int(0)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


if __name__ == "__main__":
    major = driver_version()
    if major >= 12:
        print(min(major, 13))
    elif major:
        print(f"This NVIDIA driver has CUDA {major}; the GPU needs 12 or later.", file=sys.stderr)
