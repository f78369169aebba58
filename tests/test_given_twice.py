"""Parameters that are given twice, and keys that could mean two columns."""

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh

ROWS = np.random.default_rng(0).normal(size=(200, 3))


def trained(columns, params, **more):
    matrix = gh.DMatrix(pd.DataFrame(ROWS, columns=columns), ROWS.sum(axis=1), **more)
    return gh.train(params, matrix, 2).predict(matrix).tolist()


@pytest.mark.parametrize(
    ("columns", "name", "keys"),
    [
        ([1, 2, 3], "monotone", {1: -1}),
        ([1, 2, 3], "monotone", "{1: -1}"),
        ([1, 2, 3], "monotone", {"01": -1}),
        ([1, 2, 3], "monotone", {np.int64(2): -1}),
        (["2", "1", "0"], "monotone", {0: -1}),
        ([1.0, 1.5, 2.5], "monotone", {1.0: -1}),
        ([1, 2, 3], "interaction", [[1, 2]]),
        (["a", "0", "b"], "interaction", "[[0, 2]]"),
    ],
)
def test_a_key_that_is_one_columns_index_and_anothers_name_is_refused(columns, name, keys):
    with pytest.raises(gh.ParameterError, match=f"{name}_constraints: .* could be the index"):
        trained(columns, {f"{name}_constraints": keys})


@pytest.mark.parametrize(
    ("columns", "constraints"),
    [
        ([1, 2, 3], {"1": -1}),
        ([1, 2, 3], (-1, 0, 0)),
        ([0, 1, 2], {0: -1, "0": -1}),
        ([10, 20, 30], {0: -1}),
        ([10, 20, 30], {"0": -1}),
        (["a", "b", "c"], {"a": -1, 0: -1}),
        (["a", "b", "c"], pd.Series([-1, 0, 0])),
    ],
)
def test_a_key_with_one_meaning_works(columns, constraints):
    expected = trained(["a", "b", "c"], {"monotone_constraints": (-1,)})
    assert (
        trained(columns, {"monotone_constraints": constraints}) == expected != trained(columns, {})
    )


def test_a_series_of_directions_goes_by_its_index():
    by_index, by_position = (
        trained(["a", "b", "c"], {"monotone_constraints": given})
        for given in (pd.Series({"c": -1, "a": 0}), (0, 0, -1))
    )
    assert by_index == by_position


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotone_constraints": "{'a': 1, 'a': -1}"}, "the key 'a' is given two values"),
        ({"monotone_constraints": pd.Series([1, -1], ["a", "a"])}, "names a column twice"),
        ({"monotone_constraints": {1, -1}}, "a set has no order"),
        ({"interaction_constraints": [[True, False, True]]}, "not a Boolean mask"),
    ],
)
def test_constraints_that_could_mean_two_things_are_refused(params, message):
    with pytest.raises(gh.ParameterError, match=message):
        trained(["a", "b", "c"], params)


def test_feature_weights_indexed_in_another_order_are_refused():
    weights, params = pd.Series({"c": 9, "b": 1, "a": 0}), {"colsample_bynode": 0.4}
    in_order = trained(["c", "b", "a"], params, feature_weights=weights)
    assert in_order == trained(["a", "b", "c"], params, feature_weights=weights.to_numpy())
    with pytest.raises(gh.DataError, match="index names the columns in another order"):
        trained(["a", "b", "c"], params, feature_weights=weights)


@pytest.mark.parametrize(
    ("name", "first", "last"), [("eta", 1, 0.1), ("tree_method", "hist", "exact")]
)
def test_of_two_pairs_with_one_name_the_last_counts_with_a_warning(name, first, last):
    with pytest.warns(gh.GPUHistWarning, match="are both given; the last counts"):
        twice = trained(None, [(name, first), (name, last)])
    assert twice == trained(None, {name: last})


@pytest.mark.filterwarnings("error")
def test_one_value_may_be_given_twice():
    pairs = [("eta", 0.1), ("eta", 0.1), ("learning_rate", 0.1), ("eval_metric", ["mae", "mae"])]
    assert trained(None, pairs) == trained(None, {"eta": 0.1})


def test_a_metric_named_again_at_the_end_warns_that_it_is_not_the_last():
    with pytest.warns(gh.GPUHistWarning, match="names mae twice.* early stopping watches, is rmse"):
        trained(None, {"eval_metric": ["mae", "rmse", "mae"]})
