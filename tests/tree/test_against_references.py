"""Each method beside a naive oracle and beside XGBoost, on data where binning cannot differ."""

import json

import numpy as np
import pytest
import xgboost

from gpuhist_dist.params import parse_params
from tests.tree.growing import grow, make_data, predict
from tests.tree.oracle import Oracle

COARSE = {"levels": 9, "missing": 0.15}
MONOTONE = {"monotone_constraints": (1, -1, 0, 1, -1)}
INTERACTIONS = {"interaction_constraints": [[0, 5], [1, 2, 5], [3, 4]]}
SHARED_WITH_XGBOOST = {
    "plain": ({}, COARSE),
    "no missing": ({"max_depth": 5}, {"levels": 30}),
    "penalties": ({"reg_lambda": 7, "reg_alpha": 1.5, "gamma": 2, "min_child_weight": 11}, COARSE),
    "no penalty": ({"reg_lambda": 0, "min_child_weight": 0, "eta": 1}, COARSE),
    "max_delta_step": ({"max_delta_step": 0.9}, COARSE),
    "leaf-wise": ({"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 23}, COARSE),
    "leaf-wise, limited depth": ({"grow_policy": "lossguide", "max_leaves": 11}, COARSE),
    "monotone": (MONOTONE, {"levels": 9}),
    "interactions": (INTERACTIONS, COARSE),
    "two-byte bins": ({"max_bin": 1024}, {"rows": 400}),
    "sparse": ({}, {"levels": 9, "missing": 0.6, "sparse": True}),
    "no cache": ({"max_cached_hist_node": 1}, COARSE),
    "approx": ({"tree_method": "approx"}, COARSE),
    "exact": ({"tree_method": "exact"}, {"rows": 300, "missing": 0.1}),
    "exact, pruned": ({"tree_method": "exact", "gamma": 6}, {"rows": 300}),
    "exact, sparse": ({"tree_method": "exact"}, {"rows": 300, "missing": 0.6, "sparse": True}),
    "one-hot": ({"max_cat_to_onehot": 8}, {"levels": 9, "categories": (3, 7)}),
    "depth-wise leaves": ({"max_depth": 0, "max_leaves": 13}, {"levels": 9}),
}
OURS_ALONE = {
    "categories": ({"max_cat_threshold": 5}, COARSE | {"categories": (3, 12, 40)}),
    "monotone with the rest": (MONOTONE | {"reg_alpha": 1, "max_delta_step": 1.2}, {"levels": 9}),
    "exact, constrained": ({"tree_method": "exact"} | MONOTONE | INTERACTIONS, {"rows": 200}),
    "exact, leaf-wise": (
        {"tree_method": "exact", "grow_policy": "lossguide", "max_leaves": 9},
        {"rows": 200},
    ),
}
CASES = SHARED_WITH_XGBOOST | OURS_ALONE


def case(name):
    params, shape = CASES[name]
    data = make_data(seed=len(name), **shape)
    data.weight = np.random.default_rng(0).integers(1, 4, len(data.y)).astype(np.float32)
    return {"max_depth": 4} | params, data


@pytest.mark.parametrize("name", CASES)
def test_margins_match_the_oracle(name):
    params, data = case(name)
    grown = grow(data, params, rounds=3)
    np.testing.assert_allclose(
        grown.margins, Oracle(data, parse_params(params)).margins(3), atol=1e-4
    )
    np.testing.assert_array_equal(predict(grown.trees, data.x), grown.margins)


@pytest.mark.parametrize("name", SHARED_WITH_XGBOOST)
def test_margins_match_xgboost(name):
    params, data = case(name)
    margins = grow(data, params, rounds=5).margins
    types = list(data.shard().schema.types)
    matrix = xgboost.DMatrix(
        data.x, data.y, weight=data.weight, feature_types=types, enable_categorical=True
    )
    params = {k: json.dumps(v) if isinstance(v, list) else v for k, v in params.items()}
    theirs = xgboost.train(params | {"base_score": 0, "nthread": 1}, matrix, 5)
    np.testing.assert_allclose(margins, theirs.predict(matrix), atol=1e-4)


def test_gain_and_cover_match_xgboost():
    params, data = case("plain")
    (tree,) = grow(data, params, rounds=1).trees
    theirs = xgboost.train(
        params | {"base_score": 0}, xgboost.DMatrix(data.x, data.y, weight=data.weight), 1
    )
    (stored,) = json.loads(theirs.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    np.testing.assert_allclose(np.sort(tree.gain), np.sort(stored["loss_changes"]), atol=2e-3)
    np.testing.assert_array_equal(np.sort(tree.cover), np.sort(stored["sum_hessian"]))
