"""Launches leaf_quantiles.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def count_digits(
    gpu: CudaLauncher,
    labels: Array,
    margins: Array,
    weights: Array | None,
    weight_scale: float,
    leaves: Array,
    searches: Array,
    shift: int,
    bits: int,
    counts: Array,
) -> None:
    args = (
        labels,
        margins,
        weights,
        weight_scale,
        leaves,
        len(labels),
        searches,
        shift,
        bits,
        counts,
    )
    gpu.launch("leaf_quantiles.count_digits", gpu.grid(len(labels), 1024), 1024, *args)


def choose_digits(
    gpu: CudaLauncher,
    counts: Array,
    alpha: float,
    weighted: bool,
    shift: int,
    bits: int,
    searches: Array,
) -> None:
    args = (counts, float(alpha), weighted, shift, bits, len(searches), searches)
    gpu.launch("leaf_quantiles.choose_digits", gpu.grid(32 * len(searches), 128), 128, *args)


def set_leaves(gpu: CudaLauncher, tree: TreeState, searches: Array, state: Array | None) -> None:
    args = tree, searches, len(searches), state
    gpu.launch("leaf_quantiles.set_leaves", gpu.grid(len(searches), 128), 128, *args)
