"""Launches numeric_splits.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import Histograms, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

CHUNK = 256


def evaluate_numeric(
    gpu: CudaLauncher,
    tree: TreeState,
    hist: Histograms,
    edges: Array,
    candidates: Candidates,
    max_frontier: int,
) -> None:
    grid = -(-hist.n_columns // 2) * -(-max_frontier // 2)
    args = tree, hist, edges, candidates.splits, max_frontier
    one_chunk, short = hist.max_numeric_bins <= CHUNK, len(hist.short_in_cache) > 0
    variant = {"ONE_CHUNK": int(one_chunk), "SHORT_SUMS": int(short)}
    gpu.launch("numeric_splits.evaluate_numeric", grid, 128, *args, **variant)
