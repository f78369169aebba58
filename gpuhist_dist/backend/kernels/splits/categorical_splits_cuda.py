"""Launches categorical_splits.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import Histograms, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def scan_categories(
    gpu: CudaLauncher,
    tree: TreeState,
    sums: Histograms,
    onehot_below: int,
    listed_below: int,
    sorted_keys: Array,
    found: Array,
    tasks: int,
) -> None:
    most = 32 * tree.category_words
    shared_keys = min(most, (gpu.shared_bytes - 1024) // 8)
    args = tree, sums, onehot_below, listed_below, shared_keys, sorted_keys, found
    grid, block = (sums.n_columns, tasks), min(1024, max(32, most // 128 * 32))
    gpu.launch("categorical_splits.scan_categories", grid, block, *args, shared=8 * shared_keys)
