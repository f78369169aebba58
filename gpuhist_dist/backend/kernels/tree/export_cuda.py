"""Launches export.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import OUT_WORDS
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def export_trees(gpu: CudaLauncher, pools: Array, categories: Array, out: Array) -> None:
    rows, n_trees, capacity = out.shape
    given = pools, pools.strides[0] // 8, categories, categories.strides[0] // 8
    block = min(1024, -(-capacity // 64) * 32)  # a level has at most half of the nodes
    gpu.launch("export.export_trees", n_trees, block, *given, capacity, rows - OUT_WORDS, out)
