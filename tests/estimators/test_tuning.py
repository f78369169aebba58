import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score

import gpuhist_dist as gh
from tests.training.tasks import classes, regression
from tests.tuning.searches import FAST, SMALL, tune

X, Y = regression(200)
GRADES = classes(3, 200)[1]


def test_a_classifier_is_tuned_as_its_codes_would_be():
    names = np.array(["a", "b", "c"])[GRADES]
    model = gh.GPUHistClassifier(**FAST).tune(X, names, **SMALL)
    result = tune(FAST | {"objective": "multi:softprob", "num_class": 3}, gh.DMatrix(X, GRADES))
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(X), result.booster.inplace_predict(X))
    assert set(copy.predict(X)) == {"a", "b", "c"} and copy.tuning_.score == result.score

    single = clone(model).set_params(**model.best_params_).fit(X, names)
    expected = gh.train(result.params, gh.DMatrix(X, GRADES), result.rounds)
    np.testing.assert_array_equal(single.predict_proba(X), expected.inplace_predict(X))
    assert not hasattr(model.fit(X, names), "tuning_")


def test_a_metric_of_scikit_learn_is_maximised():
    model = gh.GPUHistRegressor(**FAST, eval_metric=r2_score).tune(X, Y, **SMALL)
    assert model.tuning_.metric == "r2_score"
    assert model.tuning_.score == pytest.approx(r2_score(Y, model.tuning_.predictions), abs=0.03)
    assert model.tuning_.score >= model.tuning_.trials.score.max() > 0.3


def test_a_ranker_keeps_queries_whole():
    qid = np.arange(200) // 10
    model = gh.GPUHistRanker(**FAST).tune(X, GRADES, qid=qid, **SMALL)
    result = tune(FAST | {"objective": "rank:ndcg"}, gh.DMatrix(X, GRADES, qid=qid))
    np.testing.assert_array_equal(model.tuning_.predictions, result.predictions)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gh.GPUHistRegressor(n_estimators=9), "leave n_estimators unset"),
        (gh.GPUHistRegressor(objective=r2_score), "built-in objective"),
        (gh.GPUHistRFRegressor(), "random forest"),
        (gh.GPUHistRFClassifier(), "random forest"),
    ],
)
def test_what_cannot_be_tuned_is_refused(model, message):
    with pytest.raises(gh.ParameterError, match=message):
        model.tune(X, GRADES)
