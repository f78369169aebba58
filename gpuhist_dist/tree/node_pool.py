"""The nodes of a growing tree on the device, and their conversion to a stored tree."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Backend
from gpuhist_dist.backend.base import Check, as_words
from gpuhist_dist.backend.records import (
    Node,
    NodeToEvaluate,
    ScaledParams,
    TreeCounters,
    TreeParams,
    TreeState,
)
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.tree.features import FeatureChoice
from gpuhist_dist.tree.schedule import FIRST_CAPACITY, Schedule, TreeLimits


class NodePool:
    """Starts small for a deep tree, whose worst case is far beyond what it is likely to need."""

    def __init__(
        self,
        backend: Backend,
        limits: TreeLimits,
        schedule: Schedule,
        features: FeatureChoice,
        max_categories: int,
        post_prunes: bool,
    ) -> None:
        self._backend, self._max_nodes = backend, limits.max_nodes
        capacity = limits.max_nodes if limits.leafwise else min(limits.max_nodes, FIRST_CAPACITY)
        words, n_features = 2 * -(-max_categories // 64), len(features.monotone)
        self.tree = TreeState(
            params=backend.records(1, TreeParams),
            scaled=backend.records(1, ScaledParams),
            counters=backend.records(1, TreeCounters),
            nodes=backend.records(capacity, Node),
            categories=backend.zeros(capacity * words, np.uint32),
            to_partition=backend.zeros(schedule.max_builds, np.int32),
            builds=backend.zeros(schedule.max_builds, np.int32),
            frontier=backend.records(schedule.max_frontier, NodeToEvaluate),
            free_slots=backend.zeros(schedule.n_slots, np.int32),
            heap=backend.zeros(limits.max_leaves * limits.leafwise, np.int64),
            monotone=backend.asarray(features.monotone),
            allowed=backend.zeros(
                schedule.max_frontier * n_features * features.varies_by_node, np.uint8
            ),
            capacity=capacity,
            category_words=words,
            n_slots=schedule.n_slots,
            n_features=n_features,
            max_depth=limits.max_depth,
            max_leaves=limits.max_leaves,
            constrained=int(features.monotone.any()),
            post_prunes=int(post_prunes),
        )

    def enlarge_if_half_full(self, n_nodes: int) -> bool:
        backend, old = self._backend, self.tree
        if 2 * n_nodes < old.capacity or old.capacity == self._max_nodes:
            return False
        capacity = min(4 * old.capacity, self._max_nodes)
        nodes = backend.records(capacity, Node)
        categories = backend.zeros(capacity * old.category_words, np.uint32)
        as_words(nodes[: old.capacity])[...] = as_words(old.nodes)
        categories[: len(old.categories)] = old.categories
        self.tree = old._replace(nodes=nodes, categories=categories, capacity=capacity)
        return True

    def start_download(self, n_nodes: int, check: Check) -> Callable[[], Tree]:
        tree, read = self.tree, self._backend.start_read
        nodes = read(as_words(tree.nodes[:n_nodes]))
        if not tree.category_words:
            return lambda: stored_tree(nodes(check).view(Node), None)
        bits = read(tree.categories[: n_nodes * tree.category_words])
        return lambda: stored_tree(nodes(check).view(Node), bits(check).reshape(n_nodes, -1))


def stored_tree(pool: NDArray[np.void], bits: NDArray[np.uint32] | None) -> Tree:
    """Number the nodes level by level, whatever the order in which they were created."""
    lefts, levels = pool["left"], [np.zeros(1, np.int32)]
    while len(children := lefts[levels[-1]]) and len(children := children[children != 0]):
        levels.append((children[:, None] + np.arange(2, dtype=np.int32)).ravel())
    order = np.concatenate(levels)
    nodes = pool.take(order)
    if not (np.isfinite(nodes["cover"][0]) and np.isfinite(nodes["value"]).all()):
        raise DataError(
            "a gradient, hessian or leaf value is not finite in float32; rescale very large labels "
            "or weights, lower eta, or check the custom objective"
        )
    splits = nodes["left"] != 0
    by_category = splits & (nodes["bin"] < 0)
    categories = {}
    if bits is not None:
        listed = np.flatnonzero(by_category)
        rows, words = np.nonzero(bits[order[listed]])
        hits, offsets = np.nonzero(bits[order[listed[rows]], words][:, None] >> np.arange(32) & 1)
        codes = (32 * words[hits] + offsets).astype(np.int32)
        bounds = np.searchsorted(rows[hits], np.arange(len(listed) + 1)).tolist()
        categories = {
            node: codes[bounds[i] : bounds[i + 1]] for i, node in enumerate(listed.tolist())
        }
    return Tree(
        left=np.where(splits, 2 * np.cumsum(splits, dtype=np.int32) - 1, np.int32(LEAF)),
        feature=nodes["feature"] * splits,
        value=np.where(splits, nodes["threshold"], nodes["value"]),
        missing_left=splits & (nodes["missing_left"] != 0),
        weight=nodes["weight"].copy(),
        gain=nodes["gain"] * splits,
        cover=nodes["cover"].copy(),
        categories=categories,
    )
