"""Turns thresholds on derived columns into sets of categories, and back.

Here a tree *on derived columns* numbers those after all of the model's features.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.encoding.columns import ALL_FOLDS, LEVEL_STRIDE
from gpuhist_dist.model.tree import Tree

# A longer list is cut down to the categories that can reach its node.
MAX_WHOLE_LIST = 64
CACHED_SPLITS = 4096


class _Split(NamedTuple):
    codes: NDArray[np.int32]  # those that go right
    missing_left: bool
    swapped: bool  # whether the low values go right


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
        self._columns = {
            feature: np.flatnonzero(self._origins == feature)[1:].tolist() for feature in tables
        }
        self._split = functools.lru_cache(CACHED_SPLITS)(functools.partial(_split, self._values))

    def stored(self, tree: Tree) -> Tree:
        """A tree on derived columns, as one on the model's features."""
        nodes = np.flatnonzero(tree.feature >= self._n_features)
        if not len(nodes):
            return tree
        splits = self._splits(tree, nodes)
        missing_left = tree.missing_left.copy()
        missing_left[nodes] = [split.missing_left for split in splits]
        categories = {
            node: codes if len(codes) <= MAX_WHOLE_LIST else self._reaching(tree, node, codes)
            for node, (codes, _, _) in zip(nodes.tolist(), splits, strict=True)
        }
        features = self._origins[tree.feature]
        tree = dataclasses.replace(
            tree, feature=features, missing_left=missing_left, categories=categories
        )
        return tree.with_children_swapped(nodes[[split.swapped for split in splits]])

    def as_grown(self, tree: Tree) -> Tree:
        """The tree on derived columns that is stored as this one. If there is none, the tree was
        grown in another way or on other rows, and is returned as it is."""
        features = tree.feature.copy()
        for node in tree.categories:
            columns = self._columns.get(int(features[node]), ())
            if not 0 < tree.value[node] < LEVEL_STRIDE * len(columns):
                return tree
            features[node] = columns[int(tree.value[node]) // LEVEL_STRIDE]
        grown = dataclasses.replace(tree, feature=features, categories={})
        nodes = np.array(list(tree.categories), np.intp)
        swapped = np.array([split.swapped for split in self._splits(grown, nodes)], bool)
        grown = grown.with_children_swapped(nodes[swapped])
        again = self.stored(grown)
        same = np.array_equal(again.missing_left, tree.missing_left) and all(
            np.array_equal(again.categories[node], codes) for node, codes in tree.categories.items()
        )
        return grown if same else tree

    def _splits(self, tree: Tree, nodes: NDArray[np.intp]) -> list[_Split]:
        columns = tree.feature[nodes] - self._n_features
        return list(map(self._split, columns.tolist(), tree.value[nodes].tolist()))

    def _reaching(self, tree: Tree, node: int, codes: NDArray[np.int32]) -> NDArray[np.int32]:
        """Those of the codes that the splits above the node, on the same feature, send to it."""
        left, origin, reaching = tree.left.tolist(), self._origins[tree.feature[node]], codes
        while node:
            is_right = node not in left
            node = left.index(node - is_right)
            if self._origins[column := tree.feature[node]] == origin:
                values = self._values[column - self._n_features][reaching]
                reaching = reaching[(values >= tree.value[node]) == is_right]
        return reaching if len(reaching) else codes[:1]  # the file format allows no empty list


def _split(by_column: list[NDArray[np.uint16]], column: int, threshold: float) -> _Split:
    high = by_column[column] >= threshold
    listed = high != high[-1]
    codes = np.flatnonzero(listed[:-2]).astype(np.int32)
    if not len(codes):  # only missing values go right: list a code that no row has
        codes = np.array([len(listed) - 2], np.int32)
    return _Split(codes, not listed[-2], bool(high[-1]))
