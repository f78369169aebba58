"""Launches shap.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.packed import PackedCovers, PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

THREADS = 128
MAX_BLOCKS_IN_Y = 65_535
MIN_STACK_DEPTH = 16  # so that all usual depths share one compilation


def gather_columns(gpu: CudaLauncher, rows: RawRows, forest: PackedForest, values: Array) -> None:
    gpu.launch("shap.gather_columns", gpu.grid(values.size), 256, rows, forest, values)


def add_shap(
    gpu: CudaLauncher,
    forest: PackedForest,
    covers: PackedCovers,
    values: Array,
    sums: Array,
    pairs: bool,
) -> None:
    # The driver reserves a stack for every thread that could run, so it is kept short.
    depth = max(MIN_STACK_DEPTH, 1 << (covers.depth - 1).bit_length())
    shape = {"POINTS": covers.n_points, "DEPTH": depth, "PAIRS": int(pairs)}
    _over_trees(gpu, "shap.add_shap", forest, covers, values, sums, **shape)


def add_path_changes(
    gpu: CudaLauncher, forest: PackedForest, covers: PackedCovers, values: Array, sums: Array
) -> None:
    _over_trees(gpu, "shap.add_path_changes", forest, covers, values, sums)


def write_shap(
    gpu: CudaLauncher,
    forest: PackedForest,
    covers: PackedCovers,
    sums: Array,
    starts: Array,
    results: Array,
) -> None:
    args = forest, covers, sums, starts, len(results), results.shape[2], results.ndim == 4, results
    gpu.launch("shap.write_shap", gpu.grid(starts.size * forest.n_slots), 256, *args)


def _over_trees(
    gpu: CudaLauncher,
    kernel: str,
    forest: PackedForest,
    covers: PackedCovers,
    values: Array,
    sums: Array,
    **defines: int,
) -> None:
    n_rows = values.shape[1]
    grid = -(-n_rows // THREADS), min(forest.n_trees, MAX_BLOCKS_IN_Y)
    defines |= {"WIDE": forest.wide, "CATEGORICAL": int(len(forest.sets) > 0)}
    gpu.launch(kernel, grid, THREADS, forest, covers, values, n_rows, sums, **defines)
