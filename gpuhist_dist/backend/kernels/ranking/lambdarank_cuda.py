"""Launches lambdarank.cu."""

from typing import Any

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.pairing import Pairing
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def sum_top_pairs(gpu: CudaLauncher, metric: str, pairing: Pairing, scores: Array) -> None:
    # A block for every 128 rows, rather than a loop, lets the device even out the long queries.
    grid = -(-pairing.n_rows // 128)
    gpu.launch("lambdarank.sum_top_pairs", grid, 128, pairing, scores, SWAP_WEIGHT=metric)


def sum_sampled_pairs(
    gpu: CudaLauncher, metric: str, pairing: Pairing, scores: Array, key: int, first_row: int
) -> None:
    rows = pairing.n_rows
    inverse = gpu.empty(rows, np.int64)
    gpu.clear(pairing.sums)
    _launch(gpu, metric, "invert_order", rows, 256, pairing.order, rows, inverse)
    _launch(gpu, metric, "sum_sampled_pairs", rows, 128, pairing, scores, inverse, key, first_row)


def scale_pair_sums(
    gpu: CudaLauncher,
    metric: str,
    pairing: Pairing,
    query_weights: Array | None,
    scale: float,
    normalised: bool,
    gradients: Array,
) -> None:
    args = (pairing, query_weights, float(scale), normalised, gradients)
    _launch(gpu, metric, "scale_pair_sums", 32 * pairing.n_queries, 128, *args)


def update_bias(gpu: CudaLauncher, metric: str, pairing: Pairing, power: float) -> None:
    _launch(gpu, metric, "update_bias", 2 * pairing.n_biases, 64, pairing, np.float32(power))


def _launch(gpu: CudaLauncher, metric: str, name: str, count: int, block: int, *args: Any) -> None:
    """Every kernel gets the macro, so that the file is compiled only once."""
    gpu.launch(f"lambdarank.{name}", gpu.grid(count, block), block, *args, SWAP_WEIGHT=metric)
