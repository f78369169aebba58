"""Rows and columns are really left out, at the rates asked for, and without bias."""

import numpy as np
import pytest

import gpuhist_dist as gh
from tests.tree.growing import make_data
from tests.tree.models import fit, nodes_of, raw, trees_of

ROWS = 4000
DATA = make_data(rows=ROWS, levels=9)
METHODS = ["hist", "approx", "exact"]


def covers_of_groups(params, gradient, groups, trees=100):
    """Each tree's hessian sum for each group of rows, where every row's hessian is 1."""
    train = gh.DMatrix(groups[:, None], gradient)
    params = params | {"num_parallel_tree": trees, "lambda": 0, "min_child_weight": 0}
    booster = fit(params, train, 1, obj=lambda *_: (gradient, np.ones(ROWS)))
    leaves = booster.predict(train, pred_leaf=True).reshape(ROWS, -1).astype(int)
    leaves = leaves[np.unique(groups, return_index=True)[1]].T
    return np.array(
        [np.take(t["sum_hessian"], own) for t, own in zip(trees_of(booster), leaves, strict=True)]
    )


@pytest.mark.parametrize("method", METHODS)
def test_uniform_rows_are_drawn_independently(device, method):
    halves = np.arange(ROWS) // (ROWS // 2)
    params = {"device": device, "tree_method": method, "subsample": 0.2}
    covers = covers_of_groups(params, halves * 100.0 - 1, halves)
    spread = np.sqrt(ROWS / 2 * 0.2 * 0.8)
    np.testing.assert_allclose(covers.mean(axis=0), 0.2 * ROWS / 2, atol=0.4 * spread)
    np.testing.assert_allclose(covers.std(axis=0), spread, rtol=0.25)


@pytest.mark.parametrize("method", METHODS)
def test_large_gradients_are_kept_and_small_ones_stand_in_for_the_rest(device, method):
    large = np.arange(ROWS) % 10 == 0
    params = {"device": device, "tree_method": method, "sampling_method": "gradient_based"}
    covers = covers_of_groups(
        params | {"subsample": 0.2}, np.where(large, 100.0, -1), +large.view("i1")
    )
    assert (covers[:, 1] == 400).all()
    # The other 400 of the sample are one in nine of the small rows, and each counts nine times.
    spread = np.sqrt(3600 * 8)
    assert covers[:, 0].mean() == pytest.approx(3600, abs=0.4 * spread)
    assert covers[:, 0].std() == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize("sampling", ["uniform", "gradient_based"])
def test_rows_that_are_left_out_still_get_their_leaves(device, sampling):
    train, scores = gh.DMatrix(DATA.x, DATA.y), {}
    params = {"device": device, "subsample": 0.05, "sampling_method": sampling}
    booster = fit(params, train, 4, evals=[(train, "train")], evals_result=scores)
    error = np.sqrt(np.mean((booster.predict(train) - DATA.y) ** 2))
    assert scores["train"]["rmse"][-1] == pytest.approx(error, rel=1e-5)
    assert raw(booster) == raw(fit(params, train, 4)) != raw(fit(params | {"seed": 1}, train, 4))


@pytest.mark.parametrize("sampling", ["uniform", "gradient_based"])
def test_a_sample_of_no_rows_adds_nothing(device, sampling):
    params = {"device": device, "subsample": 1e-12, "sampling_method": sampling, "lambda": 0}
    booster = fit(params, gh.DMatrix(DATA.x, DATA.y))
    assert [tree["split_conditions"] for tree in trees_of(booster)] == [[0], [0]]


def forest_of_noise(params, columns, trees, feature_weights=None):
    """The splits of each tree, where no feature is better than another."""
    rng = np.random.default_rng(0)
    x, y = rng.integers(8, size=(600, columns)), rng.normal(size=600)
    train = gh.DMatrix(x, y, feature_weights=feature_weights)
    booster = fit(params | {"num_parallel_tree": trees}, train, 1)
    return [[n for n in nodes_of(tree) if n.feature is not None] for tree in trees_of(booster)]


@pytest.mark.parametrize("method", METHODS)
def test_features_of_a_tree_and_of_a_level(device, method):
    params = {"device": device, "tree_method": method, "colsample_bytree": 0.3, "max_depth": 7}
    forest = forest_of_noise(params | {"colsample_bylevel": 0.34}, 20, 30)
    by_tree = [{node.feature for node in tree} for tree in forest]
    assert max(map(len, by_tree)) == 6 and len(set().union(*by_tree)) == 20
    by_level = [
        {n.feature for n in tree if len(n.above) == depth} for tree in forest for depth in range(7)
    ]
    assert max(map(len, by_level)) == 2


@pytest.mark.parametrize("policy", [{}, {"grow_policy": "lossguide", "max_leaves": 3}])
def test_features_of_a_node(device, policy):
    """The one useful feature wins whenever it is drawn, and each node draws anew."""
    x = make_data(rows=600, columns=12, levels=30).x
    params = {"device": device, "colsample_bynode": 0.25, "max_depth": 2, "num_parallel_tree": 400}
    trees = trees_of(fit(params | policy, gh.DMatrix(x, x[:, 7]), 1))
    assert np.mean([tree["split_indices"][0] == 7 for tree in trees]) == pytest.approx(
        0.25, abs=0.07
    )
    both = [tree["split_indices"][1:3] == [7, 7] for tree in trees]
    assert np.mean(both) == pytest.approx(0 if policy else 0.25**2, abs=0.04)


@pytest.mark.parametrize("unit", ["tree", "level", "node"])
def test_a_feature_is_drawn_in_proportion_to_its_weight(device, unit):
    params = {"device": device, f"colsample_by{unit}": 0.25, "max_depth": 1}
    forest = forest_of_noise(params, 4, 400, [1, 0, 3, 6])
    shares = np.bincount([tree[0].feature for tree in forest]) / 400
    assert shares[1] == 0
    np.testing.assert_allclose(shares, [0.1, 0, 0.3, 0.6], atol=0.06)


@pytest.mark.parametrize("weights", [(1, 1e-9), (1e-42, 1e-43)])
def test_features_of_weight_zero_do_not_fill_up_a_sample(device, weights):
    params = {"device": device, "colsample_bytree": 0.8, "colsample_bynode": 0.9}
    forest = forest_of_noise(params, 10, 5, [0, weights[0], 0, 0, weights[1], 0, 0, 0, 0, 0])
    assert {node.feature for tree in forest for node in tree} == {1, 4}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror", "multi:softprob"])
def test_parallel_trees_share_the_learning_rate(device, method, objective):
    params = {"device": device, "tree_method": method, "objective": objective, "max_depth": 3}
    params["num_class"] = 3 * (objective == "multi:softprob")
    train = gh.DMatrix(DATA.x, np.digitize(DATA.y, [-1, 1]) if params["num_class"] else DATA.y)
    single, forest = fit(params, train, 1), fit(params | {"num_parallel_tree": 4}, train, 1)
    assert len(trees_of(forest)) == 4 * len(trees_of(single)) and forest.num_boosted_rounds() == 1
    np.testing.assert_allclose(forest.predict(train), single.predict(train), atol=1e-5)


def test_a_random_forest_beats_its_single_tree(device):
    data = make_data(rows=2000)
    params = {
        "device": device,
        "eta": 1,
        "subsample": 0.5,
        "colsample_bynode": 0.6,
        "max_depth": 12,
    }
    train = gh.DMatrix(data.x[:1500], data.y[:1500])
    single, forest = (fit(params | {"num_parallel_tree": n}, train, 1) for n in (1, 30))
    errors = [np.std(b.inplace_predict(data.x[1500:]) - data.y[1500:]) for b in (single, forest)]
    assert errors[1] < 0.8 * errors[0]
