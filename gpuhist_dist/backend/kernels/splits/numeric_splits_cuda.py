"""Launches numeric_splits.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import Histograms, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def evaluate_numeric(
    gpu: CudaLauncher,
    tree: TreeState,
    hist: Histograms,
    edges: Array,
    candidates: Candidates,
    max_frontier: int,
) -> None:
    grid = -(-hist.n_columns // 2), -(-max_frontier // 2)
    args, short = (tree, hist, edges, candidates.splits), int(len(hist.short_in_cache) > 0)
    gpu.launch("numeric_splits.evaluate_numeric", grid, 128, *args, SHORT_SUMS=short)
