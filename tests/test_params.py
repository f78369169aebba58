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
        ({"default_direction": "left", "validate_parameters": 0}, gh.ParameterError, "learns"),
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


def test_the_default_direction_that_we_take_may_be_asked_for():
    assert parse_params({"default_direction": "learn"}).given() == {}


def test_no_advice_hides_a_parameter():
    assert not ADVICE.keys() & {*Params.model_fields, *ALIASES}


@pytest.mark.parametrize("name", ADVICE)
def test_a_name_that_xgboost_ignores_is_a_warning(name):
    with pytest.warns(gh.GPUHistWarning, match=f"ignored: '{name}'"):
        assert parse_params({name: 1, "eta": 0.5}).given() == {"eta": 0.5}


@pytest.mark.parametrize("off", [False, 0, "false", np.False_])
def test_without_validation_an_unknown_name_is_a_warning(off):
    with pytest.warns(gh.GPUHistWarning, match="did you mean 'max_depth'"):
        booster = gh.Booster([("max_dept", 2), ("validate_parameters", off)])
    with pytest.warns(gh.GPUHistWarning, match="ignored.*'colour'"):
        booster.set_param("colour", "red")
    with pytest.raises(gh.ParameterError, match="eta=-1"):
        booster.set_param("eta", -1)
    with pytest.raises(gh.ParameterError, match="colour"):
        booster.set_param({"validate_parameters": True, "colour": "red"})


def test_a_job_refuses_a_name_without_effect():
    from gpuhist_dist.jobs.spec import TrainJob

    with pytest.raises(ValueError, match="'n_estimators' is not a parameter"):
        TrainJob(data="rows.csv", label="y", params={"n_estimators": 500})


def test_any_negative_count_of_threads_means_all():
    assert parse_params({"n_jobs": -2}).nthread == -1


def test_counts():
    assert [checked_count(value, "n") for value in (0, True, 3.0, np.int8(4))] == [0, 1, 3, 4]
    for value in (-1, 2.5, "2", None, np.nan, np.inf, [1]):
        with pytest.raises(gh.ParameterError, match="n must be a whole number"):
            checked_count(value, "n")
