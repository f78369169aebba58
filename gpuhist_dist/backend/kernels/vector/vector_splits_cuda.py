"""Launches vector_splits.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import BestSplits, Histograms, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher
from gpuhist_dist.backend.vectors import SCAN_WARPS, VectorState


def evaluate_vector(
    gpu: CudaLauncher,
    tree: TreeState,
    hist: Histograms,
    vector: VectorState,
    edges: Array,
    category_limits: tuple[int, int],
    candidates: Candidates,
    max_frontier: int,
) -> None:
    outputs = candidates.sorted_keys, candidates.splits
    args = tree, hist, vector, edges, *category_limits, *outputs, max_frontier
    block = 32 * min(vector.n_outputs, SCAN_WARPS)
    gpu.launch("vector_splits.evaluate_vector", hist.n_columns * max_frontier, block, *args)


def sum_left_sides(
    gpu: CudaLauncher, tree: TreeState, hist: Histograms, vector: VectorState, best: BestSplits
) -> None:
    grid, block = len(best.splits) // best.ranks, 32 * min(vector.n_outputs, 32)
    gpu.launch("vector_splits.sum_left_sides", grid, block, tree, hist, vector, best)


def store_children(
    gpu: CudaLauncher, tree: TreeState, hist: Histograms, vector: VectorState, best: BestSplits
) -> None:
    grid = len(best.splits) // best.ranks
    gpu.launch("vector_splits.store_children", grid, 128, tree, hist, vector, best)
