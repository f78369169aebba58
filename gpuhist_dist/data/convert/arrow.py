"""Arrow's buffers as NumPy views. Arrow's own `to_numpy` and `array` would import pandas."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.backend.chunks import Chunk

ROWS_PER_TASK = 1 << 18
MIN_CHUNK_ROWS = 4096  # shorter chunks cost more to handle in Python than to join


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """The stored values of numbers or times, whether or not they are null."""
    kind = array.type
    letter = "f" if pa.types.is_floating(kind) else "iu"[pa.types.is_unsigned_integer(kind)]
    dtype = np.dtype(f"{letter}{kind.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def to_arrow(values: NDArray[Any]) -> pa.Array:
    kind, data = pa.from_numpy_dtype(values.dtype), pa.py_buffer(values)
    return pa.Array.from_buffers(kind, len(values), [None, data])


def arrow_chunks(cells: pa.ChunkedArray) -> list[Chunk]:
    many = cells.num_chunks > max(1, len(cells) // MIN_CHUNK_ROWS)
    return [_chunk(array) for array in ([pa.concat_arrays(cells.chunks)] if many else cells.chunks)]


def _chunk(array: pa.Array) -> Chunk:
    if not array.null_count:
        return Chunk(to_numpy(array))
    byte, bit = divmod(array.offset, 8)
    validity = np.frombuffer(array.buffers()[0], np.uint8, (bit + len(array) + 7) // 8, byte)
    return Chunk(to_numpy(array), validity, bit)
