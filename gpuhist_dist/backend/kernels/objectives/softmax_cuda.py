"""Launches softmax.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def softmax_probabilities(gpu: CudaLauncher, margins: Array, out: Array) -> None:
    classes, rows = margins.shape
    gpu.launch("softmax.probabilities", gpu.grid(rows), 256, margins, rows, classes, out)


def softmax_gradients(
    gpu: CudaLauncher, margins: Array, labels: Array, weights: Array | None, gradients: Array
) -> None:
    classes, rows = margins.shape
    args = (margins, labels, weights, rows, classes, gradients)
    gpu.launch("softmax.softmax_gradients", gpu.grid(rows), 256, *args)


def best_class(gpu: CudaLauncher, scores: Array, out: Array) -> None:
    classes, rows = scores.shape
    gpu.launch("softmax.best_class", gpu.grid(rows), 256, scores, rows, classes, out)


def true_class_score(gpu: CudaLauncher, scores: Array, labels: Array, out: Array) -> None:
    rows = len(labels)
    gpu.launch("softmax.true_class_score", gpu.grid(rows), 256, scores, labels, rows, out)


def class_totals(
    gpu: CudaLauncher, labels: Array, weights: Array | None, weight_scale: float, totals: Array
) -> None:
    rows = len(labels)
    gpu.launch(
        "softmax.class_totals", gpu.grid(rows), 256, labels, weights, weight_scale, rows, totals
    )
