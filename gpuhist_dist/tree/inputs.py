"""What differs from tree to tree, worked out for many trees at once and uploaded together."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend.random_keys import random_keys
from gpuhist_dist.backend.records import MIN_GAIN, TreeParams
from gpuhist_dist.params import Params


class TreePlan(NamedTuple):
    number: int  # in the model; it keys the tree's random numbers
    params: Params
    leaf_limit: float = math.inf
    min_gain: float = MIN_GAIN


def tree_params(plans: Sequence[TreePlan], total_rows: int) -> NDArray[np.void]:
    table, first = np.empty(len(plans), TreeParams), 0
    for _, alike in itertools.groupby(plans, lambda plan: (id(plan.params), *plan[2:])):
        (_, params, leaf_limit, min_gain), *others = alike
        table[first : first + 1 + len(others)] = (
            *(0, 0, 0, min_gain),
            *(params.reg_lambda, params.reg_alpha, params.growing_gamma, params.min_child_weight),
            *(params.leaf_bound, params.subsample * total_rows),
            *(params.eta / params.num_parallel_tree, params.subsample, leaf_limit),
        )
        first += 1 + len(others)
    seed, numbers = plans[0].params.seed, [plan.number for plan in plans]
    for field, use in (("row_key", "rows"), ("level_key", "levels"), ("node_key", "nodes")):
        table[field] = random_keys(seed, use, numbers)
    return table
