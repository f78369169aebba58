"""Exact quantiles over the rows of all ranks, by radix selection: see leaf_quantiles.cu."""

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.base import as_words
from gpuhist_dist.backend.refits import LeafSearch
from gpuhist_dist.objectives.labels import Labels

# Above this many nodes, more passes over the rows are cheaper than summing 256 counts for each.
MAX_NODES_BY_BYTE = 2048


class LeafQuantiles:
    """The memory for finding a quantile in each of `nodes` nodes."""

    def __init__(self, labels: Labels, nodes: int) -> None:
        self._labels, self._bits = labels, 8 if nodes <= MAX_NODES_BY_BYTE else 4
        self.searches = labels.backend.records(nodes, LeafSearch)
        self._counts = labels.backend.zeros((nodes, 2, 2**self._bits), np.int64)

    def queue(self, column: Array, margins: Array, leaves: Array, alpha: float) -> None:
        """Set each search's step to its node's quantile of column - margins, or to 0.

        Without weights it lies at rank alpha * (n + 1), interpolated. With them it is the first
        residual at which the running weight reaches alpha of the whole.
        """
        labels, bits, searches, counts = self._labels, self._bits, self.searches, self._counts
        kernels, weights = labels.backend.kernels, labels.weights
        labels.backend.clear(searches)
        for shift in range(32 - bits, -1, -bits):
            kernels.count_digits(
                column, margins, weights, labels.weight_scale, leaves, searches, shift, bits, counts
            )
            labels.group.allreduce(counts)
            kernels.choose_digits(counts, alpha, weights is not None, shift, bits, searches)

    def read(self) -> Array:
        labels = self._labels
        return labels.backend.read(as_words(self.searches), labels.group.check).view(LeafSearch)


def label_quantile(labels: Labels, column: Array, alpha: float) -> float:
    margins, leaves = (labels.backend.zeros(labels.n_rows, kind) for kind in (np.float32, np.int32))
    quantiles = LeafQuantiles(labels, 1)
    quantiles.queue(column, margins, leaves, alpha)
    return float(quantiles.read()["step"][0])


def label_limits(labels: Labels, column: Array) -> tuple[float, float]:
    """The lowest and the highest label that has any weight."""
    return label_quantile(labels, column, 0), label_quantile(labels, column, 1)
