import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.params import ADVICE, ALIASES, Params, checked_count, parse_params

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("01-,()[]a:", max_size=6)
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SCALARS, inner, max_size=2)
)


@given(st.dictionaries(st.sampled_from([*Params.model_fields, *ALIASES]), VALUES, max_size=2))
def test_any_value_is_taken_for_good_or_refused_by_name(chosen):
    try:
        params = parse_params(chosen)
    except gh.ParameterError as error:
        assert any(ALIASES.get(name, name) in str(error) or name in str(error) for name in chosen)
    else:
        assert parse_params(params.given()) == params


def test_pairs_aliases_text_and_numpy_values_mean_the_same():
    plain = {"eta": 0.5, "eval_metric": ["mae", "rmse"], "monotone_constraints": [1, 0]}
    pairs = [("learning_rate", np.float32(0.5)), ("monotone_constraints", "(1,0)")]
    pairs += [("eval_metric", "mae"), ("eval_metric", "rmse"), ("gpu_id", None), ("seed", None)]
    assert parse_params(pairs).given() == parse_params(plain).given()


def test_a_set_of_metrics_has_one_order():
    names = ["auc", "aucpr", "error", "logloss", "mae", "rmse"]
    assert list(parse_params({"eval_metric": set(names)}).eval_metric) == names


@pytest.mark.parametrize(
    ("params", "error", "words"),
    [
        ({"max_dept": None}, gh.ParameterError, "did you mean 'max_depth'"),
        ({"objective": "binary:logistics"}, gh.ParameterError, "did you mean 'binary:logistic'"),
        ({"missing": 0}, gh.ParameterError, "pass it to the DMatrix"),
        ({"gpu_id": 0}, gh.ParameterError, "use device"),
        ({"eval_metric": max}, gh.ParameterError, "custom_metric"),
        ({"eta": 0.1, "learning_rate": 0.2}, gh.ParameterError, "the same parameter"),
        ("max_depth=2", TypeError, "dict or a list of pairs"),
        (7, TypeError, "dict or a list of pairs"),
    ],
)
def test_mistakes_are_named(params, error, words):
    with pytest.raises(error, match=words):
        parse_params(params)


def test_no_advice_hides_a_parameter():
    assert not ADVICE.keys() & {*Params.model_fields, *ALIASES}


def test_counts():
    assert [checked_count(value, "n") for value in (0, True, 3.0, np.int8(4))] == [0, 1, 3, 4]
    for value in (-1, 2.5, "2", None, np.nan, np.inf, [1]):
        with pytest.raises(gh.ParameterError, match="n must be a whole number"):
            checked_count(value, "n")
