"""A model's trees on the device while it is trained, so that any few of them can be walked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.packed import PackedForest
from gpuhist_dist.model.nodes import Nodes
from gpuhist_dist.model.tree import LEAF, Tree, with_scalar_leaves
from gpuhist_dist.predict.forest import pack_nodes

WIDE_WORDS = 4


class GrowingForest:
    """A tree is packed once. Later trees may be of any size and test any column, so all nodes are
    wide and each column has a slot. A tree with vector leaves is packed once for each output."""

    def __init__(self, n_features: int, n_outputs: int, backend: Backend) -> None:
        self._backend, self._n_outputs = backend, n_outputs
        self._columns = backend.asarray(np.arange(n_features, dtype=np.int32))
        self._nodes, self._sets = _Vector(backend, np.uint32), _Vector(backend, np.int32)
        self._packed = np.empty((4, 0), np.int32)  # each one's tree number, output, root and depth
        self._n_trees = 0

    def append(self, trees: Sequence[Tree], outputs: Sequence[int]) -> None:
        widths = [tree.leaf_values.shape[1] for tree in trees]
        numbers = np.arange(self._n_trees, self._n_trees + len(trees)).repeat(widths)
        self._n_trees += len(trees)
        trees, outputs = with_scalar_leaves(trees, outputs)
        nodes = Nodes(trees)
        features = nodes.joined("feature", np.int64)[nodes.is_split]
        operand, test, jump, sets = pack_nodes(nodes, features, len(self._sets.items))
        roots = len(self._nodes.items) // WIDE_WORDS + nodes.roots
        added = np.array([numbers, outputs, roots, list(map(_depth, trees))], np.int32)
        self._packed = np.concatenate([self._packed, added], axis=1)
        self._nodes.extend(np.array([operand, test, jump, jump]).T.reshape(-1))
        self._sets.extend(sets)

    def select(
        self, chosen: NDArray[np.intp], weights: NDArray[np.float32]
    ) -> tuple[PackedForest, Array]:
        """The trees with these ascending numbers, and their rows of `weights` in that forest's
        order. It takes one upload."""
        is_chosen = np.zeros(self._n_trees, bool)
        is_chosen[chosen] = True
        packed = self._packed.compress(is_chosen.take(self._packed[0]), axis=1)
        numbers, outputs, roots, depths = packed.take(packed[1].argsort(), axis=1)
        starts = outputs.searchsorted(np.arange(self._n_outputs + 1))
        own_weights = weights[chosen.searchsorted(numbers)].reshape(-1).view(np.int32)
        words = np.concatenate([roots, depths, starts, own_weights], dtype=np.int32)
        uploaded, count = self._backend.empty(len(words), np.int32), len(roots)
        self._backend.start_write(uploaded, words)
        weights_at = 2 * count + len(starts)
        forest = PackedForest(
            nodes=self._nodes.items,
            sets=self._sets.items,
            columns=self._columns,
            roots=uploaded[:count].view(np.uint32),
            numbers=uploaded[:0],  # only `find_leaves` reads them
            depths=uploaded[count : 2 * count],
            output_starts=uploaded[2 * count : weights_at],
            n_slots=len(self._columns),
            n_trees=count,
            n_outputs=self._n_outputs,
            steps=int(depths.sum()) + count,
            wide=1,
        )
        return forest, uploaded[weights_at:].view(np.float32)


def _depth(tree: Tree) -> int:
    """For one small tree, this loop takes a tenth of the time of `Nodes.tree_depths`."""
    depths = [0] * len(tree)
    for node, left in enumerate(tree.left.tolist()):
        if left != LEAF:
            depths[left] = depths[left + 1] = depths[node] + 1
    return max(depths)


class _Vector:
    """An array in the back end's memory, whose room doubles as it is extended."""

    def __init__(self, backend: Backend, dtype: Any) -> None:
        self._backend = backend
        self._room = self.items = backend.empty(0, dtype)

    def extend(self, more: NDArray[Any]) -> None:
        if not len(more):
            return
        backend, begin = self._backend, len(self.items)
        end = begin + len(more)
        if end > len(self._room):
            self._room = backend.empty(2 * end, self._room.dtype)
            backend.copy(self._room[:begin], self.items)
        backend.start_write(self._room[begin:end], more)
        self.items = self._room[:end]
