"""Launches expand.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import Proposals, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def select_best_splits(
    gpu: CudaLauncher,
    tree: TreeState,
    found: Array,
    n_found: int,
    sorted_keys: Array,
    keys_per_task: int,
    proposals: Proposals,
) -> None:
    tasks = len(proposals.splits) // proposals.ranks
    block = 32 if max(n_found, tree.category_words) <= 64 else 256
    args = tree, found, n_found, sorted_keys, keys_per_task, proposals
    gpu.launch("expand.select_best_splits", tasks, block, *args)


def commit_depthwise(gpu: CudaLauncher, tree: TreeState, proposals: Proposals, width: int) -> None:
    tasks = len(proposals.splits) // proposals.ranks
    gpu.launch("expand.commit_depthwise", 1, min(512, -(-tasks // 32) * 32), tree, proposals, width)


def commit_leafwise(gpu: CudaLauncher, tree: TreeState, proposals: Proposals, width: int) -> None:
    block = min(512, -(-tree.max_leaves // 16) * 32)
    gpu.launch("expand.commit_leafwise", 1, block, tree, proposals, width)


def finish_tree(gpu: CudaLauncher, tree: TreeState) -> None:
    gpu.launch("expand.finish_tree", 1, min(1024, -(-tree.capacity // 32) * 32), tree)
