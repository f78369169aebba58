"""Launches expand.cu."""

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
    gpu: CudaLauncher, tree: TreeState, best_splits: BestSplits, max_builds: int
) -> None:
    max_frontier = len(best_splits.splits) // best_splits.ranks
    gpu.launch(
        "expand.expand_depthwise",
        1,
        min(512, -(-max_frontier // 32) * 32),
        tree,
        best_splits,
        max_builds,
    )


def expand_leafwise(
    gpu: CudaLauncher, tree: TreeState, best_splits: BestSplits, max_builds: int
) -> None:
    block = min(512, max(128, -(-tree.max_leaves // 16) * 32))  # at least one for each digit
    gpu.launch("expand.expand_leafwise", 1, block, tree, best_splits, max_builds)


def finish_tree(gpu: CudaLauncher, tree: TreeState) -> None:
    gpu.launch("expand.finish_tree", 1, min(1024, -(-tree.capacity // 32) * 32), tree)
