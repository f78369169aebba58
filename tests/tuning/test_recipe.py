import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.params import OBJECTIVES, parse_params
from gpuhist_dist.tuning import recipe
from tests.training.tasks import regression

X, Y = regression(400)


@given(
    st.integers(0, 60),
    st.integers(5, 10**9),
    st.sampled_from(sorted(OBJECTIVES)),
    st.integers(1, recipe.MAX_ROUNDS),
    st.floats(1e-20, 1e20),
)
def test_every_trial_has_valid_parameters(number, n_rows, objective, max_rounds, weight):
    shape = recipe.TableShape(n_rows, 9, 2, 1, objective, max_rounds, weight, weight)
    params = parse_params(recipe.trial_settings(number, shape, 0))
    assert params.category_encoding == "target" and 2 <= params.max_depth <= recipe.MAX_DEPTH
    assert params.eta * max_rounds >= min(0.5 * max_rounds, 29.8) and params.eta <= 0.5


@pytest.mark.parametrize(("objective", "y"), [("reg:squarederror", Y), ("binary:logistic", Y > 0)])
def test_the_unit_of_the_weights_does_not_matter(objective, y):
    def tuned(weight):
        matrix = gh.DMatrix(X, y, weight=np.full(len(y), weight))
        return gh.tune({"objective": objective}, matrix, 1, max_trees=200, verbose=False)

    plain = tuned(1)
    assert np.corrcoef(plain.predictions, y)[0, 1] > 0.6
    for weight in 1e-3, 1e3:
        assert tuned(weight).score == pytest.approx(plain.score, rel=0.03)


def test_tiny_hessians_still_allow_splits():
    y = 1000 * np.exp(X[:, 0] / 4)
    params = {"objective": "reg:squaredlogerror", "base_score": 1000}
    result = gh.tune(params, gh.DMatrix(X, y), 1, max_trees=200, verbose=False)
    assert np.corrcoef(result.predictions, y)[0, 1] > 0.95
