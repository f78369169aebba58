"""Launches categorical_splits.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import Histograms, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def evaluate_categorical(
    gpu: CudaLauncher,
    tree: TreeState,
    hist: Histograms,
    onehot_below: int,
    listed_below: int,
    sorted_keys: Array,
    candidates: Array,
    max_frontier: int,
) -> None:
    most = 32 * tree.category_words
    shared_keys = min(most, (gpu.shared_bytes - 1024) // 8)
    args = tree, hist, onehot_below, listed_below, shared_keys, sorted_keys, candidates
    grid, block = (hist.n_columns, max_frontier), min(1024, max(32, most // 128 * 32))
    gpu.launch(
        "categorical_splits.evaluate_categorical", grid, block, *args, shared=8 * shared_keys
    )
