import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.tuning.space import draw_settings, parse_space

RECIPE = {"max_depth": 6, "eta": 0.05, "subsample": 0.8}


def draws(space, count=300, seed=0):
    return [draw_settings(parse_space(space, {}), RECIPE, seed, k) for k in range(count)]


def test_the_first_trial_is_as_near_to_the_recipe_as_the_space_allows():
    space = {"max_depth": [2, 4], "learning_rate": (0.1, 0.3), "grow_policy": ["lossguide"]}
    assert draws(space)[0] == RECIPE | {"max_depth": 4, "eta": 0.1, "grow_policy": "lossguide"}


@pytest.mark.parametrize("depths", [(2, 4), range(2, 5), {"low": 2, "high": 4}, np.arange(2, 5)])
def test_every_form_reaches_both_ends(depths):
    assert {each["max_depth"] for each in draws({"max_depth": depths})} == {2, 3, 4}


def test_a_log_scale_gives_each_decade_its_share():
    rates = [each["eta"] for each in draws({"eta": (1e-4, 1, "log")})]
    assert 0.003 < np.median(rates) < 0.03


@given(st.floats(1e-9, 1e9), st.floats(1, 100), st.booleans(), st.integers(0, 9))
def test_draws_stay_within_their_interval(low, factor, log, seed):
    space = {"gamma": {"low": low, "high": low * factor, "log": log}}
    assert all(low <= each["gamma"] <= low * factor for each in draws(space, 4, seed))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (["eta"], "must be a dict"),
        ({"eta": []}, "no values for eta"),
        ({"seed": range(0, 10**30, 7)}, "over 10,000 values"),
        ({"eta": 0.1}, "needs a list of values"),
        ({"eta": (0.1, 0.2, 0.3)}, "needs a list of values"),
        ({"eta": (0.3, 0.1)}, "the lower first"),
        ({"eta": (0, 1, "log")}, "must be above 0"),
        ({"max_depth": (1.5, 3)}, "whole number"),
        ({"max_dept": [1]}, "did you mean 'max_depth'"),
        ({"eta": [1], "learning_rate": [1]}, "twice"),
        ({"n_estimators": [10, 20]}, "stops at its best round"),
        ({"objective": ["reg:gamma"]}, "cannot differ between trials"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused(space, message):
    with pytest.raises(gh.ParameterError, match=message):
        parse_space(space, {})
