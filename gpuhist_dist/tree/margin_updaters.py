"""Adding each new tree to the margins of the training set and of the evaluation sets."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.records import Page, RawRows, RowLists, TreeState
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.binning.binned import Pages
from gpuhist_dist.data.loading import BatchLoader


class Sources(NamedTuple):
    one_pass: Callable[[], Iterable[tuple[int, Page | RawRows]]]  # first row, and bins or values
    resident: bool  # whether every pass reads the same memory


def from_pages(pages: Pages, resident: bool) -> Sources:
    return Sources(lambda: ((span.first_row, page) for span, page in pages()), resident)


def from_loader(loader: BatchLoader) -> Sources:
    return Sources(lambda: ((each.first_row, each.rows) for each in loader), loader.resident)


class MarginUpdater:
    """Finds the last tree's leaves for this rank's rows of one data set, by traversing it."""

    def __init__(self, backend: Backend, tree: Callable[[], TreeState], sources: Sources) -> None:
        self._backend, self._tree, self.sources = backend, tree, sources
        # By a page's first row: where its rows got to while the tree grew, if known.
        self.row_lists: dict[int, RowLists] = {}

    def add_leaf_values(self, margins: Array) -> None:
        self._visit_leaves(margins)

    def find_leaves(self, leaves: Array) -> None:
        self._visit_leaves(leaves)

    def _visit_leaves(self, out: Array) -> None:
        for first_row, source in self.sources.one_pass():
            rows = out if source.n_rows == len(out) else out[first_row : first_row + source.n_rows]
            lists = self.row_lists.get(first_row)
            self._backend.kernels.traverse_tree(self._tree(), source, lists, rows)


class RowRouter(MarginUpdater):
    """For training rows. With all columns on this rank, a step has nothing to exchange."""

    positions: Array | None = None

    def begin_tree(self) -> None:
        pass

    def advance(self, tree: TreeState) -> None:
        pass


class PositionRouter(RowRouter):
    """Keeps each row's node. The rank with a split's column sends the others one bit per row."""

    def __init__(
        self,
        backend: Backend,
        tree: Callable[[], TreeState],
        sources: Sources,
        peers: Group,
        features: range,
        n_rows: int,
        own_rows: slice,
    ) -> None:
        super().__init__(backend, tree, sources)
        self._peers, self._features = peers, features
        self.positions = backend.empty(n_rows, np.int32)
        self._own_positions = self.positions[own_rows]
        self._words = backend.empty(-(-n_rows // 64), np.int64)
        self._bits = self._words.view(np.uint32)

    def begin_tree(self) -> None:
        self._backend.clear(self.positions)

    def advance(self, tree: TreeState) -> None:
        kernels, positions = self._backend.kernels, self.positions
        self._backend.clear(self._words)
        for first_row, source in self.sources.one_pass():
            kernels.mark_left_rows(tree, source, first_row, self._features, positions, self._bits)
        self._peers.allreduce(self._words)
        kernels.advance_positions(tree, self._bits, positions)

    def _visit_leaves(self, out: Array) -> None:
        self._backend.kernels.resolve_leaves(self._tree(), self._own_positions, out)
