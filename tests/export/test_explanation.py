"""`explain` and `to_xgboost`, with the real shap and XGBoost."""

import sys

import numpy as np
import pytest
import scipy.sparse

import gpuhist_dist as gh
from tests.mixed_tables import mixed_table

shap = pytest.importorskip("shap")
xgboost = pytest.importorskip("xgboost")
X, SIGNAL = mixed_table(200)


@pytest.fixture(scope="module")
def booster():
    return gh.train({}, gh.DMatrix(X, SIGNAL), 6)


def test_an_explanation_adds_up_and_has_the_names(booster, device):
    booster.set_param("device", device)
    found = booster.explain(X[X.columns[::-1]])
    assert isinstance(found, shap.Explanation) and found.feature_names == list(X.columns)
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, booster.inplace_predict(X), atol=1e-5)
    assert found.display_data[:, 1].tolist() == X["home city"].fillna("(missing)").tolist()
    assert found.display_data[:, 3].tolist() == X["shop"].astype(str).tolist()
    np.testing.assert_array_equal(found[:, "amount"].data, X["amount"].astype(np.float32))
    for same in gh.DMatrix(X), X.to_dict("records"):
        np.testing.assert_array_equal(booster.explain(same).values, found.values)


def test_bins_are_not_shown_as_values(booster):
    with pytest.raises(gh.DataError, match="a quantile matrix keeps only bins"):
        booster.explain(gh.QuantileDMatrix(X))
    gh.train({}, trained_on := gh.DMatrix(X, SIGNAL), 1)
    np.testing.assert_array_equal(booster.explain(trained_on).data, booster.explain(X).data)


def test_shaps_plots_take_it(booster):
    pytest.importorskip("matplotlib").use("Agg")
    from matplotlib import pyplot

    found = booster.explain(X)
    row = int(np.flatnonzero(X["home city"] == "Zürich")[0])
    for plot, part, expected in [
        (shap.plots.waterfall, found[row], "Zürich"),
        (shap.plots.bar, found, "home city"),
        (shap.plots.beeswarm, found, "home city"),
        (shap.plots.scatter, found[:, "shop"], "993"),
        (shap.plots.scatter, found[:, "home city"], "Zürich"),
    ]:
        plot(part, show=False)
        texts = [text.get_text() for text in pyplot.gcf().findobj(pyplot.Text)]
        pyplot.close("all")
        assert any(expected in text for text in texts), plot


def test_classes_come_last_and_an_estimator_uses_its_best_rounds():
    labels = np.array(["low", "mid", "top"])[np.digitize(SIGNAL, [-1, 1])]
    model = gh.XGBClassifier(early_stopping_rounds=2, learning_rate=1)
    model.fit(X[:150], labels[:150], eval_set=[(X[150:], labels[150:])], verbose=False)
    found, margins = model.explain(X), model.predict(X, output_margin=True)
    assert found.shape == (200, 4, 3) and list(found.output_names) == ["low", "mid", "top"]
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, margins, atol=1e-5)
    np.testing.assert_array_equal(found[:, :, "top"].values, found.values[:, :, 2])
    theirs = model.to_xgboost()
    assert theirs.num_boosted_rounds() < model.get_booster().num_boosted_rounds()
    frame = X[:150].astype({"home city": "category"})  # XGBoost refuses unseen categories
    np.testing.assert_allclose(theirs.inplace_predict(frame), model.predict_proba(frame), atol=1e-6)


def test_shaps_own_explainer_takes_to_xgboost_and_agrees():
    rows = X[["amount", "visits"]].to_numpy()
    booster = gh.train({}, gh.DMatrix(rows, SIGNAL), 6)
    assert type(booster.to_xgboost()) is xgboost.Booster
    theirs, ours = shap.TreeExplainer(booster.to_xgboost())(rows), booster.explain(rows)
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-5)
    assert ours.feature_names == ["f0", "f1"]
    sparse = booster.explain(scipy.sparse.csr_array(np.nan_to_num(rows)))
    np.testing.assert_array_equal(sparse.data, np.where(rows == 0, np.nan, rows).astype("f4"))


def test_a_missing_package_gives_the_line_to_install_it(booster, monkeypatch):
    for name, call in ("shap", lambda: booster.explain(X)), ("xgboost", booster.to_xgboost):
        monkeypatch.setitem(sys.modules, name, None)
        with pytest.raises(ImportError, match=rf"pip install '.\[{name}\]'"):
            call()
