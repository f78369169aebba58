"""Launches vector_leaves.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

SHARED_PAIRS = 6144  # 48 KiB, so that a multiprocessor holds several blocks
MIN_ROWS_PER_BLOCK = 8192  # enough to repay clearing and flushing them
BLOCKS_PER_MULTIPROCESSOR = 16  # not at once: many short blocks end more evenly
OUTPUTS_AT_ONCE = 8


def sum_outputs(
    gpu: CudaLauncher, gpairs: Array, leaves: Array | None, scaled: Array, sums: Array
) -> None:
    n_outputs, n_rows, _ = gpairs.shape
    n_shared = min(len(sums), SHARED_PAIRS)
    copies = min(32, 1 << (SHARED_PAIRS // n_shared).bit_length() - 1)
    wanted = -(-BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors // n_outputs)
    grid = min(wanted, -(-n_rows // MIN_ROWS_PER_BLOCK)), n_outputs
    args = gpairs, n_rows, leaves, scaled, len(scaled) > 1, n_shared, copies, sums
    gpu.launch("vector_leaves.sum_outputs", grid, 512, *args, shared=8 * n_shared * copies)


def fit_vectors(
    gpu: CudaLauncher,
    tree: TreeState,
    scaled: Array,
    leaf_sums: Array,
    limited: Array,
    nodes: Array,
    vectors: Array,
) -> None:
    args = tree, scaled, leaf_sums, limited, nodes, vectors
    gpu.launch("vector_leaves.fit_vectors", len(scaled), 256, *args)


def swap_values(gpu: CudaLauncher, tree: TreeState, values: Array) -> None:
    gpu.launch("vector_leaves.swap_values", gpu.grid(len(values)), 256, tree, values)


def add_vectors(gpu: CudaLauncher, values: Array, leaves: Array, margins: Array) -> None:
    grid = gpu.grid(len(leaves)), -(-len(margins) // OUTPUTS_AT_ONCE)
    args = values, values.shape[1], leaves, *margins.shape, margins
    gpu.launch("vector_leaves.add_vectors", grid, 256, *args)
