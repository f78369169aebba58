"""Finds splits for vector leaves, from a histogram for each output. See backend/vectors.py."""

import functools
from typing import Any

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.records import BestSplits, Histograms, Page, RowLists, TreeState
from gpuhist_dist.backend.vectors import SCAN_BINS, OutputSums, VectorState
from gpuhist_dist.collective.group import Group
from gpuhist_dist.tree.histogram_finder import HistogramFinder
from gpuhist_dist.tree.schedule import Step


class VectorFinder(HistogramFinder):
    """The rows are partitioned once, and the scalar kernels then build each output's histograms."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        backend, layout = self._backend, self._layout
        n_outputs, n_items = layout.n_outputs, self._max_frontier
        self.totals = self._built[: 2 * n_outputs]
        # Listing a sample's rows also sums them, which is of no use here.
        self._own_totals = backend.zeros(2, np.int64) if self._sample.drops_rows else None
        is_long = self._binned.cuts.max_counts.max(initial=0) > SCAN_BINS
        n_carries = n_items * (layout.part_bins // SCAN_BINS) * int(is_long)
        self._vector = VectorState(
            root=self.totals,
            children=backend.records(0, OutputSums),
            left=backend.empty(n_items * n_outputs * 2, np.int64),
            carries=backend.empty(n_carries * n_outputs * 4, np.int64),
            n_outputs=n_outputs,
        )

    def reserve(self, capacity: int) -> None:
        super().reserve(capacity)
        known = self._vector.children
        children = self._backend.records(2 * capacity * self._layout.n_outputs, OutputSums)
        self._backend.copy(children[: len(known)], known)
        self._vector = self._vector._replace(children=children)

    def _partition(self, tree: TreeState, step: Step, number: int, page: Page) -> Page:
        if step.is_root and not number:
            sums = self.totals.reshape(1, -1, 2)
            self._backend.kernels.sum_outputs(self._sample.by_output, None, tree.scaled, sums)
        return super()._partition(tree, step, number, page)

    def _add_page(
        self, tree: TreeState, page: Page, lists: RowLists, gpairs: Array, hist: Histograms
    ) -> None:
        n_outputs, add_output = self._layout.n_outputs, super()._add_page
        words = 2 * hist.part_bins * (hist.stage_builds // n_outputs)

        def add(outputs: range) -> None:
            for k in outputs:
                own = hist._replace(built=hist.built[k * words :])
                add_output(tree, page, lists, gpairs[k:], own)

        # An output that has only a share of the device flushes fewer shared histograms.
        each = -(-n_outputs // self._backend.max_streams)
        runs = [range(n_outputs)[first : first + each] for first in range(0, n_outputs, each)]
        self._backend.side_by_side([functools.partial(add, outputs) for outputs in runs])

    def evaluate_splits(self, tree: TreeState, step: Step) -> None:
        given = tree, self._histograms(step), self._vector, self._binned.edges.values
        limits = self._category_limits
        self._backend.kernels.evaluate_vector(*given, limits, self.candidates, step.max_frontier)

    def accept_splits(self, tree: TreeState, step: Step, best: BestSplits, peers: Group) -> None:
        """A split carries only totals, so the rank that found it sends each output's sums."""
        kernels, vector = self._backend.kernels, self._vector
        args = tree, self._histograms(step), vector, best
        kernels.sum_left_sides(*args)
        peers.allreduce(vector.left[: 2 * step.max_frontier * vector.n_outputs])
        kernels.store_children(*args)
