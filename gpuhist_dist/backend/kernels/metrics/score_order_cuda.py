"""Launches score_order.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

MIN_BLOCK_ROWS = 2048


def sort_scores(gpu: CudaLauncher, scores: Array, keys: Array, spare: Array, counts: Array) -> None:
    rows = len(keys)
    gpu.launch("score_order.descending_keys", gpu.grid(rows), 256, scores, rows, keys)
    grid = min(-(-rows // MIN_BLOCK_ROWS), 2 * gpu.multiprocessors, counts.nbytes // (4 * 256))
    for byte in range(4):
        gpu.launch("score_order.count_bytes", grid, 512, keys, rows, byte, counts)
        gpu.launch("score_order.move_keys", grid, 512, keys, rows, byte, counts, spare)
        keys, spare = spare, keys
