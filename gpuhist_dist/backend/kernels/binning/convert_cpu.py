"""Casts and recodes chunks of columns to float32.

This twin is plain NumPy, whose casts need no GIL, so that a matrix can take its copy of a frame
without loading Numba.
"""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.chunks import Chunk


def convert_chunks(chunks: Sequence[Chunk], missing: np.float32, cells: Array) -> None:
    end = 0
    for chunk in chunks:
        begin, end = end, end + len(chunk.values)
        own = cells[begin:end]
        if chunk.table is not None:
            indices = chunk.filled(-1, np.intp).astype(np.intp, copy=False)
            chunk.table.take(indices, out=own, mode="wrap")
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            own[...] = chunk.values
        if missing == missing:
            np.putmask(own, own == missing, np.nan)
        if chunk.validity is not None:
            np.putmask(own, chunk.nulls(), np.nan)
