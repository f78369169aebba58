"""Constraints hold on predictions and on every path, for every way to grow a tree."""

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from gpuhist_dist.errors import ParameterError
from tests.tree.growing import make_data
from tests.tree.models import fit, nodes_of, raw, trees_of

DATA = make_data(rows=1500, missing=0.1, categories=(7,))
FRAME = pd.DataFrame(DATA.x, columns=list("abcdef"))
WAYS = {
    "hist": {},
    "approx": {"tree_method": "approx"},
    "exact": {"tree_method": "exact", "gamma": 0.5},
    "leaf-wise": {"grow_policy": "lossguide", "max_leaves": 20, "max_depth": 0},
    "penalised": {"alpha": 2, "max_delta_step": 0.7, "min_child_weight": 0},
    "forest": {"num_parallel_tree": 2, "subsample": 0.4, "colsample_bynode": 0.7},
    "by gradient": {"subsample": 0.3, "sampling_method": "gradient_based"},
    "refitted leaves": {"objective": "reg:absoluteerror"},
}
SETS = [[0, 5], [1, 2, 5], [3]]


def trained(device, way, **constraints):
    types = ["q"] * 5 + ["q" if way == "exact" else "c"]
    train, scores = gh.DMatrix(FRAME, DATA.y, feature_types=types), {}
    params = {"device": device, "eval_metric": "rmse"} | WAYS[way] | constraints
    booster = fit(params, train, 5, evals=[(train, "train")], evals_result=scores)
    error = np.sqrt(np.mean((booster.predict(train) - DATA.y) ** 2))
    assert scores["train"]["rmse"][-1] == pytest.approx(error, rel=1e-5)
    return booster


def swept(booster, feature):
    """The steps in 60 rows' predictions as one feature rises."""
    x = DATA.x[:60].repeat(80, axis=0)
    x[:, feature] = np.tile(np.linspace(-4, 4, 80), 60)
    return np.diff(booster.inplace_predict(x).reshape(60, 80))


def leaves_are_ordered(tree, directions):
    def below(node):
        left, right = tree["left_children"][node], tree["right_children"][node]
        return [tree["split_conditions"][node]] if left < 0 else below(left) + below(right)

    return all(
        max(sign * value for value in below(tree["left_children"][node.number]))
        <= min(sign * value for value in below(tree["right_children"][node.number]))
        for node in nodes_of(tree)
        if (sign := directions.get(node.feature))
    )


@pytest.mark.parametrize("way", WAYS)
def test_monotone(device, way):
    directions = {0: 1, 2: -1, 4: 1}
    free, bound = trained(device, way), trained(device, way, monotone_constraints=directions)
    for feature, sign in directions.items():
        assert (sign * swept(free, feature)).min() < 0 <= (sign * swept(bound, feature)).min()
    assert swept(bound, 0).any()
    assert all(leaves_are_ordered(tree, directions) for tree in trees_of(bound))
    assert not all(leaves_are_ordered(tree, directions) for tree in trees_of(free))


def paths_of(booster):
    return {frozenset(node.above) for tree in trees_of(booster) for node in nodes_of(tree)}


def joint_effect(booster, first, second):
    """How far the effect of one feature depends on the other."""
    corners = []
    for values in ((-1, -1), (1, 1), (-1, 1), (1, -1)):
        x = DATA.x[:200].copy()
        x[:, [first, second]] = values
        corners.append(booster.inplace_predict(x))
    return np.abs(corners[0] + corners[1] - corners[2] - corners[3]).max()


@pytest.mark.parametrize("way", WAYS)
def test_interactions(device, way):
    free, bound = trained(device, way), trained(device, way, interaction_constraints=SETS)

    def allowed(path):
        return len(path) < 2 or any(path <= set(members) for members in SETS)

    assert all(map(allowed, paths_of(bound))) and not all(map(allowed, paths_of(free)))
    assert {0, 5} in paths_of(bound)
    assert joint_effect(bound, 0, 2) < 1e-5 < joint_effect(free, 0, 2)


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        (
            "monotone",
            [(1, 0, -1, 0, 0, 0), [1, 0, -1], "(1,0,-1)", {"c": -1, "a": 1}, {0: 1, 2: -1}],
        ),
        ("interaction", [SETS, "[[0, 5], [1, 2, 5], [3]]", [["a", "f"], ["b", "c", "f"], ["d"]]]),
    ],
)
def test_by_index_by_name_or_as_text(device, name, spellings):
    models = {raw(trained(device, "hist", **{f"{name}_constraints": each})) for each in spellings}
    assert len(models) == 1 and raw(trained(device, "hist")) not in models


@pytest.mark.parametrize(
    ("constraints", "cause"),
    [
        ({"monotone_constraints": {"aa": 1}}, "no column named 'aa'; did you mean 'a'"),
        ({"monotone_constraints": {-1: 1}}, "no column -1 among 6"),
        ({"monotone_constraints": (0,) * 7}, "7 entries for 6 columns"),
        ({"monotone_constraints": (2,)}, "monotone_constraints"),
        ({"monotone_constraints": {"f": 1}}, "'f' is categorical"),
        ({"monotone_constraints": {"a": 1, 0: -1}}, "'a' is given two directions"),
        ({"interaction_constraints": [[0, 6]]}, "no column 6 among 6"),
        ({"interaction_constraints": [["a", "z"]]}, "no column named 'z'"),
        ({"interaction_constraints": ["a", "b"]}, "interaction_constraints"),
    ],
)
def test_a_mistaken_constraint_is_named(constraints, cause):
    with pytest.raises(ParameterError, match=cause):
        trained("cpu", "hist", **constraints)
