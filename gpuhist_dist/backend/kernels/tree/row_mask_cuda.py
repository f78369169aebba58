"""Launches row_mask.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def spread_gradients(gpu: CudaLauncher, mask: Array, gpairs: Array, spread: Array) -> None:
    args = mask, gpairs, len(spread), spread
    gpu.launch("row_mask.spread_gradients", gpu.grid(len(spread)), 256, *args)


def pick_leaves(gpu: CudaLauncher, tree: TreeState, mask: Array, leaves: Array, out: Array) -> None:
    outputs = (out, None) if out.dtype == np.float32 else (None, out)
    args = tree, mask, leaves, len(leaves), *outputs
    gpu.launch("row_mask.pick_leaves", gpu.grid(len(leaves)), 256, *args)
