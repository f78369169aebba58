"""Launches curves.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def descending_keys(gpu: CudaLauncher, scores: Array, keys: Array) -> None:
    gpu.launch("curves.descending_keys", gpu.grid(len(keys)), 256, scores, len(keys), keys)


def split_weights(
    gpu: CudaLauncher,
    keys: Array,
    labels: Array,
    positive_class: int,
    weights: Array | None,
    weight_scale: float,
    positives: Array,
    negatives: Array,
) -> None:
    args = (keys, labels, positive_class, weights, weight_scale, len(keys), positives, negatives)
    gpu.launch("curves.split_weights", gpu.grid(len(keys)), 256, *args)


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
