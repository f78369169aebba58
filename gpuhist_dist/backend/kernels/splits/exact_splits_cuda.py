"""Launches exact_splits.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import SortedColumns, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

WARPS = 8


def label_rows(
    gpu: CudaLauncher, tree: TreeState, pairs: Array, positions: Array, labels: Array
) -> None:
    args = tree, pairs, positions, len(pairs), labels
    gpu.launch("exact_splits.label_rows", gpu.grid(len(pairs)), 256, *args)


def scan_columns(
    gpu: CudaLauncher,
    tree: TreeState,
    columns: SortedColumns,
    labels: Array,
    in_tree: Array,
    found: Array,
    tasks: int,
) -> None:
    chunks = columns.chunks, len(columns.chunks)
    sweep = tree, *chunks, columns.ranks, columns.rows, labels, in_tree, tasks, columns.running
    grid = -(-len(columns.chunks) // WARPS)
    gpu.launch("exact_splits.sweep_chunks", grid, 32 * WARPS, *sweep, None, None)
    join = tree, *chunks, tasks, columns.running, columns.totals
    gpu.launch("exact_splits.join_chunks", gpu.grid(len(columns.chunks) * tasks, 128), 128, *join)
    gpu.launch("exact_splits.sweep_chunks", grid, 32 * WARPS, *sweep, columns.totals, found)
