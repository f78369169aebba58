"""Launches predict.cu."""

from typing import Any

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.packed import PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

THREAD_BITS, IN_FLIGHT = 10, 4
THREADS = 1 << THREAD_BITS
SECTOR_BITS = 3  # a sector of global memory holds 8 values
TEAM_BYTES = 4 * THREADS * IN_FLIGHT  # the values that threads of one row exchange
# Shared memory comes out of the L1 cache, which has to keep the trees being walked.
CACHE_SHARE = 1 / 16
# Read in place, a row costs 32 bytes for each node visited; copied, 4 bytes for each column.
MAX_COLUMNS_PER_STEP = 8
BLOCKS_PER_MULTIPROCESSOR = 128  # not at once: many short blocks end more evenly


def add_margins(
    gpu: CudaLauncher, rows: RawRows, forest: PackedForest, margins: Array, first_row: int
) -> None:
    args = margins[:, first_row:], margins.shape[1], None
    launch_walk(gpu, "predict.walk_forest", rows, forest, *args)


def find_leaves(gpu: CudaLauncher, rows: RawRows, forest: PackedForest, leaves: Array) -> None:
    launch_walk(gpu, "predict.walk_forest", rows, forest, None, 0, leaves)


def launch_walk(
    gpu: CudaLauncher, kernel: str, rows: RawRows, forest: PackedForest, *args: Any
) -> None:
    """Start a kernel that is built on walk.cuh. `args` follow the rows, forest and tile's shape."""
    # Short tiles spread a few rows over the whole device. Spare threads then take other trees.
    tile_bits = min(THREAD_BITS, (rows.n_rows // gpu.multiprocessors).bit_length())
    room = int(gpu.shared_bytes * (1 - CACHE_SHARE)) - TEAM_BYTES
    fitting = max(room, 0) // (4 * forest.n_slots)
    tiled = (
        not rows.sparse and fitting >= 4 and forest.n_slots <= MAX_COLUMNS_PER_STEP * forest.steps
    )
    if tiled:
        tile_bits = min(tile_bits, fitting.bit_length() - 1)
    by_row = abs(rows.column_stride) < abs(rows.row_stride)
    gpu.launch(
        kernel,
        min(-(-rows.n_rows >> tile_bits), BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors),
        THREADS,
        *(rows, forest, 1 << tile_bits, SECTOR_BITS * by_row, *args),
        shared=TEAM_BYTES * (tile_bits < THREAD_BITS) + tiled * (4 * forest.n_slots << tile_bits),
        TILED=int(tiled),
        WIDE=forest.wide,
        CATEGORICAL=int(len(forest.sets) > 0),
    )
