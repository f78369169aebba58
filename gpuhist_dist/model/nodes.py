"""The nodes of many trees in one table, so that NumPy can work on all of them at once."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.model.tree import LEAF, Tree


class Nodes:
    """The trees concatenated: a node's number is its tree's root plus its number in that tree."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees
        self.sizes = np.array([len(tree) for tree in trees], np.int64)
        self.roots = np.cumsum(self.sizes) - self.sizes
        left = self.joined("left", np.int64)
        self.is_split = left != LEAF
        self.left = np.where(self.is_split, left + np.repeat(self.roots, self.sizes), LEAF)

    def __len__(self) -> int:
        return len(self.left)

    def joined(self, field: str, dtype: Any) -> NDArray[Any]:
        """One of a Tree's arrays, for all nodes."""
        parts = [getattr(tree, field) for tree in self.trees]
        return np.concatenate(parts, dtype=dtype) if parts else np.empty(0, dtype)

    @functools.cached_property
    def levels(self) -> list[NDArray[np.int64]]:
        """The splits at each depth."""
        levels, nodes = [], self.roots
        while len(splits := nodes[self.is_split[nodes]]):
            levels.append(splits)
            nodes = np.concatenate([self.left[splits], self.left[splits] + 1])
        return levels

    @functools.cached_property
    def depth(self) -> NDArray[np.int64]:
        depth = np.zeros(len(self), np.int64)
        for level, splits in enumerate(self.levels, 1):
            depth[self.left[splits]] = depth[self.left[splits] + 1] = level
        return depth

    @property
    def tree_depths(self) -> NDArray[np.int64]:
        return np.maximum.reduceat(self.depth, self.roots)

    def categories(self) -> dict[int, NDArray[np.int32]]:
        return {
            root + node: codes
            for root, tree in zip(self.roots.tolist(), self.trees, strict=True)
            for node, codes in tree.categories.items()
        }
