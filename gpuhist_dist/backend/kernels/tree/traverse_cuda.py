"""Launches traverse.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.tree.partition_cuda import copy_variant
from gpuhist_dist.backend.records import (
    MAX_STORED_DEPTH,
    PARTITION_TILE,
    Page,
    RawRows,
    RowLists,
    TreeState,
)
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

MAX_SHARED_NODES = 8192


def traverse_tree(
    gpu: CudaLauncher, tree: TreeState, source: Page | RawRows, lists: RowLists | None, out: Array
) -> None:
    args = tree, source, *_outputs(out)
    if isinstance(source, RawRows):
        gpu.launch("traverse.traverse_raw", gpu.grid(len(out)), 256, *args)
        return
    if lists and len(lists.row_nodes) and tree.max_depth <= MAX_STORED_DEPTH + 1:
        grid = min(4 * gpu.multiprocessors, len(lists.row_nodes) // PARTITION_TILE)
        last = tree, source, lists.row_nodes, *_outputs(out)
        gpu.launch("traverse.traverse_last_level", grid, 256, *last, **copy_variant(source))
        return
    shared, rows_bytes = 8 * min(tree.capacity, MAX_SHARED_NODES), 512 * source.n_lanes
    copies = 32 < source.n_lanes <= 128 and shared + rows_bytes <= gpu.shared_bytes
    # Each block first encodes the whole tree, so a short page or a large tree gets few blocks.
    grid = min(-(-len(out) // 1024), (3 if shared > 8192 or copies else 12) * gpu.multiprocessors)
    gpu.launch(
        "traverse.traverse_page", grid, 512, *args, copies, shared=shared + copies * rows_bytes
    )


def resolve_leaves(gpu: CudaLauncher, tree: TreeState, positions: Array, out: Array) -> None:
    args = tree, positions, len(out), *_outputs(out)
    gpu.launch("traverse.resolve_leaves", gpu.grid(len(out)), 256, *args)


def mark_left_rows(
    gpu: CudaLauncher,
    tree: TreeState,
    source: Page | RawRows,
    first_row: int,
    features: range,
    positions: Array,
    bits: Array,
) -> None:
    kernel = "traverse.mark_page" if isinstance(source, Page) else "traverse.mark_rows"
    args = tree, source, first_row, features.start, len(features), positions, bits
    gpu.launch(kernel, gpu.grid(source.n_rows), 256, *args)


def advance_positions(gpu: CudaLauncher, tree: TreeState, bits: Array, positions: Array) -> None:
    args = tree, bits, positions, len(positions)
    gpu.launch("traverse.advance_positions", gpu.grid(len(positions)), 256, *args)


def _outputs(out: Array) -> tuple[Array | None, Array | None]:
    return (out, None) if out.dtype == np.float32 else (None, out)
