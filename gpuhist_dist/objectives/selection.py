"""Exact quantiles over the rows of all ranks, by radix selection: see leaf_quantiles.cu."""

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.objectives.labels import Labels

Doubles = NDArray[np.float64]

# Above this many nodes, more passes over the rows are cheaper than summing 256 counts for each.
MAX_NODES_BY_BYTE = 2048


def leaf_quantiles(
    labels: Labels, column: Array, margins: Array, leaves: Array, nodes: int, alpha: float
) -> tuple[Doubles, Doubles]:
    """Each node's quantile of column - margins over all ranks, or 0, and its relative weight.

    Without weights it lies at rank alpha * (n + 1), interpolated. With them it is the first
    residual at which the running weight reaches alpha of the whole.
    """
    backend, weights = labels.backend, labels.weights
    kernels = backend.kernels
    bits = 8 if nodes <= MAX_NODES_BY_BYTE else 4
    searches = backend.zeros((nodes, 5), np.int64)
    counts = backend.empty((nodes, 2, 2**bits), np.int64)
    for shift in range(32 - bits, -1, -bits):
        backend.clear(counts)
        kernels.count_digits(
            column, margins, weights, labels.weight_scale, leaves, searches, shift, bits, counts
        )
        labels.group.allreduce(counts)
        kernels.choose_digits(counts, alpha, weights is not None, shift, bits, searches)
    found = backend.read(searches, labels.group.check)
    # Undo float_rank, which maps a float's bits to an unsigned integer in the same order.
    ranks, totals = found[:, :2].astype(np.uint32), found[:, 4]
    residuals = np.where(ranks >> 31, ranks & 0x7FFFFFFF, ~ranks).view(np.float32)
    low, high = np.where(totals > 0, residuals.T, 0).astype(np.float64)
    return low + alpha * (totals + 1) % 1 * (high - low), totals.astype(np.float64)


def label_quantile(labels: Labels, column: Array, alpha: float) -> float:
    margins, leaves = (labels.backend.zeros(labels.n_rows, kind) for kind in (np.float32, np.int32))
    return float(leaf_quantiles(labels, column, margins, leaves, 1, alpha)[0][0])


def label_limits(labels: Labels, column: Array) -> tuple[float, float]:
    """The lowest and the highest label that has any weight."""
    return label_quantile(labels, column, 0), label_quantile(labels, column, 1)
