"""A tree in XGBoost's file. Every index is checked on reading, since the kernels check none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.errors import ModelError
from gpuhist_dist.model.section import INT32_MAX, Section
from gpuhist_dist.model.tree import LEAF, Tree

MAX_CATEGORY_CODE = 2**24 - 1  # float32 holds every whole number up to here


def write_tree(tree: Tree, number: int, n_features: int) -> dict[str, Any]:
    left = np.asarray(tree.left, np.int32)
    splits = np.flatnonzero(left != LEAF)
    parents = np.full(len(tree), INT32_MAX, np.int32)
    parents[left[splits]] = parents[left[splits] + 1] = splits
    categorical = np.array(sorted(tree.categories), np.int32)
    lists = [tree.categories[node] for node in categorical.tolist()]
    sizes = np.array([len(codes) for codes in lists], np.int64)
    split_type = np.zeros(len(tree), np.uint8)
    split_type[categorical] = 1
    stored = {
        "base_weights": _finite(_base_weights(tree)).ravel(),
        "categories": np.concatenate(lists or [categorical]).astype(np.int32),
        "categories_nodes": categorical,
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
        "default_left": (tree.missing_left & (left != LEAF)).astype(np.uint8),
        "id": number,
        "left_children": left,
        "loss_changes": _finite(tree.gain),
        "parents": parents,
        "right_children": left + (left != LEAF),
        "split_conditions": np.asarray(tree.value, np.float32),
        "split_indices": np.asarray(tree.feature, np.int32),
        "split_type": split_type,
        "sum_hessian": _finite(tree.cover),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(n_features),
            "num_nodes": str(len(tree)),
            "size_leaf_vector": str(tree.leaf_values.shape[1]),
        },
    }
    if tree.vectors is not None:  # a leaf's right child is then its row in leaf_weights
        is_leaf = left == LEAF
        parents[0] = -1
        stored["leaf_weights"] = tree.vectors[is_leaf].ravel()
        stored["right_children"] = np.where(is_leaf, is_leaf.cumsum() - 1, left + 1).astype(
            np.int32
        )
    return stored


def _base_weights(tree: Tree) -> NDArray[np.float32]:
    """As in XGBoost's hist: a split's weight, and a leaf's value with the learning rate."""
    weights = tree.weight.reshape(len(tree), -1)
    # The shapes differ if XGBoost grew the tree from a reduced gradient.
    if tree.keeps_leaf_weights or weights.shape != tree.leaf_values.shape:
        return weights
    return np.where((tree.left == LEAF)[:, None], tree.leaf_values, weights)


def read_tree(stored: Section, n_features: int, n_outputs: int) -> Tree:
    width = stored["tree_param"].count("size_leaf_vector", 0, INT32_MAX, default=1) or 1
    if width not in (1, n_outputs):
        raise stored["tree_param"].error("size_leaf_vector", f"is {width} for {n_outputs} outputs")
    count = stored["tree_param"].count("num_nodes", 1, INT32_MAX)
    order, left = _layout(stored, count, width > 1)
    is_split = left != LEAF
    feature = stored.integers("split_indices", count)[order] * is_split
    stored.check_range("split_indices", feature, 0, n_features - 1)
    categories = _read_categories(stored, count, order, is_split)
    value = stored.floats("split_conditions", count)[order]
    # A categorical split's is the threshold of target encoding, or else a writer's filler.
    value[[node for node in categories if not value[node] >= 1]] = 0
    vectors = None
    if width > 1:
        value[~is_split] = 0
        weight, vectors = _read_vectors(stored, count, width, order, is_split)
    else:
        weight = stored.floats("base_weights", count)[order]
    # Before 3.2, XGBoost stored no statistics with vector leaves.
    gain, cover = (
        stored.floats(key, count)[order] if width == 1 or key in stored else np.zeros(len(order))
        for key in ("loss_changes", "sum_hessian")
    )
    if np.isnan(value).any() or np.isinf(value[~is_split]).any():
        raise stored.error("split_conditions", "holds a NaN or an infinite leaf")
    leaves = value[~is_split] if vectors is None else vectors[~is_split]
    return Tree(
        left=left.astype(np.int32),
        feature=feature.astype(np.int32),
        value=_finite(value),
        missing_left=(stored.integers("default_left", count)[order] != 0) & is_split,
        weight=_finite(weight),
        gain=_finite(gain),
        cover=_finite(cover),
        categories=categories,
        vectors=vectors,
        keeps_leaf_weights=not np.array_equal(weight[~is_split], leaves),
    )


def _read_vectors(
    stored: Section, count: int, width: int, order: NDArray[Any], is_split: NDArray[Any]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`Tree.weight` and `Tree.vectors`."""
    leaves = order[~is_split]
    if "leaf_weights" in stored:
        key, rows = "leaf_weights", stored.integers("right_children", count)[leaves]
        if not np.array_equal(np.sort(rows), np.arange(len(rows))):
            raise stored.error("right_children", "does not give each leaf a row of leaf_weights")
        values = stored.floats(key, len(leaves) * width)
    else:  # before 3.2
        key, rows, values = "base_weights", leaves, stored.floats("base_weights", count * width)
    vectors = np.zeros((len(order), width), np.float32)
    vectors[~is_split] = values.reshape(-1, width)[rows]
    if not np.isfinite(vectors).all():
        raise stored.error(key, "holds a NaN or an infinite leaf")
    # A tree that XGBoost grew from a reduced gradient has weights for that gradient's outputs.
    weights = stored.floats("base_weights")
    if len(weights) % count or not len(weights):
        raise stored.error("base_weights", f"has {len(weights)} entries for {count} nodes")
    return weights.reshape(count, -1)[order], vectors


def _finite(values: NDArray[Any]) -> NDArray[np.float32]:
    values = np.asarray(values, np.float32)
    return values if np.isfinite(values).all() else np.nan_to_num(values)


def _layout(stored: Section, count: int, has_vectors: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Renumber so that a right child follows its left one, and both come after their parent.

    Gives, for each new number, the node's number in the file and its left child's new number.
    """
    left, right = stored.integers("left_children", count), stored.integers("right_children", count)
    splits = np.flatnonzero((left != LEAF) | ((right != LEAF) & (not has_vectors)))
    stored.check_range("left_children", left[splits], 0, count - 1)
    stored.check_range("right_children", right[splits], 0, count - 1)
    n_parents = np.bincount(np.concatenate([[0], left[splits], right[splits]]), minlength=count)
    if n_parents.max() > 1:
        raise ModelError(
            f"{stored.path} is cyclic or no tree: node {n_parents.argmax()} is reached twice"
        )
    if n_parents.all() and ((left[splits] > splits) & (right[splits] == left[splits] + 1)).all():
        return np.arange(count), left

    # Pruning leaves deleted nodes behind, and other writers number nodes in other orders.
    lefts, rights = left.tolist(), right.tolist()
    order, new_left = [0], []
    for node in order:  # breadth first: the list grows while it is read
        new_left.append(LEAF if lefts[node] == LEAF else len(order))
        if lefts[node] != LEAF:
            order.extend((lefts[node], rights[node]))
    deleted = stored["tree_param"].count("num_deleted", 0, count, default=0)
    if len(order) + deleted != count:
        raise ModelError(
            f"{stored.path} is cyclic or broken: its root reaches {len(order)} "
            f"of its {count - deleted} nodes"
        )
    return np.array(order), np.array(new_left)


def _read_categories(
    stored: Section, count: int, order: NDArray[Any], is_split: NDArray[Any]
) -> dict[int, NDArray[np.int32]]:
    if "split_type" not in stored:
        return {}
    split_type = stored.integers("split_type", count)[order] * is_split
    stored.check_range("split_type", split_type, 0, 1)
    if not split_type.any():
        return {}
    codes, nodes = stored.integers("categories"), stored.integers("categories_nodes")
    begins = stored.integers("categories_segments", len(nodes))
    sizes = stored.integers("categories_sizes", len(nodes))
    stored.check_range("categories", codes, 0, MAX_CATEGORY_CODE)
    stored.check_range("categories_sizes", sizes, 1, len(codes))
    stored.check_range("categories_segments", begins, 0, len(codes))
    # Overlapping lists would let a small file ask for quadratic memory.
    if sizes.sum() > len(codes) or (begins + sizes > len(codes)).any():
        raise stored.error("categories_sizes", "asks for more categories than are stored")
    positions = {node: position for position, node in enumerate(nodes.tolist())}
    categories = {}
    for node in np.flatnonzero(split_type).tolist():
        position = positions.get(int(order[node]))
        if position is None:
            raise stored.error("categories_nodes", f"lacks the categorical node {order[node]}")
        listed = codes[begins[position] : begins[position] + sizes[position]].astype(np.int32)
        categories[node] = listed if (listed[1:] > listed[:-1]).all() else np.unique(listed)
    return categories
