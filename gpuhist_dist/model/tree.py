"""One decision tree, as arrays indexed by node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

LEAF = -1


@dataclass(frozen=True, eq=False)
class Tree:
    """Node 0 is the root, children come after their parent, and every node is reachable.

    A row goes left when its value is below the threshold, or when its category is not listed.

    A tree with *vector leaves* adds to all outputs, and counts as a tree of output 0. Its leaves
    have their values in `vectors` and 0 in `value`, a node has a row in `weight`, and gain and
    cover are sums over the outputs.
    """

    left: NDArray[np.int32]  # LEAF for a leaf; the right child is left + 1
    feature: NDArray[np.int32]  # 0 for a leaf
    value: NDArray[np.float32]  # a split's threshold, or what a leaf adds to the margin
    missing_left: NDArray[np.bool_]
    weight: NDArray[np.float32]  # a split's best constant, before the learning rate
    gain: NDArray[np.float32]
    cover: NDArray[np.float32]  # sum of hessians
    categories: Mapping[int, NDArray[np.int32]] = field(default_factory=dict)  # node: sorted codes
    vectors: NDArray[np.float32] | None = None  # [node, output], with zeros for a split
    # Its file had other base_weights than the values for its leaves, and gets them back on saving.
    keeps_leaf_weights: bool = False

    def __len__(self) -> int:
        return len(self.left)

    @property
    def leaf_values(self) -> NDArray[np.float32]:
        """[node, output], with one output for scalar leaves. Only the rows of leaves count."""
        return self.value[:, None] if self.vectors is None else self.vectors

    def scaled(self, factor: float) -> "Tree":
        """A tree whose leaf values are multiplied by `factor`, in float32."""
        if self.vectors is not None:
            return replace(self, vectors=self.vectors * np.float32(factor))
        factors = np.where(self.left == LEAF, np.float32(factor), np.float32(1))
        return replace(self, value=self.value * factors)

    def with_codes_as_missing(self, codes_by_feature: dict[int, range]) -> "Tree":
        """A tree in which these category codes take the same branches as a missing value."""
        categories = dict(self.categories)
        for node, listed in self.categories.items():
            if codes := codes_by_feature.get(int(self.feature[node])):
                if not self.missing_left[node]:
                    listed = np.union1d(listed, codes)
                elif not len(listed := np.setdiff1d(listed, codes)):
                    listed = np.array([codes.stop])  # the file format allows no empty list
                categories[node] = listed.astype(np.int32)
        return replace(self, categories=categories)


def with_scalar_leaves(
    trees: Sequence[Tree], outputs: Sequence[int]
) -> tuple[list[Tree], list[int]]:
    """Trees that predict the same, and their outputs: one for each output of a vector-leaf tree."""
    scalar_trees, scalar_outputs = [], []
    for tree, first_output in zip(trees, outputs, strict=True):
        for output, leaves in enumerate(tree.leaf_values.T, first_output):
            own = tree
            if tree.vectors is not None:
                value = np.where(tree.left == LEAF, leaves, tree.value)
                own = replace(tree, value=value, weight=leaves, vectors=None)
            scalar_trees.append(own)
            scalar_outputs.append(output)
    return scalar_trees, scalar_outputs
