"""Launches tables.cu."""

from collections.abc import Sequence

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

MAX_ARRAYS = 4
MAX_BLOCKS = 64


def copy_next_row(gpu: CudaLauncher, table: Array, arrays: Sequence[Array], to_table: bool) -> None:
    lengths, unused = [len(array) for array in arrays], [0] * (MAX_ARRAYS - len(arrays))
    grid = min(-(-max(lengths) // 256), MAX_BLOCKS)
    struct = (*arrays, *unused, *lengths, *unused)
    gpu.launch("tables.copy_next_row", grid, 256, table, struct, sum(lengths), to_table)
