import pickle

import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from tests.training.tasks import SAMPLED, classes, raw, regression

DATA = regression()
QID = np.arange(400) // 20


@pytest.mark.parametrize(
    ("params", "data", "qid"),
    [
        ({}, DATA, None),
        ({"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}, classes(3), None),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, DATA, None),
        ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, classes(3), QID),
    ],
)
def test_continuing_from_a_file_equals_a_straight_run(params, data, qid, device, tmp_path):
    dtrain, sampled = gh.DMatrix(*data, qid=qid), SAMPLED | {"device": device}
    evals = [(gh.DMatrix(*(a[:100] for a in data), qid=None if qid is None else qid[:100]), "v")]
    options = {"evals": evals, "verbose_eval": False}
    straight = gh.train(sampled | params, dtrain, 5, **options)
    gh.train(sampled | params, dtrain, 3).save_model(tmp_path / "first.json")
    # The file knows its objective.
    continued = gh.train(sampled, dtrain, 2, xgb_model=tmp_path / "first.json", **options)
    assert raw(continued) == raw(straight)
    assert continued._history["v"] == {k: s[3:] for k, s in straight._history["v"].items()}


def test_a_booster_remembers_its_parameters_and_is_left_alone():
    dtrain = gh.DMatrix(*DATA)
    first = gh.train(SAMPLED, dtrain, 3)
    before, expected = raw(first), raw(gh.train(SAMPLED, dtrain, 5))
    for model in (first, pickle.loads(pickle.dumps(first))):
        assert raw(gh.train({}, dtrain, 2, xgb_model=model)) == expected
    assert raw(gh.train(SAMPLED, dtrain, 2, xgb_model=first.save_raw())) == expected
    assert raw(first) == before


def test_new_rows_start_from_the_stored_intercept():
    first = gh.train(SAMPLED, gh.DMatrix(*DATA), 2)
    later = gh.train(SAMPLED, gh.DMatrix(DATA[0], DATA[1] + 50), 2, xgb_model=first)
    assert raw(later[:2]) == raw(first)


def test_xgboosts_booster_is_continued_as_xgboost_would():
    xgb = pytest.importorskip("xgboost")
    X, y = classes(2)
    params = {"objective": "binary:logistic", "max_depth": 2}
    first = xgb.train(params, xgb.DMatrix(X, y), 3)
    theirs = xgb.train(params, xgb.DMatrix(X, y), 3, xgb_model=first)
    ours = gh.train(params, gh.DMatrix(X, y), 3, xgb_model=first)
    np.testing.assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-4)


def test_columns_and_categories_are_matched_to_the_model():
    frame = pd.DataFrame({"a": DATA[0][:, 0], "c": [f"k{int(v)}" for v in DATA[0][:, 2]]})
    first = gh.train(SAMPLED, gh.DMatrix(frame, DATA[1]), 2)
    continued = gh.train({}, gh.DMatrix(frame[["c", "a"]], DATA[1]), 2, xgb_model=first)
    assert raw(continued) == raw(gh.train(SAMPLED, gh.DMatrix(frame, DATA[1]), 4))


def test_best_iteration_counts_the_whole_model_and_does_not_go_stale():
    dtrain = gh.DMatrix(*DATA)
    options = {"evals": [(dtrain, "t")], "early_stopping_rounds": 5, "verbose_eval": False}
    first = gh.train(SAMPLED, dtrain, 3, **options)
    assert gh.train({}, dtrain, 2, xgb_model=first, **options).best_iteration == 4
    assert gh.train({}, dtrain, 2, xgb_model=first).attr("best_iteration") is None


def test_a_model_for_another_task_is_refused():
    X, y = classes(2)
    first = gh.train({}, gh.DMatrix(X, y), 1)
    with pytest.raises(gh.ParameterError, match="another scale"):
        gh.train({"objective": "binary:logistic"}, gh.DMatrix(X, y), xgb_model=first)
    with pytest.raises(gh.ParameterError, match="has 1 outputs"):
        gh.train({}, gh.DMatrix(X, np.column_stack([y, y])), xgb_model=first)
    with pytest.raises(gh.DataError, match="3 columns"):
        gh.train({}, gh.DMatrix(X[:, :3], y), xgb_model=first)
