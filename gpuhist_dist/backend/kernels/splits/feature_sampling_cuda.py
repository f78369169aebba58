"""Launches feature_sampling.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def select_features(
    gpu: CudaLauncher,
    tree: TreeState,
    in_tree: Array,
    weights: Array,
    per_level: int,
    per_node: int,
    members: Array,
    max_frontier: int,
) -> None:
    block = min(256, -(-tree.n_features // 32) * 32)
    args = tree, in_tree, weights, per_level, per_node, members, len(members)
    gpu.launch("feature_sampling.select_features", max_frontier, block, *args)
