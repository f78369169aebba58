"""onnxruntime scores an exported model as we do."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.cli import main
from gpuhist_dist.export import onnx_trees
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.params import OBJECTIVES, Params
from tests.losses import label_kind, make_targets
from tests.mixed_tables import mixed_table

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore:.*not seen in training")

X, SIGNAL = mixed_table()
NEW = mixed_table(300, seed=1)[0]
NEW.loc[::7, "home city"] = "never seen"
NEW["shop"] = NEW["shop"].cat.rename_categories({-7: 5})
TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(string)": object}
EXTRA = {
    "reg:quantileerror": {"quantile_alpha": [0.45, 0.5, 0.55]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.5, 0.9]},
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3},
}


def scored(path, data):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    if isinstance(data, pd.DataFrame):
        feed = {i.name: data[[i.name]].to_numpy(TYPES[i.type]) for i in session.get_inputs()}
    else:
        feed = {"input": data.astype(np.float32)}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


@pytest.fixture
def exported(tmp_path):
    def run(model, data=NEW, **options):
        model.save_model(tmp_path / "m.onnx", **options)
        return scored(tmp_path / "m.onnx", data)

    return run


def assert_close(found, expected):
    assert found.shape == expected.shape and len(np.unique(expected)) > 1
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective(objective, exported):
    matrix = gh.DMatrix(X, **make_targets(label_kind(objective), SIGNAL))
    booster = gh.train({"objective": objective, **EXTRA.get(objective, {})}, matrix, 8)
    assert_close(exported(booster)["prediction"], booster.inplace_predict(NEW))


@pytest.mark.parametrize(
    "params",
    [
        {"category_encoding": "target"},
        {"booster": "dart", "rate_drop": 0.3},
        {"multi_strategy": "multi_output_tree"},
        {"num_parallel_tree": 3, "subsample": 0.7},
        {"max_cat_to_onehot": 100},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40},
    ],
    ids=str,
)
def test_every_kind_of_tree(params, exported):
    booster = gh.train(params, gh.DMatrix(X, np.column_stack([SIGNAL, -(SIGNAL**2)])), 8)
    assert_close(exported(booster)["prediction"], booster.inplace_predict(NEW))


@pytest.mark.parametrize(
    "params", [{"booster": "dart", "rate_drop": 0.4}, {"multi_strategy": "multi_output_tree"}]
)
def test_xgboosts_own_models(params, exported):
    xgboost = pytest.importorskip("xgboost")
    rows = X[["amount", "visits"]].to_numpy()
    theirs = xgboost.train(params, xgboost.DMatrix(rows, np.column_stack([SIGNAL, -SIGNAL])), 6)
    found = exported(gh.Booster(model_file=theirs.save_raw()), rows)
    assert_close(found["prediction"], theirs.inplace_predict(rows))


@pytest.mark.parametrize(
    ("labels", "objective"),
    [
        (np.array(["no", "yes"])[(SIGNAL > 0) * 1], "binary:logistic"),
        (SIGNAL > 0, "binary:logitraw"),
        (np.array([3, 7])[(SIGNAL > 0) * 1], "binary:hinge"),
        (np.array(["low", "mid", "über"])[np.digitize(SIGNAL, [-1, 1])], "multi:softmax"),
        (np.digitize(SIGNAL, [-1, 1]), "multi:softprob"),
        (np.column_stack([SIGNAL > 0, SIGNAL > 1]) * 1, "binary:logistic"),
    ],
)
def test_a_classifier_gives_its_labels_and_probabilities(labels, objective, exported):
    model = gh.XGBClassifier(n_estimators=6, objective=objective).fit(X, labels)
    found = exported(model)
    assert found["label"].tolist() == model.predict(NEW).tolist()
    assert_close(found["probabilities"], model.predict_proba(NEW))


def test_the_best_round_and_the_command(exported, tmp_path, capsys):
    noise = gh.DMatrix(*mixed_table(50, seed=2))
    booster = gh.train({"eta": 1}, gh.DMatrix(X, SIGNAL), 30, [(noise, "v")], None, None, 3)
    best = booster.inplace_predict(NEW, (0, booster.best_iteration + 1))
    assert booster.best_iteration < booster.num_boosted_rounds() - 1
    assert_close(exported(booster)["prediction"], best)
    booster.save_model(model := str(tmp_path / "m.json"))
    for flags, expected in ([], best), (["--all-rounds"], booster.inplace_predict(NEW)):
        for out in tmp_path / "out.ONNX", tmp_path / "out.ubj":
            with pytest.raises(SystemExit, match="0"):
                main(["export", model, "--out", str(out), *flags])
        assert_close(scored(tmp_path / "out.ONNX", NEW)["prediction"], expected)
        assert_close(gh.Booster(model_file=out).inplace_predict(NEW), expected)
    with pytest.raises(SystemExit, match="1"):
        main(["export", model, "--out", str(tmp_path / "m.pmml")])
    assert "must end in one of .onnx" in capsys.readouterr().err
    with pytest.raises(gh.ModelError, match="it is in ONNX"):
        gh.Booster(model_file=tmp_path / "out.ONNX")


def test_a_tuned_blend(exported):
    booster = gh.tune({}, gh.DMatrix(X, SIGNAL), trials=3, nfold=2, max_trees=120).booster
    assert_close(exported(booster)["prediction"], booster.inplace_predict(NEW))


def test_an_estimators_mark_for_missing(exported):
    frame = X.fillna({"amount": -999})
    model = gh.XGBRegressor(n_estimators=8, missing=-999).fit(frame, SIGNAL)
    assert_close(exported(model, frame)["prediction"], model.predict(frame))


def test_names_of_columns_never_clash_with_others(exported):
    names = ["prediction", "label", "Concat_0", "constant_1"]
    frame = X.set_axis(names, axis=1)
    booster = gh.train({"objective": "binary:logistic"}, gh.DMatrix(frame, SIGNAL > 0), 4)
    found = exported(booster, frame)
    assert list(found) == ["prediction_", "label_", "probabilities"]
    assert_close(found["prediction_"], booster.inplace_predict(frame))


def test_accents_in_either_form_and_a_model_of_no_rounds(exported):
    booster = gh.train({}, gh.DMatrix(X, X["home city"] == "Zürich"), 4)
    frame = X.replace("Zürich", "Zu\u0308rich")
    assert_close(exported(booster, frame)["prediction"], booster.inplace_predict(X))
    blank = gh.train({"base_score": 3}, gh.DMatrix(X, SIGNAL), 0)
    assert set(exported(blank)["prediction"]) == {3}


def test_a_space_around_a_name_and_a_name_like_a_gap(exported):
    booster = gh.train({}, gh.DMatrix(X, X["home city"] == "Zürich"), 4)
    for padded in " Zürich", "Zürich ", " Zürich ":
        frame = X.replace("Zürich", padded)
        assert_close(exported(booster, frame)["prediction"], booster.inplace_predict(frame))
    booster = gh.train({}, gh.DMatrix(X.replace("Zürich", "None"), SIGNAL), 1)
    with pytest.warns(gh.GPUHistWarning, match="'home city' has the category 'None'"):
        exported(booster)


def test_small_leaves_are_added_to_a_large_intercept_as_we_add_them(exported):
    params = {"objective": "count:poisson", "eta": 0.01, "max_depth": 1}
    booster = gh.train(params, gh.DMatrix(X, 1e12 * np.exp(SIGNAL / 9)), 70)
    found = exported(booster, NEW[:40])["prediction"]  # few enough for one thread
    np.testing.assert_allclose(found, booster.inplace_predict(NEW[:40]), rtol=5e-7)


def stump(codes, missing_left):
    floats = np.zeros(3, np.float32)
    shape = np.int32([1, -1, -1]), np.zeros(3, np.int32), np.float32([0, -1, 1])
    sides = np.array([missing_left, False, False])
    tree = Tree(*shape, sides, floats, floats, floats, {0: np.int32(sorted(codes))})
    ensemble = Ensemble(Schema(1, types=("c",)), "reg:squarederror", (0.0,))
    ensemble.add_round([tree], [0])
    return gh.Booster._wrap(ensemble, Params())


@settings(max_examples=40)
@given(st.sets(st.integers(0, 90), min_size=1) | st.just(range(0, 4000, 2)), st.booleans())
def test_any_set_of_codes(tmp_path_factory, codes, missing_left):
    booster, path = stump(codes, missing_left), tmp_path_factory.getbasetemp() / "stump.onnx"
    cells = np.array([*np.arange(-2, 4002, 0.5), np.nan, 2**24, 1e30])[:, None]
    booster.save_model(path)
    assert_close(scored(path, cells)["prediction"], booster.inplace_predict(cells))


def test_what_cannot_be_exported_leaves_no_file(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    booster = gh.train({}, gh.DMatrix(X.rename(columns={"visits": ""}), SIGNAL), 2)
    with pytest.raises(gh.ModelError, match="column 2 has an empty name"):
        booster.save_model(path)
    monkeypatch.setattr(onnx_trees, "MAX_NODES", 10)
    with pytest.raises(gh.ModelError, match="export fewer rounds"):
        stump(range(0, 20, 2), True).save_model(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"needs onnx: pip install '.\[onnx\]'"):
        booster.save_model(path)
    assert not list(tmp_path.iterdir())
