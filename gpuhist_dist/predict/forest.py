"""Packs trees into the form that the prediction kernels walk."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.packed import PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.model.nodes import Nodes
from gpuhist_dist.model.tree import Tree

MISSING_RIGHT, CATEGORICAL = 1, 2
NARROW_SLOTS, NARROW_JUMP = 2**14, 2**16
# A bit set answers in one load, but is used only while it is not far longer than the list.
SET_WORDS_PER_CODE = 8
SET_WORDS_AT_A_TIME = 1 << 13


class DeviceForest:
    """Trees in a back end's memory."""

    def __init__(
        self, trees: Sequence[Tree], outputs: Sequence[int], n_outputs: int, backend: Backend
    ) -> None:
        self.forest: PackedForest = upload(pack_forest(Nodes(trees), outputs, n_outputs), backend)
        self._vectors: list[Array] = []
        if any(tree.vectors is not None for tree in trees):
            self._vectors = [backend.asarray(array) for array in _pack_vectors(trees, outputs)]
        self.work_bytes = 4 * len(trees) * bool(self._vectors)  # that `add_margins` needs for a row

    def add_margins(self, backend: Backend, rows: RawRows, margins: Array, first_row: int) -> None:
        """Add the trees, in order, to margins [outputs, rows] from `first_row` on."""
        if self._vectors:
            spans, values = self._vectors
            leaves = self.find_leaves(backend, rows)
            backend.kernels.add_leaf_vectors(leaves, spans, values, margins, first_row)
        elif self.forest.n_trees:
            backend.kernels.add_margins(rows, self.forest, margins, first_row)

    def find_leaves(self, backend: Backend, rows: RawRows) -> Array:
        leaves = backend.empty((rows.n_rows, self.forest.n_trees), np.float32)
        if self.forest.n_trees:
            backend.kernels.find_leaves(rows, self.forest, leaves)
        return leaves


def pack_forest(nodes: Nodes, outputs: Sequence[int], n_outputs: int) -> PackedForest:
    """A node takes 8 bytes, or 16 in a forest with very large trees or very many columns.

    Its words are the operand (a threshold, a leaf's value, or where its set of categories starts),
    the test (`slot << 2` with the two flags) and the jump to its left child. In 8 bytes the last
    two share a word. A slot numbers only the columns that some node tests: in a forest that splits
    on columns 3 and 70, their slots are 0 and 1.
    """
    feature = nodes.joined("feature", np.int64)
    columns, slots = np.unique(feature[nodes.is_split], return_inverse=True)
    if not len(columns):
        columns = np.zeros(1, np.int64)
    operand, test, jump, sets = pack_nodes(nodes, slots)
    wide = len(columns) > NARROW_SLOTS or jump.max(initial=0) >= NARROW_JUMP
    words = (operand, test, jump, jump) if wide else (operand, test | jump << 16)
    tree_outputs = np.array(outputs, np.int64)
    order = np.argsort(tree_outputs, kind="stable")
    depths = nodes.tree_depths[order]
    return PackedForest(
        nodes=np.stack(words, axis=1).reshape(-1),
        sets=sets,
        columns=columns.astype(np.int32),
        roots=nodes.roots[order].astype(np.uint32),
        numbers=order.astype(np.int32),
        depths=depths.astype(np.int32),
        output_starts=np.searchsorted(tree_outputs[order], range(n_outputs + 1)).astype(np.int32),
        n_slots=len(columns),
        n_trees=len(order),
        n_outputs=n_outputs,
        steps=int(depths.sum()) + len(order),
        wide=int(wide),
    )


def pack_nodes(nodes: Nodes, slots: Array, first_set: int = 0) -> tuple[Array, Array, Array, Array]:
    """The operands, tests, jumps and sets, given each split's slot and where the sets start."""
    test = np.zeros(len(nodes), np.uint32)
    test[nodes.is_split] = slots << 2
    test[nodes.is_split & ~nodes.joined("missing_left", bool)] |= MISSING_RIGHT
    jump = np.where(nodes.is_split, nodes.left - np.arange(len(nodes)), 0).astype(np.uint32)
    operand = nodes.joined("value", np.float32).view(np.uint32)

    categories = nodes.categories()
    sets, starts = _pack_sets(list(categories.values()))
    operand[list(categories)] = first_set + starts
    test[list(categories)] |= CATEGORICAL
    return operand, test, jump, sets


def upload(record: Any, backend: Backend) -> Any:
    """A named tuple with its arrays in the back end's memory."""
    return type(record)(*(f if isinstance(f, int) else backend.asarray(f) for f in record))


def _pack_vectors(trees: Sequence[Tree], outputs: Sequence[int]) -> tuple[Array, Array]:
    """The `spans` and `values` of `add_leaf_vectors`."""
    tables = [tree.leaf_values for tree in trees]
    n_nodes, widths = np.array([table.shape for table in tables], np.int64).T
    starts = np.cumsum(n_nodes * widths) - n_nodes * widths
    return np.stack([starts, outputs, widths], axis=1), np.concatenate(tables, axis=None)


def _pack_sets(lists: list[NDArray[np.int32]]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """All sets of categories in one array, and where each starts.

    The codes {1, 3} become the bit set [1, 0b1010]: its number of words, then the words. The sparse
    {5, 9000} becomes the list [-2, 5, 9000]: minus its length, then the codes.
    """
    sizes = np.array([len(codes) for codes in lists], np.int64)
    words = np.array([codes[-1] for codes in lists], np.int64) // 32 + 1
    as_bits = words <= SET_WORDS_PER_CODE * sizes
    lengths = np.where(as_bits, words, sizes) + 1
    ends = np.cumsum(lengths)
    starts, sets = ends - lengths, np.empty(lengths.sum(), np.int32)
    # A few sets at a time: a target-encoded model may list hundreds of millions of codes.
    firsts = np.unique(starts // SET_WORDS_AT_A_TIME, return_index=True)[1].tolist()
    for first, last in itertools.pairwise([*firsts, len(lists)]):
        own = sets[starts[first] : ends[last - 1]]
        bits = np.zeros(32 * len(own), bool)
        if len(dense := first + np.flatnonzero(as_bits[first:last])):
            positions = np.repeat(32 * (starts[dense] + 1 - starts[first]), sizes[dense])
            positions += np.concatenate([lists[index] for index in dense.tolist()])
            bits[positions] = True
        own[:] = np.packbits(bits, bitorder="little").view(np.int32)
    for index in np.flatnonzero(~as_bits).tolist():
        sets[starts[index] + 1 : ends[index]] = lists[index]
    sets[starts] = np.where(as_bits, words, -sizes)
    return sets, starts
