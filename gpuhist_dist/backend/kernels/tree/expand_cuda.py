"""Launches expand.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import BestSplits, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def select_best_splits(
    gpu: CudaLauncher, tree: TreeState, candidates: Candidates, best_splits: BestSplits
) -> None:
    max_frontier = len(best_splits.splits) // best_splits.ranks
    most = max(candidates.per_item, tree.category_words)
    block = 32 if most <= 64 else 256 if most <= 4096 else 1024
    args = tree, *candidates, best_splits
    gpu.launch("expand.select_best_splits", max_frontier, block, *args)


def expand_depthwise(
    gpu: CudaLauncher, tree: TreeState, best_splits: BestSplits, max_builds: int, sums: Array
) -> None:
    max_frontier = len(best_splits.splits) // best_splits.ranks
    block = min(512, max(128 * bool(len(sums)), -(-max_frontier // 32) * 32))
    args = tree, best_splits, max_builds, sums, len(sums) // 2
    gpu.launch("expand.expand_depthwise", _grid(gpu, sums, block), block, *args)


def expand_leafwise(
    gpu: CudaLauncher, tree: TreeState, best_splits: BestSplits, max_builds: int, sums: Array
) -> None:
    block = min(512, max(128, -(-tree.max_leaves // 16) * 32))  # at least one for each digit
    args = tree, best_splits, max_builds, sums, len(sums) // 2
    gpu.launch("expand.expand_leafwise", _grid(gpu, sums, block), block, *args)


def _grid(gpu: CudaLauncher, sums: Array, block: int) -> int:
    """One block for the tree, and others that clear `sums`."""
    return 1 + min(-(-len(sums) // (32 * block)), gpu.multiprocessors)


def finish_tree(gpu: CudaLauncher, tree: TreeState) -> None:
    gpu.launch("expand.finish_tree", 1, min(1024, -(-tree.capacity // 32) * 32), tree)
