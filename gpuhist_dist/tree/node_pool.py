"""The nodes of a growing tree on the device, and their conversion to a stored tree."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend, records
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
NOT_FINITE = (
    "a gradient, hessian or leaf value is not finite in float32; rescale very large labels or "
    "weights, lower eta, or check the custom objective"
)


class NodePool:
    """Starts small for a deep tree, whose worst case is far beyond what it is likely to need.

    `vectors` is float32 [weight | value, output, node], with no outputs for scalar leaves. With
    `split_outputs`, the nodes' hessians are a part of all outputs', which `cover_factor` undoes.
    """

    def __init__(
        self,
        backend: Backend,
        limits: TreeLimits,
        schedule: Schedule,
        features: FeatureChoice,
        max_categories: int,
        post_prunes: bool,
        check: Check,
        n_outputs: int,
        cover_factor: float,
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
        self.vectors = backend.zeros((2, n_outputs, capacity), np.float32)
        self._cover_factor = np.float32(cover_factor)
        self.n_nodes = capacity  # a bound on the node numbers of the last tree
        arrays = self.tree.nodes, self.tree.categories, self.vectors
        node_bytes = sum(array.nbytes for array in arrays)
        if schedule.repeated and (capacity < limits.max_nodes or 4 * node_bytes > MAX_TABLE_BYTES):
            node_bytes = 0  # the tree may be far smaller than its pool, so it is downloaded alone
        fitting = MAX_TABLE_BYTES // (node_bytes + n_features * INPUT_BYTES_PER_FEATURE + 1)
        self.max_trees = max(1, min(fitting, MAX_TREES))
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
        self.vectors = backend.zeros((*self.vectors.shape[:2], capacity), np.float32)
        return True

    def store_tree(self) -> None:
        if self._table:
            self._table.store_row()
            return
        tree, count = self.tree, self.n_nodes
        arrays = tree.nodes[:count], tree.categories[: count * tree.category_words]
        pools, categories = (as_words(array)[None] for array in arrays)
        self._start_export(pools, categories, self.vectors[:, :, :count])

    def start_download(self, n_trees: int) -> None:
        if self._table:
            self._start_export(*self._table.take_rows(n_trees))

    def _start_export(self, pools: Array, categories: Array, vectors: Array) -> None:
        backend, check = self._backend, self._check
        n_nodes = self.tree.capacity if self._table else self.n_nodes
        shape = records.OUT_WORDS + self.tree.category_words, len(pools), n_nodes
        exported = backend.zeros(shape, np.int32)
        backend.kernels.export_trees(pools, categories, exported)
        read, read_vectors = backend.start_read(exported), backend.start_read(vectors)

        def trees() -> Iterator[Tree]:
            columns = read(check)
            if not self.vectors.size:
                yield from _stored_trees(columns)
                return
            by_tree = read_vectors(check).view(np.float32).reshape(shape[1], 2, -1, shape[2])
            sources = columns[records.OUT_SOURCE]
            for tree, own, nodes in zip(_stored_trees(columns), by_tree, sources, strict=True):
                yield self._with_vectors(tree, *own[:, :, nodes[: len(tree)]])

        self._downloads.append(trees())

    def _with_vectors(
        self, tree: Tree, weights: NDArray[np.float32], values: NDArray[np.float32]
    ) -> Tree:
        if not np.isfinite(values).all():
            raise DataError(NOT_FINITE)
        vectors = np.where(tree.left == LEAF, values, np.float32(0)).T.copy()
        cover = tree.cover * self._cover_factor
        return dataclasses.replace(tree, weight=weights.T.copy(), cover=cover, vectors=vectors)

    def take_tree(self) -> Tree:
        while (tree := next(self._downloads[0], None)) is None:
            self._downloads.popleft()
        return tree


def _stored_trees(exported: NDArray[np.int32]) -> Iterator[Tree]:
    """Each tree is a slice of columns that all share, since NumPy's calls cost more than nodes."""
    used = exported[records.OUT_LEFT] != 0
    starts = np.append(0, used.sum(axis=1).cumsum())
    rows = exported.reshape(len(exported), -1)
    kept = rows[: records.OUT_SOURCE].compress(used.ravel(), axis=1)
    left, feature, flags = (
        kept[records.OUT_LEFT],
        kept[records.OUT_FEATURE],
        kept[records.OUT_FLAGS],
    )
    value, weight, gain, cover = kept[records.OUT_VALUE : records.OUT_FLAGS].view(np.float32)
    columns = left, feature, value, flags & records.MISSING_LEFT != 0, weight, gain, cover
    categories: list[dict[int, NDArray[np.int32]]] = [{} for _ in used]
    if len(exported) > records.OUT_WORDS:
        trees, nodes = np.nonzero(exported[records.OUT_FLAGS] & records.BY_CATEGORY)
        sets = _set_bits(np.ascontiguousarray(exported[records.OUT_WORDS :, trees, nodes].T))
        for tree, node, codes in zip(trees.tolist(), nodes.tolist(), sets, strict=True):
            categories[tree][node] = codes
    all_flags = np.bitwise_or.reduceat(flags, starts[:-1]).tolist()
    for tree, (begin, end) in enumerate(itertools.pairwise(starts.tolist())):
        if all_flags[tree] & records.NOT_FINITE:
            raise DataError(NOT_FINITE)
        yield Tree(*[column[begin:end] for column in columns], categories[tree])  # type: ignore


def _set_bits(words: NDArray[np.int32]) -> list[NDArray[np.int32]]:
    """For each row of words, the numbers of the bits that are set."""
    rows, columns = np.nonzero(words)  # with thousands of categories, most words are zero
    bits = np.flatnonzero(np.unpackbits(words[rows, columns].view(np.uint8), bitorder="little"))
    codes = (32 * columns[bits // 32] + bits % 32).astype(np.int32)
    bounds = np.searchsorted(rows[bits // 32], np.arange(len(words) + 1))
    return [codes[begin:end] for begin, end in itertools.pairwise(bounds.tolist())]
