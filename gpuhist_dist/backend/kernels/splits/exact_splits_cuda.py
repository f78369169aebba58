"""Launches exact_splits.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import SortedColumns, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

WARPS = 8


def pack_row_states(
    gpu: CudaLauncher, tree: TreeState, gpairs: Array, positions: Array, row_states: Array
) -> None:
    args = tree, gpairs, positions, len(gpairs), row_states
    gpu.launch("exact_splits.pack_row_states", gpu.grid(len(gpairs)), 256, *args)


def evaluate_exact(
    gpu: CudaLauncher,
    tree: TreeState,
    columns: SortedColumns,
    row_states: Array,
    in_tree: Array,
    candidates: Array,
    max_frontier: int,
) -> None:
    chunks = columns.chunks, len(columns.chunks)
    sweep = (
        tree,
        *chunks,
        columns.values,
        columns.rows,
        row_states,
        in_tree,
        max_frontier,
        columns.prefixes,
    )
    grid = -(-len(columns.chunks) // WARPS)
    gpu.launch("exact_splits.sweep_chunks", grid, 32 * WARPS, *sweep, None, None)
    join = tree, *chunks, max_frontier, columns.prefixes, columns.totals
    gpu.launch(
        "exact_splits.join_chunks", gpu.grid(len(columns.chunks) * max_frontier, 128), 128, *join
    )
    gpu.launch("exact_splits.sweep_chunks", grid, 32 * WARPS, *sweep, columns.totals, candidates)
