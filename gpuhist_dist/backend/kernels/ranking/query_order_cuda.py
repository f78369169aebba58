"""Launches query_order.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def order_by_counting(gpu: CudaLauncher, scores: Array, starts: Array, order: Array) -> None:
    args = (scores, starts, len(starts) - 1, len(scores), order)
    gpu.launch("query_order.order_by_counting", gpu.grid(len(scores)), 256, *args)


def sort_keys(gpu: CudaLauncher, scores: Array, starts: Array, keys: Array) -> None:
    args = (scores, starts, len(starts) - 1, len(scores), keys)
    gpu.launch("query_order.sort_keys", gpu.grid(len(scores)), 256, *args)
