"""The nodes of a growing tree on the device, and their conversion to a stored tree."""

import collections
import itertools
from collections.abc import Callable, Iterator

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
from gpuhist_dist.backend.tables import ResultTable
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.tree.features import FeatureChoice
from gpuhist_dist.tree.schedule import FIRST_CAPACITY, Schedule, TreeLimits

# Limits on the trees between two downloads. Their inputs count too, at so many bytes a feature.
MAX_TREES = 256
MAX_TABLE_BYTES = 2 << 20
INPUT_BYTES_PER_FEATURE = 40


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
        check: Check,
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
        self.n_nodes = capacity  # a bound on the node numbers of the last tree
        # A tree that is not scheduled in advance may be huge, so it is downloaded from the pool.
        node_bytes = 0 if schedule.repeated else capacity * (Node.itemsize + 4 * words)
        fitting = MAX_TABLE_BYTES // (node_bytes + n_features * INPUT_BYTES_PER_FEATURE + 1)
        self.max_trees = max(1, min(fitting, MAX_TREES))
        arrays = self.tree.nodes, self.tree.categories
        self._table = ResultTable(backend, arrays, self.max_trees) if node_bytes else None
        self._check = check
        self._downloads: collections.deque[Iterator[Tree]] = collections.deque()

    def enlarge_if_half_full(self) -> bool:
        backend, old = self._backend, self.tree
        if 2 * self.n_nodes < old.capacity or old.capacity == self._max_nodes:
            return False
        capacity = min(4 * old.capacity, self._max_nodes)
        nodes = backend.records(capacity, Node)
        categories = backend.zeros(capacity * old.category_words, np.uint32)
        as_words(nodes[: old.capacity])[...] = as_words(old.nodes)
        categories[: len(old.categories)] = old.categories
        self.tree = old._replace(nodes=nodes, categories=categories, capacity=capacity)
        return True

    def store_tree(self) -> None:
        if self._table:
            self._table.store_row()
        else:
            self._add_download(self._start_reading_pool())

    def start_download(self, n_trees: int) -> None:
        if self._table:
            self._add_download(self._table.start_download(n_trees))

    def _add_download(self, read: Callable[[Check], list[NDArray[np.int64]]]) -> None:
        check = self._check

        def trees() -> Iterator[Tree]:
            nodes, bits = read(check)
            yield from stored_trees(nodes.view(Node), bits.view(np.uint32))

        self._downloads.append(trees())

    def _start_reading_pool(self) -> Callable[[Check], list[NDArray[np.int64]]]:
        tree, count = self.tree, self.n_nodes
        arrays = tree.nodes[:count], tree.categories[: count * tree.category_words]
        reads = [self._backend.start_read(as_words(array)) for array in arrays]
        return lambda check: [read(check)[None] for read in reads]

    def take_tree(self) -> Tree:
        while (tree := next(self._downloads[0], None)) is None:
            self._downloads.popleft()
        return tree


def stored_trees(pools: NDArray[np.void], bits: NDArray[np.uint32]) -> Iterator[Tree]:
    """Number each tree's nodes level by level, whatever the order in which they were created.

    Both arrays have a row for each tree. All trees are converted together, as one long array, since
    a NumPy call costs more than a small tree's nodes do.
    """
    n_trees, capacity = pools.shape
    pool, roots = pools.reshape(-1), np.arange(n_trees) * capacity
    lefts = np.where(pools["left"], pools["left"] + roots[:, None], 0).ravel()
    levels = [roots]
    while len(children := (children := lefts[levels[-1]])[children != 0]):
        levels.append(np.add.outer(children, (0, 1)).ravel())
    order = np.concatenate(levels)
    order = order[np.argsort((order // capacity).astype(np.int16), kind="stable")]
    nodes, tree_of = pool.take(order), order // capacity
    starts = np.searchsorted(tree_of, np.arange(n_trees + 1))

    splits = nodes["left"] != 0
    splits_so_far = np.cumsum(splits, dtype=np.int32)
    splits_so_far -= (splits_so_far - splits)[starts[:-1]][tree_of]
    columns = (
        np.where(splits, 2 * splits_so_far - 1, np.int32(LEAF)),
        nodes["feature"] * splits,
        np.where(splits, nodes["threshold"], nodes["value"]),
        splits & (nodes["missing_left"] != 0),
        nodes["weight"].copy(),
        nodes["gain"] * splits,
        nodes["cover"].copy(),
    )
    categories: list[dict[int, NDArray[np.int32]]] = [{} for _ in roots]
    if bits.size:
        listed = np.flatnonzero(splits & (nodes["bin"] < 0))
        owners, sets = tree_of[listed], _set_bits(bits.reshape(len(pool), -1)[order[listed]])
        for tree, node, codes in zip(owners, (listed - starts[owners]).tolist(), sets, strict=True):
            categories[tree][node] = codes
    finite = np.logical_and.reduceat(np.isfinite(nodes["value"]), starts[:-1])
    finite &= np.isfinite(pools["cover"][:, 0])
    for tree, (begin, end) in enumerate(itertools.pairwise(starts.tolist())):
        if not finite[tree]:
            raise DataError(
                "a gradient, hessian or leaf value is not finite in float32; rescale very large "
                "labels or weights, lower eta, or check the custom objective"
            )
        yield Tree(*[column[begin:end] for column in columns], categories[tree])  # type: ignore


def _set_bits(words: NDArray[np.uint32]) -> list[NDArray[np.int32]]:
    """For each row of words, the numbers of the bits that are set."""
    rows, numbers = np.nonzero(np.unpackbits(words.view(np.uint8), axis=1, bitorder="little"))
    codes, bounds = numbers.astype(np.int32), np.searchsorted(rows, np.arange(len(words) + 1))
    return [codes[begin:end] for begin, end in itertools.pairwise(bounds.tolist())]
