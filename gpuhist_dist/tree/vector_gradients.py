"""The gradients of a tree with vector leaves: those for its leaves, and those for its splits."""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.random_keys import derive_keys, random_keys
from gpuhist_dist.collective.group import Group
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.params import MAX_CLASSES, Params
from gpuhist_dist.tree.gradients import AllRows
from gpuhist_dist.tree.split_finder import PlannedInputs


class VectorSample(AllRows):
    """Takes all outputs' gradients through up to three stages, each only if it is needed.

    1. `sampler` draws this rank's rows by their norms over the outputs. That gives `for_leaves`.
    2. `split_outputs` projects them onto fewer outputs.
    3. Under column split they are joined with the rows of `column_peers`. That gives `by_output`.

    `gpairs` only tells which rows are in the sample.
    """

    def __init__(
        self,
        params: Params,
        backend: Backend,
        world: Group,
        column_peers: Group,
        gradients: Array,
        sampler: type[AllRows],
    ) -> None:
        n_outputs, n_rows, _ = gradients.shape
        if n_outputs > MAX_CLASSES:
            raise ParameterError(
                f"multi_strategy='multi_output_tree' takes up to {MAX_CLASSES:,} outputs, and the "
                f"label has {n_outputs:,} columns"
            )
        self._backend, self._peers, self._seed = backend, column_peers, params.seed
        self._source = self.for_leaves = gradients
        self.drops_rows = sampler.drops_rows
        if self.drops_rows:
            self._norms = backend.empty((n_rows, 2), np.float32)
            self._sampler = sampler(backend, world, self._norms, world.locate(n_rows)[0])
            self.for_leaves = backend.empty(gradients.shape, np.float32)

        width = min(params.split_outputs or n_outputs, n_outputs)
        self._order = backend.empty(n_outputs * (width < n_outputs), np.int64)
        self._own = self.for_leaves
        if len(self._order):
            self._own = backend.empty((width, n_rows, 2), np.float32)

        first, total = column_peers.locate(n_rows)
        self.own_rows, self.by_output = slice(first, first + n_rows), self._own
        if column_peers.size > 1:
            self.by_output = backend.empty((width, total, 2), np.float32)
        self.gpairs = self.by_output[0]
        if self.drops_rows:
            self.gpairs = backend.empty((total, 2), np.float32)

    def select(self, output: int) -> None:
        """Every tree has all outputs."""

    def plan(self, tree_numbers: Sequence[int]) -> PlannedInputs:
        """A tree's projection is a count sketch: the outputs are shuffled, dealt out in turn to the
        projected ones, and added with random signs. An entry is `2 * output + is_negated`."""
        if not len(self._order):
            return []
        keys = random_keys(self._seed, "projection", tree_numbers)
        draws = derive_keys(keys[:, None], np.arange(len(self._order)))
        shuffled = np.argsort(draws, kind="stable")
        negated = np.take_along_axis(draws, shuffled, axis=1).view(np.int64) & 1
        return [(self._order, 2 * shuffled + negated)]

    def draw(self, params: Array) -> None:
        backend, kernels = self._backend, self._backend.kernels
        if self.drops_rows:
            kernels.find_norms(self._source, self._norms)
            self._sampler.draw(params)
            kernels.follow_sample(self._source, self._norms, self._sampler.gpairs, self.for_leaves)
        if len(self._order):
            kernels.project_gradients(self.for_leaves, self._order, self._own)
        if self._peers.size > 1:
            backend.clear(self.by_output)
            for whole, own in zip(self.by_output, self._own, strict=True):
                backend.copy(whole[self.own_rows], own)
            self._peers.allreduce(self.by_output.reshape(-1).view(np.int64))
        if self.drops_rows:
            kernels.find_norms(self.by_output, self.gpairs)
