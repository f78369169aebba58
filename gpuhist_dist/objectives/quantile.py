"""Losses whose best constant is a quantile. Their gradients shape a tree, and then each leaf is
refitted to the exact quantile of its residuals over all ranks."""

import math

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.objectives.labels import POSITIVE, Labels
from gpuhist_dist.objectives.loss import GrownTree, TrainingRows
from gpuhist_dist.objectives.pointwise import PointwiseLoss
from gpuhist_dist.params import Params

Doubles = NDArray[np.float64]

# Above this many nodes, more passes over the rows are cheaper than summing 256 counts for each.
MAX_NODES_BY_BYTE = 2048


class QuantileLoss(PointwiseLoss):
    def prepare(self) -> None:
        super().prepare()
        self._leaves = self.backend.zeros(self.labels.n_rows, np.int32)
        self._before_forest: Array | None = None

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        super().gradients(margins, out, round)
        # A forest's trees are all fitted to the same residuals, while each one moves the margins.
        self._before_forest = margins.copy() if self.params.num_parallel_tree > 1 else None

    def estimate(self) -> list[float]:
        zeros = self.backend.zeros(self.labels.n_rows, np.float32)
        self.backend.clear(self._leaves)
        return [self._quantiles(output, zeros, 1)[0][0] for output in range(self.n_outputs)]

    def refit_leaves(
        self, grower: GrownTree, rows: TrainingRows, margins: Array, output: int, params: Params
    ) -> None:
        rows.find_leaves(self._leaves)
        margins = margins if self._before_forest is None else self._before_forest
        steps, weights = self._quantiles(output, margins[output], grower.node_count())
        directions = params.monotone_constraints
        if any(directions.values() if isinstance(directions, dict) else directions):
            grown = np.where(weights > 0, grower.leaf_values(), 0).astype(np.float64)
            steps = _stretched(grown, steps, weights)
        if params.max_delta_step:
            steps = steps.clip(-params.max_delta_step, params.max_delta_step)
        values = steps * (params.eta / params.num_parallel_tree)
        grower.set_leaf_values(values.astype(np.float32))

    def _quantiles(self, output: int, margins: Array, nodes: int) -> tuple[Doubles, Doubles]:
        column, _ = self.outputs[output]
        alpha = self.objective.alphas[output] if self.objective.alphas else 0.5
        return leaf_quantiles(self.labels, column, margins, self._leaves, nodes, alpha)


class AbsoluteLoss(QuantileLoss):
    """A bare sign would let the rows that are nearly right choose the splits as much as any, so
    it is softened over the width of a typical residual, as in XGBoost 3.4."""

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        labels, fill = self.labels, self.backend.kernels.pointwise_terms
        roots = [pairs.reshape(2 * labels.n_rows)[: labels.n_rows] for pairs in out]
        for output, column in enumerate(labels.columns):
            fill("root_absolute", 0, margins[output], column, roots[output])
        sums = exact_sums(self.backend, self.group, [(own, labels.weights) for own in roots])
        means = [total / labels.total_weight for total in sums]
        widths = [max(mean * mean, POSITIVE.low) for mean in means]
        self.outputs = list(zip(labels.columns, widths, strict=True))
        super().gradients(margins, out, round)


def _stretched(grown: Doubles, quantiles: Doubles, weights: Doubles) -> Doubles:
    """The multiple of the grown leaves, and so as monotone, that lies nearest the quantiles."""
    spread = math.fsum(weights * grown * grown)
    return grown * (max(math.fsum(weights * grown * quantiles), 0) / spread if spread else 0)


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
    ranks, totals = found[:, :2].astype(np.uint32), found[:, 4]
    residuals = np.where(ranks >> 31, ranks & 0x7FFFFFFF, ~ranks).view(np.float32)
    low, high = np.where(totals > 0, residuals.T, 0).astype(np.float64)
    return low + alpha * (totals + 1) % 1 * (high - low), totals.astype(np.float64)
