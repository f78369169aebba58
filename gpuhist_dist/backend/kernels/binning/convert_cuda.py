"""Stages chunks in pinned memory, uploads them in one copy, and launches convert.cu."""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend import streams
from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.chunks import Chunk
from gpuhist_dist.backend.records import StagedChunk
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

# The types that the kernel reads. Staging casts any other, such as float16, to the first.
TYPES = [np.dtype(name) for name in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
TYPE_NUMBERS = {dtype: number for number, dtype in enumerate(TYPES)} | {np.dtype(bool): 6}
ALIGNMENT = 16
MAX_BLOCKS_IN_Y = 1024


def convert_chunks(
    gpu: CudaLauncher, chunks: Sequence[Chunk], missing: np.float32, cells: Array
) -> None:
    records = np.empty(len(chunks), StagedChunk)
    buffers: list[tuple[int, np.dtype, Array]] = [(0, np.dtype(np.uint8), records.view(np.uint8))]
    n_bytes, first_cell = records.nbytes, 0

    def append(buffer: Array | None, dtype: np.dtype | None = None) -> int:
        nonlocal n_bytes
        if buffer is None:
            return 0
        start, dtype = n_bytes + -n_bytes % ALIGNMENT, buffer.dtype if dtype is None else dtype
        buffers.append((start, dtype, buffer))
        n_bytes = start + len(buffer) * dtype.itemsize
        return start

    for number, (values, validity, first_bit, table) in enumerate(chunks):
        kind = TYPE_NUMBERS.get(values.dtype, 0)
        starts = append(values, TYPES[kind]), append(validity), append(table)
        records[number] = *starts, first_bit, kind, first_cell, len(values)
        first_cell += len(values)

    staged = gpu.staging_bytes(n_bytes)
    with np.errstate(over="ignore"):
        for start, dtype, buffer in buffers:
            np.ndarray(len(buffer), dtype, staged, start)[...] = buffer
    down = min(len(chunks), MAX_BLOCKS_IN_Y)
    grid = -(-gpu.grid(len(cells)) // down), down
    gpu.launch(
        "convert.convert_chunks", grid, 256, gpu.asarray(staged), len(chunks), missing, cells
    )
    streams.finish(cells)  # before another thread is given the staging buffer
