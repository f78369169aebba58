"""XGBoost's `refresh` and `prune` of one finished tree, on the host."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.model.nodes import Nodes
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.tree.inputs import TreePlan


def refreshed(
    tree: Tree, leaf_sums: NDArray[np.float64], monotone: NDArray[np.int32], plan: TreePlan
) -> Tree:
    """The same splits, with statistics from the leaves' sums [node, g | h] over other rows."""
    params, levels, sums = plan.params, Nodes([tree]).levels, leaf_sums.copy()
    for splits in reversed(levels):
        sums[splits] = sums[tree.left[splits]] + sums[tree.left[splits] + 1]
    g, h = sums.T
    shrunk = np.maximum(g - params.reg_alpha, 0) + np.minimum(g + params.reg_alpha, 0)
    curvature = h + params.reg_lambda
    weight = np.divide(-shrunk, curvature, out=np.zeros(len(tree)), where=h > 0)

    # As in growing, a monotone split keeps each side's weights on its side of their mean.
    upper = np.full(len(tree), params.leaf_bound or np.inf)
    lower = -upper
    for splits in levels:
        children = tree.left[splits] + np.array([[0], [1]])
        middle = weight[children].clip(lower[splits], upper[splits]).mean(axis=0)
        side = monotone[tree.feature[splits]] * np.array([[-1], [1]])
        lower[children] = np.where(side > 0, middle, lower[splits])
        upper[children] = np.where(side < 0, middle, upper[splits])
    weight = weight.clip(lower, upper) + 0.0  # no negative zeros

    score = -(2 * (g * weight + params.reg_alpha * abs(weight)) + curvature * weight * weight)
    is_split = tree.left != LEAF
    gain = np.where(is_split, score[tree.left] + score[tree.left + 1] - score, 0)
    with np.errstate(over="ignore"):
        weight, gain, cover = np.array([weight, gain, h], np.float32)
    tree = replace(tree, weight=weight, gain=gain, cover=cover)
    return _with_new_leaves(tree, ~is_split, plan) if params.refresh_leaf else tree


def pruned(tree: Tree, plan: TreePlan) -> Tree:
    """Without the splits below `max_depth`, nor those that gain less than `gamma` and have no
    split left under them."""
    params, was_split = plan.params, tree.left != LEAF
    is_split, is_kept = np.zeros(len(tree), bool), np.arange(len(tree)) == 0
    for splits in reversed(Nodes([tree]).levels[: params.max_depth or None]):
        left = tree.left[splits]
        stays = (
            (tree.gain[splits] >= np.float32(params.gamma)) | is_split[left] | is_split[left + 1]
        )
        is_split[splits] = is_kept[left] = is_kept[left + 1] = stays
    new_numbers = np.cumsum(is_kept) - 1
    tree = _with_new_leaves(
        replace(tree, left=np.where(is_split, new_numbers[tree.left], LEAF).astype(np.int32)),
        was_split & ~is_split,
        plan,
    )
    return Tree(
        left=tree.left[is_kept],
        feature=(tree.feature * is_split)[is_kept],
        value=tree.value[is_kept],
        missing_left=(tree.missing_left & is_split)[is_kept],
        weight=tree.weight[is_kept],
        gain=np.where(is_split, tree.gain, np.float32(0))[is_kept],
        cover=tree.cover[is_kept],
        categories={
            int(new_numbers[node]): codes
            for node, codes in tree.categories.items()
            if is_split[node]
        },
    )


def _with_new_leaves(tree: Tree, leaves: NDArray[np.bool_], plan: TreePlan) -> Tree:
    """These nodes' values become their weights times the learning rate."""
    with np.errstate(over="ignore", invalid="ignore"):  # the caller reports such a leaf
        steps = tree.weight * np.float32(plan.params.eta / plan.params.num_parallel_tree)
    steps = steps.clip(-plan.leaf_limit, plan.leaf_limit)
    return replace(tree, value=np.where(leaves, steps, tree.value))
