"""The gradients that a tree is grown from: choosing an output, and sampling the rows."""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.records import MAGNITUDE_BUCKETS
from gpuhist_dist.collective.group import Group
from gpuhist_dist.tree.split_finder import PlannedInputs


class OutputGradients:
    """Copies one output's gradients to the fixed buffer that a CUDA graph reads.

    Under column split every rank needs those of all rows, and `peers` hold the other rows.
    """

    def __init__(self, backend: Backend, peers: Group, gradients: Array) -> None:
        self._backend, self._peers, self._by_output = backend, peers, list(gradients)
        first, total = peers.locate(gradients.shape[1])
        self.own_rows = slice(first, first + gradients.shape[1])
        self._in_place = len(gradients) == peers.size == 1
        self.gpairs = gradients[0] if self._in_place else backend.scratch((total, 2), np.float32)
        self._own, self._words = self.gpairs[self.own_rows], self.gpairs.reshape(-1).view(np.int64)

    def select(self, output: int) -> None:
        if self._peers.size > 1:
            self._backend.clear(self.gpairs)
        if not self._in_place:
            self._backend.copy(self._own, self._by_output[output])
        self._peers.allreduce(self._words)


class AllRows:
    """No sampling. Subclasses give the rows that they leave out a pair of zeros."""

    drops_rows = False

    def __init__(self, backend: Backend, group: Group, source: Array, first_row: int) -> None:
        self._backend, self._group = backend, group
        self._source, self._first_row = source, first_row
        self.gpairs = backend.scratch(source.shape, np.float32) if self.drops_rows else source
        self.by_output = self.gpairs[None]  # [output, row, 2]: what histograms are built from

    def plan(self, tree_numbers: Sequence[int]) -> PlannedInputs:
        return []

    def draw(self, params: Array) -> None:
        pass


class UniformSample(AllRows):
    drops_rows = True

    def draw(self, params: Array) -> None:
        kernels = self._backend.kernels
        kernels.sample_uniformly(params, self._source, self._first_row, self.gpairs)


class GradientSample(AllRows):
    drops_rows = True

    def __init__(self, backend: Backend, group: Group, source: Array, first_row: int) -> None:
        super().__init__(backend, group, source, first_row)
        self._counts = backend.empty(MAGNITUDE_BUCKETS, np.int64)
        self._threshold = backend.empty(1, np.float32)

    def draw(self, params: Array) -> None:
        kernels, threshold = self._backend.kernels, self._threshold
        self._backend.clear(self._counts)
        kernels.count_magnitudes(self._source, self._counts)
        self._group.allreduce(self._counts)
        kernels.find_keep_threshold(params, self._counts, threshold)
        kernels.sample_by_gradient(params, threshold, self._source, self._first_row, self.gpairs)
