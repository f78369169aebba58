"""Turns thresholds on derived columns into sets of categories, and back.

Here a tree *on derived columns* numbers those after all of the model's features.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.encoding.columns import ALL_FOLDS, LEVEL_STRIDE
from gpuhist_dist.model.tree import LEAF, Tree

# A longer list is cut down to the categories that can reach its node.
MAX_WHOLE_LIST = 64
ALL_BITS = -1

Codes = NDArray[np.int32]


class SplitTranslator:
    """Unlisted categories go left, so the side of the prior becomes the left child. Categories
    that training never saw then go with the prior, and need no room in the file.

    A stored split keeps its threshold, which prediction ignores. With it, a run that resumes
    can send each training row where its cross-fitted value sent it.
    """

    def __init__(self, tables: dict[int, NDArray[np.uint16]], n_features: int) -> None:
        self._n_features = n_features
        # By derived column: its value for each slot.
        self._values = [own.copy() for table in tables.values() for own in table[ALL_FOLDS].T]
        origins = [feature for feature, table in tables.items() for _ in table.T]
        self._origins = np.array([*range(n_features), *origins], np.int32)
        # By column. A feature's own is NaN, which is above no threshold.
        ends = [(np.nan, np.nan)] * n_features + [own[-2:] for own in self._values]
        self._of_missing, self._of_unknown = np.array(ends, np.float32).T
        self._columns = {
            feature: np.flatnonzero(self._origins == feature)[1:].tolist() for feature in tables
        }
        self._known_sets: dict[tuple[int, float], tuple[Codes, int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known_sets": {}}

    def stored(self, tree: Tree, columns: Codes) -> Tree:
        """A tree whose nodes test these derived columns, as one on the model's features."""
        derived = columns >= self._n_features
        swapped = self._of_unknown[columns] >= tree.value
        with_prior = (self._of_missing[columns] >= tree.value) == swapped
        order = _order_after_swaps(tree.left, swapped)
        left, columns, value = tree.left[order], columns[order], tree.value[order]
        return Tree(
            left,
            self._origins[columns],
            value,
            np.where(derived, with_prior, tree.missing_left)[order],
            tree.weight[order],
            tree.gain[order],
            tree.cover[order],
            _LazySets(self, left, columns, value),
            None if tree.vectors is None else tree.vectors[order],
        )

    def as_grown(self, tree: Tree) -> Tree:
        """The tree on derived columns that is stored as this one. If there is none, the tree was
        grown in another way or on other rows, and is returned as it is."""
        if isinstance(sets := tree.categories, _LazySets) and sets.translator is self:
            return self._unswapped(tree, sets.columns)
        columns = tree.feature.copy()
        for node in tree.categories:
            own = self._columns.get(int(columns[node]), ())
            if not 0 < tree.value[node] < LEVEL_STRIDE * len(own):
                return tree
            columns[node] = own[int(tree.value[node]) // LEVEL_STRIDE]
        grown = self._unswapped(tree, columns)
        again = self.stored(grown, grown.feature)
        same = np.array_equal(again.missing_left, tree.missing_left) and all(
            np.array_equal(again.categories[node], codes) for node, codes in tree.categories.items()
        )
        return grown if same else tree

    def _unswapped(self, tree: Tree, columns: Codes) -> Tree:
        order = _order_after_swaps(tree.left, self._of_unknown[columns] >= tree.value)
        arrays = {name: own[order] for name, own in vars(tree).items() if type(own) is np.ndarray}
        arrays["feature"] = columns[order]
        return Tree(**arrays, categories={}, keeps_leaf_weights=tree.keeps_leaf_weights)

    def sets(self, left: Codes, columns: Codes, thresholds: NDArray[Any]) -> dict[int, Codes]:
        """The categories that go right at each split of a stored tree."""
        sets: dict[int, Codes] = {}
        cut_down: dict[int, int] = {}
        # For each node, and each feature that a split above it tests: the categories that reach it.
        reaching: dict[int, dict[int, int]] = {0: {}}
        origins, derived = self._origins[columns], columns - self._n_features
        nodes = zip(*(own.tolist() for own in (left, origins, derived, thresholds)), strict=True)
        for node, (child, feature, column, threshold) in enumerate(nodes):
            if child == LEAF:
                continue
            reaching[child] = reaching[child + 1] = above = reaching[node]
            if column < 0:
                continue
            sets[node], bits = self._going_right(column, threshold)
            arriving = above.get(feature, ALL_BITS)
            reaching[child] = above | {feature: arriving & ~bits}
            reaching[child + 1] = above | {feature: (right := arriving & bits)}
            if len(sets[node]) > MAX_WHOLE_LIST and right != bits:
                cut_down[node] = right or bits & -bits  # a file allows no empty list
        return sets | dict(zip(cut_down, _listed(list(cut_down.values())), strict=True))

    def _going_right(self, column: int, threshold: float) -> tuple[Codes, int]:
        """The categories as a list, and as the bits of an integer, which are quick to intersect."""
        if (column, threshold) not in self._known_sets:
            high = self._values[column] >= threshold
            right = high[:-2] != high[-1]
            codes = np.flatnonzero(right)
            if not len(codes):  # only missing values go right: list a code well past those in use
                codes = np.array([2 * len(high) + 32])
            bits = int.from_bytes(np.packbits(right, bitorder="little").tobytes(), "little")
            self._known_sets[column, threshold] = codes.astype(np.int32), bits
        return self._known_sets[column, threshold]


def _listed(sets: list[int]) -> list[Codes]:
    """The numbers of each integer's bits that are set."""
    if not sets:
        return []
    width = max(own.bit_length() for own in sets) // 8 + 1
    packed = np.frombuffer(b"".join(own.to_bytes(width, "little") for own in sets), np.uint8)
    rows = np.unpackbits(packed, bitorder="little").view(bool).reshape(len(sets), -1)
    return [row.nonzero()[0].astype(np.int32) for row in rows]


class _LazySets(Mapping[int, Codes]):
    """A tree's sets, made on first use. They can be a hundred times the size of its nodes, and
    most trees of `cv` and `tune` are thrown away unread."""

    def __init__(
        self, translator: SplitTranslator, left: Codes, columns: Codes, thresholds: NDArray[Any]
    ) -> None:
        self.translator, self.columns = translator, columns
        self._nodes = left, columns, thresholds

    def __reduce__(self) -> tuple[Any, ...]:
        return _LazySets, (self.translator, *self._nodes)

    @functools.cached_property
    def _sets(self) -> dict[int, Codes]:
        return self.translator.sets(*self._nodes)

    def __getitem__(self, node: int) -> Codes:
        return self._sets[node]

    def __iter__(self) -> Iterator[int]:
        return iter(self._sets)

    def __len__(self) -> int:
        return len(self._sets)


def _order_after_swaps(left: Codes, swapped: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The old number of each node, once the children of the marked splits have changed places."""
    order, lefts = np.arange(len(left)), left[swapped]
    rights = lefts + 1
    order[lefts], order[rights] = rights, lefts
    return order
