"""Losses whose best constant is a quantile. Their gradients shape a tree, and then each leaf is
refitted to the exact quantile of its residuals over all ranks."""

import math

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.base import as_words
from gpuhist_dist.backend.records import Node, TreeState
from gpuhist_dist.objectives.loss import LeafRefit
from gpuhist_dist.objectives.pointwise import PointwiseLoss
from gpuhist_dist.objectives.selection import LeafQuantiles, label_quantile


class QuantileLoss(PointwiseLoss):
    def prepare(self) -> None:
        super().prepare()
        self.alphas = self.objective.alphas or (0.5,) * self.n_outputs
        # A forest's trees are all fitted to the same residuals, while each one moves the margins.
        self.before_forest: Array | None = None
        if self.params.num_parallel_tree > 1:
            shape = self.n_outputs, self.labels.n_rows
            self.before_forest = self.backend.empty(shape, np.float32)

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        self.fill_round(margins, out)
        if self.before_forest is not None:
            self.backend.copy(self.before_forest, margins)

    def fill_round(self, margins: Array, out: Array) -> None:
        self.fill(margins, out)

    def estimate(self) -> list[float]:
        pairs = zip(self.outputs, self.alphas, strict=True)
        return [label_quantile(self.labels, own.labels, alpha) for own, alpha in pairs]

    def leaf_refit(self, n_nodes: int) -> LeafRefit:
        return QuantileRefit(self, n_nodes)


class QuantileRefit:
    def __init__(self, loss: QuantileLoss, n_nodes: int) -> None:
        self._loss, self._backend = loss, loss.backend
        given = loss.params.monotone_constraints
        self._monotone = any(given.values() if isinstance(given, dict) else given)
        self.capturable = loss.group.capturable and not self._monotone
        self.leaves = loss.backend.zeros(loss.labels.n_rows, np.int32)
        self._quantiles = LeafQuantiles(loss.labels, n_nodes)

    def __call__(self, tree: TreeState, n_nodes: int, margins: Array, output: int) -> None:
        self._set_leaves(tree, self._find_steps(n_nodes, margins, output), None)

    def _find_steps(self, n_nodes: int, margins: Array, output: int) -> Array:
        loss = self._loss
        if n_nodes != len(self._quantiles.searches):
            self._quantiles = LeafQuantiles(loss.labels, n_nodes)
        margins = margins if loss.before_forest is None else loss.before_forest
        column, alpha = loss.outputs[output].labels, loss.alphas[output]
        self._quantiles.queue(column, margins[output], self.leaves, alpha)
        return self._quantiles.searches

    def _set_leaves(self, tree: TreeState, searches: Array, state: Array | None) -> None:
        if self._monotone:
            self._take_nearest_multiple(tree, searches)
        self._backend.kernels.set_leaves(tree, searches, state)

    def _take_nearest_multiple(self, tree: TreeState, searches: Array) -> None:
        """Step by the nearest multiple of the grown leaves, which is as monotone as they are."""
        found = self._quantiles.read()
        nodes = self._backend.read(as_words(tree.nodes[: len(found)])).view(Node)
        weights = found["total"].astype(np.float64)
        grown = np.where(weights > 0, nodes["value"], 0).astype(np.float64)
        squares = math.fsum(weights * grown * grown)
        factor = max(math.fsum(weights * grown * found["step"]), 0) / squares if squares else 0
        found["step"] = grown * factor
        self._backend.write_records(searches, found)
