import functools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpuhist_dist as gh
from tests.training.tasks import SAMPLED, classes, raw, regression

X, Y = regression()
_, GRADES = classes(3)
QID = np.arange(400) // 20
FRAME = pd.DataFrame(X, columns=list("abcd"))


class RankerWithQueries(gh.GPUHistRanker):
    """scikit-learn's checks give no queries, without which a ranker refuses to work."""

    def fit(self, X, y, sample_weight=None):
        # A query has one weight, so rows with weights of their own get a query each.
        qid = None if y is None else np.arange(len(np.asarray(y))) * (sample_weight is not None)
        return super().fit(X, y, qid=qid, sample_weight=sample_weight)

    def score(self, X, y):
        return super().score(pd.DataFrame(X).assign(qid=0), y)


# They ask for agreement to 1e-7, which is finer than a float32 gradient times its weight.
WEIGHT_CHECKS = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}


@pytest.mark.parametrize(
    "estimator",
    [
        gh.GPUHistClassifier(),
        gh.GPUHistRegressor(),
        gh.GPUHistRFClassifier(),
        gh.GPUHistRFRegressor(),
        RankerWithQueries(objective="rank:pairwise", ndcg_exp_gain=False),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_own_checks(estimator):
    estimator.set_params(n_estimators=5, max_depth=3, n_jobs=1)
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {name: error for name, error in failed.items() if name not in WEIGHT_CHECKS} == {}
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize(("kind", "y"), [(gh.XGBRegressor, Y), (gh.XGBClassifier, GRADES)])
def test_a_weight_counts_as_repeating_the_row(kind, y):
    counts = np.arange(400) % 4
    weighted = kind(n_estimators=5, max_depth=2).fit(X, y, sample_weight=counts)
    repeated = clone(weighted).fit(X.repeat(counts, axis=0), y.repeat(counts))
    margins = (each.predict(X, output_margin=True) for each in (weighted, repeated))
    np.testing.assert_allclose(*margins, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "y", "params"),
    [
        ("XGBRegressor", Y, {"early_stopping_rounds": 2, "learning_rate": 0.9}),
        ("XGBRegressor", np.column_stack([Y, -Y]), {"base_score": 0.0}),
        ("XGBClassifier", GRADES // 2, {"eta": 0.5, "importance_type": "weight"}),
        ("XGBClassifier", GRADES, {}),
        ("XGBClassifier", GRADES, {"objective": "multi:softmax"}),
        ("XGBClassifier", np.column_stack([GRADES == 0, GRADES == 1]) * 1, {"base_score": 0.5}),
        ("XGBRFRegressor", Y, {"subsample": 1, "colsample_bynode": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*XGBRF.*deprecated")
def test_results_are_those_of_xgboosts_estimator(kind, y, params):
    xgb = pytest.importorskip("xgboost")
    options = {"eval_set": [(FRAME[300:], y[300:])], "verbose": False}
    theirs, ours = (
        getattr(each, kind)(n_estimators=12, max_depth=2, **params).fit(
            FRAME[:300], y[:300], sample_weight=1 + np.arange(300) % 2, **options
        )
        for each in (xgb, gh)
    )
    for method in {"predict", "predict_proba"} & set(dir(theirs)):
        found, expected = getattr(ours, method)(FRAME), getattr(theirs, method)(FRAME)
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert ours.apply(FRAME).shape == theirs.apply(FRAME).shape
    assert ours.score(FRAME, y) == pytest.approx(theirs.score(FRAME, y), abs=1e-4)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert list(ours.feature_names_in_) == list(theirs.feature_names_in_)
    assert getattr(ours, "best_iteration", None) == getattr(theirs, "best_iteration", None)
    ((metric, scores),) = theirs.evals_result()["validation_0"].items()
    np.testing.assert_allclose(ours.evals_result()["validation_0"][metric], scores, atol=1e-4)


def test_an_estimator_makes_the_model_that_train_does():
    fitted = gh.XGBClassifier(n_estimators=3, **SAMPLED).fit(X, GRADES)
    params = SAMPLED | {"objective": "multi:softprob", "num_class": 3}
    assert raw(fitted.get_booster()) == raw(gh.train(params, gh.DMatrix(X, GRADES), 3))
    assert fitted.objective == "binary:logistic"  # so that a clone fits other labels too


@pytest.mark.parametrize(
    "y",
    [
        GRADES // 2 + 1,
        GRADES > 0,
        GRADES * 2.0 - 1,
        np.array(["eel", "cat", "dög"])[GRADES],
        np.array(["eel", "cat", "dog"])[GRADES].tolist(),
        pd.Series(np.array(["no", "yes", "yes"])[GRADES], dtype="string"),
        pd.Series(pd.Categorical.from_codes(GRADES, ["z", "a", "m", "unused"])),
        pd.DataFrame({"y": pd.array(GRADES + 2**53 + 1, "Int64")}),
    ],
)
def test_class_labels_survive_saving(y, tmp_path):
    fitted = gh.XGBClassifier(n_estimators=8).fit(X, y, eval_set=[(X[:9], y[:9])], verbose=False)
    fitted.save_model(tmp_path / "model.json")
    loaded = gh.XGBClassifier()
    loaded.load_model(tmp_path / "model.json")
    labels = np.ravel(y).tolist()
    for model in (fitted, loaded, pickle.loads(pickle.dumps(fitted))):
        assert model.classes_.tolist() == sorted(set(labels))
        predicted = model.predict(X)
        assert np.mean(np.equal(predicted.tolist(), labels)) > 0.8
        assert (predicted == model.classes_[model.predict_proba(X).argmax(axis=1)]).all()
        assert model.score(X, y) > 0.8


def test_a_continued_classifier_keeps_its_classes():
    y = np.array(["eel", "cat", "dog"])[GRADES]
    first = gh.XGBClassifier(n_estimators=2).fit(X, y)
    later = clone(first).fit(X[y != "cat"], y[y != "cat"], xgb_model=first)
    assert later.classes_.tolist() == ["cat", "dog", "eel"]
    assert later.get_booster().num_boosted_rounds() == 4


def test_xgboosts_classifier_loads_and_ours_loads_there(tmp_path):
    xgb = pytest.importorskip("xgboost")
    for writer, reader in ((xgb, gh), (gh, xgb)):
        fitted = writer.XGBClassifier(n_estimators=2).fit(X, GRADES)
        fitted.save_model(tmp_path / "model.ubj")
        loaded = reader.XGBClassifier()
        loaded.load_model(tmp_path / "model.ubj")
        np.testing.assert_allclose(loaded.predict_proba(X), fitted.predict_proba(X), atol=1e-6)


def test_pipelines_and_searches():
    scale = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")
    pipeline = make_pipeline(scale, gh.GPUHistClassifier(n_estimators=5))
    grid = {"gpuhistclassifier__max_depth": [1, 3], "gpuhistclassifier__eta": [1e-9, 0.5]}
    y = np.array(["a", "b", "c"])[GRADES]
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(FRAME, y)
    assert search.best_params_["gpuhistclassifier__eta"] == 0.5
    assert len(set(search.cv_results_["mean_test_score"].round(5))) == 3
    assert cross_val_score(gh.GPUHistRegressor(n_estimators=9, max_depth=2), X, Y).min() > 0.5


def test_xgboosts_names_give_xgboosts_steps_and_family():
    xgb = pytest.importorskip("xgboost")
    names = gh.sklearn.__all__
    for name in set(names) - {"XGBModel"}:
        ours, own = getattr(gh, name), getattr(gh, name.replace("XGB", "GPUHist"))
        assert list(make_pipeline(ours()).named_steps) == [name.lower()]
        assert list(make_pipeline(getattr(gh.dask, f"Dask{name}")()).named_steps) == [
            f"dask{name.lower()}"
        ]
        assert ours().get_params() == own().get_params()
        for base in names:
            expected = issubclass(getattr(xgb, name), getattr(xgb, base))
            assert issubclass(ours, getattr(gh, base)) == expected


def test_functions_in_scikit_learns_form():
    def squared(y_true, y_pred, sample_weight):
        return (y_pred - y_true) * sample_weight, sample_weight

    weights = 1 + np.arange(400) % 2
    metrics = ["mae", mean_absolute_error, functools.partial(mean_pinball_loss, alpha=0.5)]
    options = {"sample_weight": weights, "eval_set": [(X, Y)], "sample_weight_eval_set": [weights]}
    custom = gh.XGBRegressor(n_estimators=3, objective=squared, eval_metric=metrics)
    custom.fit(X, Y, **options)
    plain = gh.XGBRegressor(n_estimators=3, base_score=0.5).fit(X, Y, **options)
    assert raw(custom.get_booster()) == raw(plain.get_booster())
    scores = custom.evals_result()["validation_0"]
    np.testing.assert_allclose(scores["mean_absolute_error"], scores["mae"], rtol=1e-5)
    np.testing.assert_allclose(scores["mean_pinball_loss"], np.divide(scores["mae"], 2), rtol=1e-5)
    with pytest.raises(gh.ParameterError, match="must take sample_weight"):
        gh.XGBRegressor(objective=lambda y, p: (p - y, p)).fit(X, Y, sample_weight=weights)


def test_the_ranker_takes_queries_in_three_ways():
    def by_query(y_true, y_pred):
        return ndcg_score([y_true], [y_pred])

    ranker, frame = gh.XGBRanker(n_estimators=4, eval_metric="ndcg@5"), FRAME.assign(qid=QID)
    models = [
        clone(ranker).fit(FRAME, GRADES, qid=QID),
        clone(ranker).fit(FRAME, GRADES, group=[20] * 20),
        ranker.fit(frame, GRADES, eval_set=[(frame, GRADES)], verbose=False),
    ]
    assert len({raw(model.get_booster()) for model in models}) == 1
    assert ranker.score(frame, GRADES) == ranker.evals_result()["validation_0"]["ndcg@5"][-1]
    assert cross_val_score(ranker, frame, GRADES, groups=QID, cv=GroupKFold(2)).min() > 0.7
    expected = ndcg_score(GRADES.reshape(20, 20), ranker.predict(frame).reshape(20, 20))
    assert ranker.set_params(eval_metric=by_query).score(frame, GRADES) == pytest.approx(expected)
    with pytest.raises(gh.DataError, match="group or qid"):
        ranker.fit(X, GRADES)
    with pytest.raises(gh.DataError, match="eval_group or eval_qid"):
        ranker.fit(X, GRADES, qid=QID, eval_set=[(X[:20], GRADES[:20])])


def test_none_stands_for_an_estimators_own_objective():
    plain, unset = (gh.XGBRanker(n_estimators=1, **own) for own in ({}, {"objective": None}))
    assert len({raw(each.fit(X, GRADES, qid=QID).get_booster()) for each in (plain, unset)}) == 1


def test_parameters_as_read_from_a_text_file():
    typed = gh.XGBClassifier(n_estimators=2, max_depth=2, num_class=3).fit(X, GRADES)
    loose = gh.XGBClassifier(n_estimators=2.0, max_depth="2", num_class="3").fit(X, GRADES)
    assert raw(loose.get_booster()) == raw(typed.get_booster())


def test_mistakes_in_predicting_are_named():
    fitted = gh.XGBClassifier(n_estimators=2).fit(X, GRADES)
    with pytest.raises(TypeError, match="get_booster"):
        fitted.predict(gh.DMatrix(X))
    with pytest.raises(gh.ParameterError, match="should be a pair"):
        fitted.predict(X, iteration_range=2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_first_releases_pickle_still_predicts_and_fits():
    fitted, kinds = pickle.loads(Path(__file__).with_name("classifier-1.pickle").read_bytes())
    assert kinds == [getattr(gh, kind.__name__) for kind in kinds] and len(kinds) == 10
    x, y = np.arange(20.0)[:, None], ["low"] * 10 + ["high"] * 10
    assert fitted.predict(x).tolist() == y and fitted.get_params()["max_depth"] == 1
    assert len(fitted.evals_result()["validation_0"]["logloss"]) == 2
    del fitted.page_rows  # as a parameter that a later release has added
    assert clone(pickle.loads(pickle.dumps(fitted))).fit(x, y).predict(x).tolist() == y


def test_a_forest_is_one_round_of_different_trees():
    booster = gh.XGBRFClassifier(n_estimators=4).fit(X, GRADES).get_booster()
    assert booster.num_boosted_rounds() == 1
    assert len(set(booster.get_dump())) == 12


def test_a_subclass_may_add_parameters():
    class Shifted(gh.XGBRegressor):
        def __init__(self, shift=0, **kwargs):
            super().__init__(**kwargs)
            self.shift = shift

    twin = clone(Shifted(shift=2, n_estimators=2, eta=0.1).set_params(shift=3))
    assert (twin.shift, twin.fit(X, Y).get_booster().num_boosted_rounds()) == (3, 2)
    assert repr(gh.XGBRegressor(max_depth=2)) == "XGBRegressor(max_depth=2)"


@pytest.mark.parametrize(
    ("estimator", "y", "options", "words"),
    [
        (gh.XGBRegressor(max_dept=2), Y, {}, "did you mean 'max_depth'"),
        (gh.XGBRegressor(eta=0.1, learning_rate=0.2), Y, {}, "same parameter"),
        (gh.XGBRegressor(), Y, {"eval_set": (X, Y)}, "list of pairs"),
        (gh.XGBRegressor(), Y, {"sample_weight_eval_set": [Y]}, "one entry for each"),
        (gh.XGBRFRegressor(early_stopping_rounds=2), Y, {}, "does not apply"),
        (gh.XGBRegressor(eval_metric=[lambda t, p: 1, lambda t, p: 2]), Y, {}, "name of its own"),
        (gh.XGBClassifier(), GRADES, {"eval_set": [(X, None)]}, "list of pairs"),
        (gh.XGBClassifier(), Y, {}, "continuous"),
        (gh.XGBClassifier(), ["a", None] * 200, {}, "NaN"),
        (gh.XGBClassifier(), ["a"] * 400, {}, "only one class"),
        (gh.XGBClassifier(), GRADES + 1, {"eval_set": [(X, GRADES)]}, "holds 0, which is not"),
        (gh.XGBClassifier(num_class=2), GRADES, {}, "num_class=2"),
    ],
)
def test_mistakes_are_named(estimator, y, options, words):
    with pytest.raises(gh.GPUHistError, match=words):
        estimator.fit(X, y, **options)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


@pytest.mark.gpu
def test_device_data_gives_the_same_classifier():
    import cupy

    for y in (GRADES, GRADES * 2 + 1):
        expected = gh.XGBClassifier(n_estimators=3, device="cpu").fit(X, y)
        fitted = gh.XGBClassifier(n_estimators=3).fit(cupy.asarray(X), cupy.asarray(y))
        assert raw(fitted.get_booster()) == raw(expected.get_booster())
        assert fitted.score(cupy.asarray(X), cupy.asarray(y)) == expected.score(X, y)


def test_a_classifier_loads_what_a_classifier_saved_whatever_the_objective(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    for library in gh, xgboost:
        model = library.XGBClassifier(objective="reg:squarederror", n_estimators=2, n_jobs=1)
        model.fit(X, GRADES % 2).save_model(tmp_path / "model.json")
        loaded = gh.XGBClassifier()
        loaded.load_model(tmp_path / "model.json")
        np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
        assert not hasattr(loaded, "evals_result_")
