"""Gives a grown tree its vector leaves, and adds them to the margins."""

import math

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.records import ScaledParams
from gpuhist_dist.backend.vectors import OutputSums
from gpuhist_dist.objectives import Loss
from gpuhist_dist.params import Params
from gpuhist_dist.training.round_grower import TreeAdder
from gpuhist_dist.tree.grower import EXPONENT_WORDS, Grower
from gpuhist_dist.tree.margin_updaters import MarginUpdater
from gpuhist_dist.tree.vector_gradients import VectorSample


class VectorAdder(TreeAdder):
    """The leaves are fitted to all outputs' gradients, whichever chose the splits."""

    def __init__(
        self, grower: Grower, updaters: list[MarginUpdater], margins: list[Array], loss: Loss
    ) -> None:
        super().__init__(grower, updaters, margins, loss)
        assert isinstance(grower.sample, VectorSample)
        backend, self._gradients = grower.backend, grower.sample.for_leaves
        self._leaves = [backend.empty(each.shape[1], np.int32) for each in margins]
        if self._refit:
            self._leaves[0] = self._refit.leaves
        self._exponents = backend.empty((loss.n_outputs, EXPONENT_WORDS), np.int64)
        self._scaled = backend.records(loss.n_outputs, ScaledParams)
        # A loss has one limit, for those outputs that have any.
        limited = [loss.leaf_limit(k, loss.params) < math.inf for k in range(loss.n_outputs)]
        self._limited = backend.asarray(np.array(limited, np.uint8))
        self._limited_output = int(np.argmax(limited))
        self._reserve()

    def _reserve(self) -> None:
        backend, shape = self.grower.backend, (self.grower.pool.tree.capacity, len(self._scaled))
        self._leaf_sums = backend.empty((*shape, 2), np.int64)
        self._nodes = backend.records(math.prod(shape), OutputSums)

    def leaf_limit(self, output: int, params: Params) -> float:
        return super().leaf_limit(self._limited_output, params)

    def _refit_and_add(self, output: int) -> None:
        kernels, pool = self.grower.backend.kernels, self.grower.pool
        for updater, leaves in zip(self.updaters, self._leaves, strict=True):
            updater.find_leaves(leaves)
        self._take_newton_steps()
        _, values = pool.vectors
        if self._refit:  # it works on the scalar values in the tree's nodes
            for k, own in enumerate(values):
                kernels.swap_values(pool.tree, own)
                self._refit(pool.tree, pool.n_nodes, self._margins[0], k)
                kernels.swap_values(pool.tree, own)
        pool.store_tree()
        for leaves, margins in zip(self._leaves, self._margins, strict=True):
            kernels.add_vectors(values, leaves, margins)

    def _take_newton_steps(self) -> None:
        backend, pool, world = self.grower.backend, self.grower.pool, self.grower.world
        kernels, scaled = backend.kernels, self._scaled
        backend.clear(self._exponents)
        kernels.count_exponents(self._gradients, self._exponents)
        world.allreduce(self._exponents)
        kernels.choose_scales(pool.tree, self._exponents, scaled)
        if len(self._leaf_sums) < pool.tree.capacity:
            self._reserve()
        sums = self._leaf_sums[: pool.n_nodes]
        backend.clear(sums)
        kernels.sum_outputs(self._gradients, self._leaves[0], scaled, sums)
        world.allreduce(sums)
        kernels.fit_vectors(pool.tree, scaled, sums, self._limited, self._nodes, pool.vectors)
