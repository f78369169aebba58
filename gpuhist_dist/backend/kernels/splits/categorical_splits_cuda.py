"""Launches categorical_splits.cu."""

from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import Histograms, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def evaluate_categorical(
    gpu: CudaLauncher,
    tree: TreeState,
    hist: Histograms,
    onehot_below: int,
    listed_below: int,
    candidates: Candidates,
    max_frontier: int,
) -> None:
    most = 32 * tree.category_words
    shared_keys = min(most, (gpu.shared_bytes - 1024) // 8)
    outputs = candidates.sorted_keys, candidates.splits
    args = tree, hist, onehot_below, listed_below, shared_keys, *outputs
    grid, block = (hist.n_columns, max_frontier), min(1024, max(32, most // 128 * 32))
    gpu.launch(
        "categorical_splits.evaluate_categorical", grid, block, *args, shared=8 * shared_keys
    )
