"""One decision tree, as arrays indexed by node."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

LEAF = -1


@dataclass(frozen=True, eq=False)
class Tree:
    """Node 0 is the root, children come after their parent, and every node is reachable.

    A row goes left when its value is below the threshold, or when its category is not listed.
    """

    left: NDArray[np.int32]  # LEAF for a leaf; the right child is left + 1
    feature: NDArray[np.int32]  # 0 for a leaf
    value: NDArray[np.float32]  # a split's threshold, or what a leaf adds to the margin
    missing_left: NDArray[np.bool_]
    weight: NDArray[np.float32]  # the node's best constant, before the learning rate
    gain: NDArray[np.float32]
    cover: NDArray[np.float32]  # sum of hessians
    categories: dict[int, NDArray[np.int32]] = field(default_factory=dict)  # node: sorted codes

    def __len__(self) -> int:
        return len(self.left)

    def scaled(self, factor: float) -> "Tree":
        """A tree whose leaf values are multiplied by `factor`, in float32."""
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
