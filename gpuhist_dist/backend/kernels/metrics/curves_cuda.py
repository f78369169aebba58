"""Launches curves.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

MIN_BLOCK_ROWS = 1024


def running_weights(
    gpu: CudaLauncher,
    keys: Array,
    labels: Array,
    positive_class: int,
    weights: Array | None,
    weight_scale: float,
    positives: Array,
    negatives: Array,
    totals: Array,
) -> None:
    grid = min(-(-len(keys) // MIN_BLOCK_ROWS), 2 * gpu.multiprocessors, len(totals) // 2)
    curve = len(keys), positives, negatives, totals
    args = keys, labels, positive_class, weights, weight_scale
    gpu.launch("curves.split_weights", grid, 1024, *args, *curve)
    gpu.launch("curves.accumulate_weights", grid, 1024, *curve)


def curve_area(
    gpu: CudaLauncher,
    keys: Array,
    positives: Array,
    negatives: Array,
    precision_recall: bool,
    result: Array,
) -> None:
    args = (keys, positives, negatives, len(keys), precision_recall, result)
    gpu.launch("curves.curve_area", gpu.grid(len(keys)), 256, *args)


def best_ams(
    gpu: CudaLauncher,
    keys: Array,
    positives: Array,
    negatives: Array,
    weight_scale: float,
    positions: range,
    only_between_ties: bool,
    best: Array,
) -> None:
    args = (
        keys,
        positives,
        negatives,
        weight_scale,
        positions.start,
        positions.stop,
        only_between_ties,
        best,
    )
    gpu.launch("curves.best_ams", gpu.grid(len(positions)), 256, *args)
