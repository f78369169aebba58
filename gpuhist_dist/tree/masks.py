"""Growing a tree on some rows of a binned shard, such as a fold's, with no copy of their bins.

The loss, the sample and the margins know only the chosen rows. The finder sees all rows, and those
that are not chosen have gradients of zero. So the tree is that of a copy with the same cuts.
"""

from collections.abc import Callable

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.row_subset import RowSubset
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.tree.gradients import AllRows
from gpuhist_dist.tree.margin_updaters import MarginUpdater, RowRouter

# Above this share of the rows it is quicker to add zeros for the others than to list the chosen.
MIN_SHARE_UNLISTED = 0.7


class MaskedUpdater(MarginUpdater):
    """Picks its rows' leaves from those of all rows. It must follow the `MaskedRouter`, which
    finds them."""

    def __init__(
        self,
        backend: Backend,
        tree: Callable[[], TreeState],
        whole: MarginUpdater,
        leaves: Array,
        shard: Shard,
    ) -> None:
        super().__init__(backend, tree, whole.sources)
        assert isinstance(shard.batches, RowSubset)
        self._whole, self._leaves, self._mask = whole, leaves, shard.batches.mask(backend)

    def _visit_leaves(self, out: Array) -> None:
        self._backend.kernels.pick_leaves(self._tree(), self._mask, self._leaves, out)


class MaskedRouter(MaskedUpdater, RowRouter):
    """For the training rows. `spread` is what the finder takes for the sample."""

    def __init__(
        self,
        backend: Backend,
        group: Group,
        tree: Callable[[], TreeState],
        whole: RowRouter,
        shard: Shard,
        n_rows: int,
        sample: AllRows,
    ) -> None:
        self._sample, gpairs = sample, backend.scratch((n_rows, 2), np.float32)
        self.spread = AllRows(backend, group, gpairs, 0)
        share = group.locate(shard.n_rows)[1] / group.locate(n_rows)[1]
        self.spread.drops_rows = sample.drops_rows or share < MIN_SHARE_UNLISTED
        # A finished tree no longer needs the gradients, so the leaves take their place.
        super().__init__(backend, tree, whole, gpairs.reshape(-1).view(np.int32)[:n_rows], shard)

    def begin_tree(self) -> None:
        self._backend.kernels.spread_gradients(self._mask, self._sample.gpairs, self.spread.gpairs)

    def _visit_leaves(self, out: Array) -> None:
        self._whole.find_leaves(self._leaves)
        super()._visit_leaves(out)

    def updater(self, shard: Shard) -> MaskedUpdater:
        """For other rows of the same bins."""
        return MaskedUpdater(self._backend, self._tree, self._whole, self._leaves, shard)
