"""Choosing trials to average, and making one model of their folds."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.objectives import objective_for

# More gain nothing on real tables, and each adds all its folds to the model.
MAX_PICKS = 4

Weights = dict[int, float]  # by trial; they add up to 1


def choose_weights(
    sizes: Mapping[int, int], loss_of: Callable[[Weights], float], max_trees: float
) -> tuple[Weights, float]:
    """Pick trials one by one, with repeats: each time the one that makes the best average.

    `sizes` has each candidate's number of trees, the best one's first. The result is the best
    average along the way, and its loss.
    """
    picks = [next(iter(sizes))]
    best = _shares(picks), loss_of(_shares(picks))
    while len(picks) < MAX_PICKS and len(sizes) > 1:
        fitting = [k for k in sizes if sum(sizes[member] for member in {k, *picks}) <= max_trees]
        losses = np.array([loss_of(_shares([*picks, number])) for number in fitting])
        chosen = int(np.argmin(np.nan_to_num(losses, nan=np.inf)))
        picks.append(fitting[chosen])
        if losses[chosen] < best[1]:
            best = _shares(picks), float(losses[chosen])
    return best


def _shares(picks: list[int]) -> Weights:
    return {number: count / len(picks) for number, count in collections.Counter(picks).items()}


def averaged(members: Sequence[tuple[Ensemble, float]], uses_intercepts: bool) -> Ensemble:
    """One model whose margins are the weighted sum of theirs. The weights add up to 1.

    It has the first one's intercept, and each other's difference from that goes into the leaves
    of its first round. Their rounds alternate, so that a model cut short has some of each.
    """
    first = members[0][0]
    base_margins = objective_for(first.objective, first.objective_params).base_margins
    blend = dataclasses.replace(first, trees=[], tree_outputs=[], round_starts=[0]).copy()
    rounds = range(max(model.n_rounds for model, _ in members))
    for number, (model, weight) in itertools.product(rounds, members):
        if number < model.n_rounds:
            span = model.tree_span(number, number + 1)
            trees, outputs = model.trees[span], model.tree_outputs[span]
            if uses_intercepts and not number:
                shifts = base_margins(model.base_score) - base_margins(first.base_score)
                for output in set(outputs):
                    index = outputs.index(output)
                    trees[index] = _shifted(trees[index], shifts, output)
            blend.add_round([tree.scaled(weight) for tree in trees], outputs)
    return blend


def _shifted(tree: Tree, shifts: NDArray[np.float32], output: int) -> Tree:
    leaves = tree.left == LEAF
    if tree.vectors is not None:
        return dataclasses.replace(tree, vectors=tree.vectors + leaves[:, None] * shifts)
    return dataclasses.replace(
        tree, value=np.where(leaves, tree.value + shifts[output], tree.value)
    )
