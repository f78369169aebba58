"""Arrays that may be on the host or on a GPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = Any  # a NumPy or a CuPy array


def on_device(array: Array) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: Array) -> NDArray[Any]:
    return array.get() if on_device(array) else np.asarray(array)
