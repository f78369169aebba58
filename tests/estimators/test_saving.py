"""What an estimator keeps through files, pickles and clones, and which rounds it then uses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss

import gpuhist_dist as gh
from gpuhist_dist.cli import main
from tests.training.tasks import raw

pytestmark = pytest.mark.filterwarnings("error::gpuhist_dist.GPUHistWarning")

RNG = np.random.default_rng(0)
X = RNG.integers(8, size=(200, 2)).astype(float)
Y = np.array([0, 3, 1, 2, 0, 3, 1, 2])[X[:, 0].astype(int)]
QID = np.arange(200) // 10
SMALL = {"n_estimators": 2, "max_depth": 2, "n_jobs": 1}


def fit(estimator, y=Y):
    return estimator.fit(X, y, **({"qid": QID} if isinstance(estimator, gh.XGBRanker) else {}))


def loaded_into(estimator, model, folder):
    model.save_model(folder / "model.json")
    estimator.load_model(folder / "model.json")
    return estimator


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (gh.XGBRegressor, {"feature_types": ["c", "c"]}),
        (gh.XGBRegressor, {"feature_types": "c", "missing": np.float32(3)}),
        (gh.XGBRegressor, {"missing": np.inf, "enable_categorical": False}),
        (gh.XGBRegressor, {"objective": "reg:quantileerror", "quantile_alpha": (0.1, 0.9)}),
        (gh.XGBRegressor, {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
        (gh.XGBRegressor, {"objective": "reg:pseudohubererror", "huber_slope": 5}),
        (gh.XGBClassifier, {"scale_pos_weight": 4, "missing": 0}),
        (gh.XGBRanker, {"ndcg_exp_gain": False, "lambdarank_num_pair_per_sample": 2}),
    ],
)
def test_settings_survive_for_predicting_and_refitting(kind, settings, tmp_path):
    y = Y > 1 if kind is gh.XGBClassifier else Y
    fitted = fit(kind(**SMALL, **settings), y)
    before = raw(fitted.get_booster())
    loaded = loaded_into(kind(**SMALL), fitted, tmp_path)
    for twin in loaded, pickle.loads(pickle.dumps(loaded)):
        assert {name: getattr(twin, name) for name in settings} == settings
        margins = (each.predict(X, output_margin=True) for each in (twin, fitted))
        np.testing.assert_array_equal(*margins)
        assert raw(fit(clone(twin), y).get_booster()) == before
    assert raw(fitted.get_booster()) == before


def test_the_command_uses_an_estimators_missing(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    fitted = gh.XGBRegressor(missing=1, **SMALL).fit(frame, Y)
    assert (fitted.predict(frame) != fitted.get_booster().inplace_predict(frame)).any()
    model, rows, out = (str(tmp_path / name) for name in ("m.json", "in.parquet", "out.parquet"))
    fitted.save_model(model)
    frame.to_parquet(rows)
    with pytest.raises(SystemExit, match="0"):
        main(["predict", model, rows, "--out", out])
    np.testing.assert_array_equal(pd.read_parquet(out)["prediction"], fitted.predict(frame))


def test_a_boosters_file_restores_feature_types_only_for_codes(tmp_path):
    coded = gh.train({}, gh.DMatrix(X, Y, feature_types=["c", "q"]), 1)
    assert loaded_into(gh.XGBRegressor(), coded, tmp_path).feature_types == ["c", "q"]
    named = gh.train({}, gh.DMatrix(pd.DataFrame({"c": ["a", "b"], "x": [1, 2]}), [0, 1]), 1)
    assert loaded_into(gh.XGBRegressor(), named, tmp_path).feature_types is None


def test_a_users_setting_outlasts_loading_and_an_earlier_files_does_not(tmp_path):
    def squared(y_true, y_pred):
        return y_pred - y_true, np.ones(len(y_true))

    marked = fit(gh.XGBRegressor(missing=3, feature_types=["c", "c"], **SMALL))
    reader = loaded_into(gh.XGBRegressor(missing=5, objective=squared), marked, tmp_path)
    assert (reader.missing, reader.feature_types, reader.objective) == (5, ["c", "c"], squared)
    loaded_into(reader, fit(gh.XGBRegressor(**SMALL)), tmp_path)
    assert (reader.missing, reader.feature_types) == (5, None)


def test_a_booster_forgets_the_objective_parameters_of_its_earlier_model():
    rows = gh.DMatrix(X, 100 * Y)
    plain = gh.train({}, rows, 1)
    booster = gh.Booster(model_file=gh.train({"objective": "count:poisson"}, rows, 1).save_raw())
    booster.load_model(plain.save_raw())
    assert raw(gh.train({}, rows, 1, xgb_model=booster)) == raw(gh.train({}, rows, 2))


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        (gh.XGBClassifier, gh.XGBRegressor),
        (gh.XGBRFClassifier, gh.XGBRFRegressor),
        (gh.XGBClassifier, gh.XGBRanker),
        (gh.XGBRanker, gh.XGBRegressor),
        (gh.XGBRegressor, gh.XGBClassifier),
        (gh.XGBRanker, gh.XGBClassifier),
    ],
)
def test_another_type_of_estimators_file_is_refused(writer, reader, tmp_path):
    estimator = reader()
    with pytest.raises(gh.ModelError, match="cannot load"):
        loaded_into(estimator, fit(writer(**SMALL), Y // 2), tmp_path)
    assert not estimator.__sklearn_is_fitted__()


def test_xgboosts_estimators_and_ours_tell_each_other_their_type(tmp_path):
    xgb = pytest.importorskip("xgboost")
    with pytest.raises(gh.ModelError, match="file of a classifier"):
        loaded_into(gh.XGBRegressor(), fit(xgb.XGBClassifier(**SMALL)), tmp_path)
    with pytest.raises(TypeError, match="got: classifier"):
        loaded_into(xgb.XGBRegressor(), fit(gh.XGBClassifier(**SMALL)), tmp_path)
    for name in "XGBRegressor", "XGBRanker":
        ours = fit(getattr(gh, name)(**SMALL))
        theirs = loaded_into(getattr(xgb, name)(), ours, tmp_path)
        np.testing.assert_allclose(theirs.predict(X), ours.predict(X), atol=1e-6)


def test_a_regressor_of_probabilities_still_loads(tmp_path):
    fitted = fit(gh.XGBRegressor(objective="binary:logistic", **SMALL), Y / 3)
    loaded = loaded_into(gh.XGBRegressor(), fitted, tmp_path)
    np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X))
    loaded_into(gh.XGBRegressor(objective="binary:logistic"), fitted.get_booster(), tmp_path)
    with pytest.warns(gh.GPUHistWarning, match="usually a classifier's"):
        loaded_into(gh.XGBRegressor(), fitted.get_booster(), tmp_path)
    with pytest.raises(gh.ModelError, match="file of a classifier"):
        loaded_into(
            gh.XGBRegressor(), fit(gh.XGBClassifier(**SMALL), Y + 1).get_booster(), tmp_path
        )


@pytest.mark.parametrize("save_best", [False, True])
def test_every_way_out_of_an_early_stopped_model_uses_the_documented_rounds(save_best, tmp_path):
    y = (Y + np.random.default_rng(1).normal(size=200) > 1.5).astype(int)
    stop = gh.callback.EarlyStopping(4, save_best=save_best)
    fitted = gh.XGBClassifier(callbacks=[stop], min_child_weight=0, n_jobs=1)
    fitted.fit(X[:100], y[:100], eval_set=[(X[100:], y[100:])], verbose=False)
    booster, best = fitted.get_booster(), fitted.best_iteration + 1
    scores = fitted.evals_result()["validation_0"]["logloss"]
    assert len(scores) == best + 4 and booster.num_boosted_rounds() == best + 4 * (not save_best)

    loaded = loaded_into(gh.XGBClassifier(), fitted, tmp_path)
    for model in fitted, loaded, pickle.loads(pickle.dumps(fitted)):
        probabilities = model.predict_proba(X[100:])
        assert model.best_score == scores[best - 1] == min(scores)
        assert log_loss(y[100:], probabilities) == pytest.approx(model.best_score, rel=1e-5)
        assert model.score(X[100:], y[100:]) == np.mean(probabilities.argmax(axis=1) == y[100:])
        assert model.apply(X).shape == (200, best)
        np.testing.assert_array_equal(model.feature_importances_, fitted.feature_importances_)
    np.testing.assert_array_equal(booster[:best].inplace_predict(X), fitted.predict_proba(X)[:, 1])
    assert booster[:best].attr("best_iteration") is None

    last = scores[booster.num_boosted_rounds() - 1]
    assert log_loss(y[100:], booster.inplace_predict(X[100:])) == pytest.approx(last, rel=1e-5)
    note = f"predict with the best {best} rounds. A Booster and these tables use all {best + 4}."
    assert (note in loaded.get_booster().describe()) != save_best

    later = gh.XGBClassifier(n_estimators=2).fit(X, y, xgb_model=loaded)
    assert later.apply(X).shape == (200, booster.num_boosted_rounds() + 2)
