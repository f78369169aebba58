"""Trees as the attributes of ONNX's operator TreeEnsembleRegressor.

The operator has no test for a set. So a categorical split becomes a binary search over the codes
at which the side changes, whose branches all lead to the split's two children. For "{2, 3, 7} go
right" those codes are 2, 4, 7 and 8:

    missing? its side | < 2? left | < 4? right | < 7? left | < 8? right | < infinity? left

onnxruntime lets several true branches share a node, but each false branch needs one of its own.
That is why a chain ends in a test that always holds, followed by a leaf that no row reaches.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuhist_dist.errors import ModelError
from gpuhist_dist.model.tree import LEAF, Tree

MAX_CHAIN = 8  # longer lists of codes are halved first
# A Protocol Buffers message holds 2 GB, and a node takes about 30 bytes.
MAX_NODES = 50_000_000
NODE_FIELDS = ("modes", "featureids", "values", "truenodeids", "falsenodeids")
# Its mode, feature, threshold, true and false branches, and whether a missing value counts as true.
Node = tuple[str, int, float, int, int, bool]
A_LEAF: Node = ("LEAF", 0, 0.0, 0, 0, False)


def tree_attributes(
    intercepts: Sequence[float], trees: Sequence[Tree], first_outputs: Sequence[int]
) -> dict[str, Any]:
    _check_size(trees)
    # Tree 0 is one leaf with the intercepts, so that a float32 sum rounds as our own does. The
    # operator's `base_values` would be added last.
    nodes, tree_ids, node_ids = [A_LEAF], [0], [0]
    targets = [(0, 0, output, value) for output, value in enumerate(intercepts)]
    for number, (tree, first_output) in enumerate(zip(trees, first_outputs, strict=True), 1):
        own = _nodes_of(tree)
        nodes += own
        tree_ids += [number] * len(own)
        node_ids += range(len(own))
        for leaf in np.flatnonzero(tree.left == LEAF).tolist():
            values = enumerate(tree.leaf_values[leaf].tolist(), first_output)
            targets += [(number, leaf, output, value) for output, value in values]
    names = [f"nodes_{name}" for name in (*NODE_FIELDS, "missing_value_tracks_true")]
    names += [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*targets, strict=True)]
    attributes = dict(zip(names, map(list, columns), strict=True))
    return attributes | {"nodes_treeids": tree_ids, "nodes_nodeids": node_ids}


def _check_size(trees: Sequence[Tree]) -> None:
    count = sum(
        tree.leaf_values.size + sum(len(_boundaries(codes)) for codes in tree.categories.values())
        for tree in trees
    )
    if count > MAX_NODES:
        raise ModelError(
            f"in ONNX this model would have over {count:,} nodes, and a file holds {MAX_NODES:,}; "
            "export fewer rounds, or train with fewer categories"
        )


def _nodes_of(tree: Tree) -> list[Node]:
    """The tree's nodes keep their numbers, and those of the searches follow."""
    fields = tree.feature, tree.value, tree.left, tree.missing_left
    nodes: list[Node] = [
        A_LEAF if left == LEAF else ("BRANCH_LT", feature, value, left, left + 1, missing_left)
        for feature, value, left, missing_left in zip(*(f.tolist() for f in fields), strict=True)
    ]
    for node, codes in tree.categories.items():
        mode, feature, _, left, right, missing_left = nodes[node]
        nodes[node] = mode, feature, -math.inf, left if missing_left else right, len(nodes), True
        bounds = [*map(float, _boundaries(codes)), math.inf]
        _add_search(nodes, feature, [(bound, left + i % 2) for i, bound in enumerate(bounds)])
    return nodes


def _boundaries(codes: Any) -> Any:
    """The first code of each run of listed codes, and the first after it."""
    return np.setxor1d(codes, codes + 1, assume_unique=True)


def _add_search(nodes: list[Node], feature: int, ranges: list[tuple[float, int]]) -> None:
    """Each range has the code before which it ends, and the node that its codes go to."""
    if len(ranges) <= MAX_CHAIN:
        for end, child in ranges:
            nodes.append(("BRANCH_LT", feature, end, child, len(nodes) + 1, False))
        nodes.append(A_LEAF)
        return
    half, own = len(ranges) // 2, len(nodes)
    nodes.append(A_LEAF)
    _add_search(nodes, feature, ranges[half:])
    nodes[own] = "BRANCH_LT", feature, ranges[half - 1][0], len(nodes), own + 1, False
    _add_search(nodes, feature, ranges[:half])
