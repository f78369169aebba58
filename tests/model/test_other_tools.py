"""Our files in XGBoost, treelite and shap."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuhist_dist as gh
from gpuhist_dist.data.convert.schemas import infer_schema, merge_schemas
from gpuhist_dist.model import files
from gpuhist_dist.model.objective_format import BLOCKS
from tests.forests import naive_margins, random_ensemble, random_rows

xgboost = pytest.importorskip("xgboost")
RELEASE = tuple(map(int, xgboost.__version__.split(".")[:2]))


def in_xgboost(booster, raw_format="ubj"):
    return xgboost.Booster({"nthread": 1}, model_file=booster.save_raw(raw_format))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(400) < 0.2, np.nan, rng.normal(size=400)),
            "word": pd.Categorical(rng.choice(["b", "a", "Zed", "", "dd", "c"], 400)),
            "code": pd.Categorical(rng.choice([-5, 3, 2**40], 400)),
        }
    )
    y = frame["size"].fillna(9) + 4 * frame["word"].isin(["a", "dd"]) + 2 * (frame["code"] == 3)
    return frame, y


@pytest.fixture(scope="module")
def trained(table):
    return gh.train({"max_depth": 4, "device": "cpu"}, gh.DMatrix(*table), 5)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_xgboost_sums_the_same_bits_in_batches_and_single_rows(raw_format):
    model = random_ensemble(outputs=3, parallel=2)
    theirs = xgboost.Booster(model_file=bytearray(files.to_bytes(model, raw_format)))
    x = random_rows(model.schema, 200)
    expected = naive_margins(model, x)
    assert_array_equal(theirs.inplace_predict(x, predict_type="margin"), expected)
    for row in range(5):
        found = theirs.inplace_predict(x[row : row + 1], predict_type="margin")
        assert_array_equal(found[0], expected[row])
    assert files.to_bytes(files.from_bytes(theirs.save_raw(raw_format))) == files.to_bytes(model)


@pytest.mark.parametrize("objective", BLOCKS)
def test_xgboost_reads_every_objective(objective):
    if objective == "reg:expectileerror" and RELEASE < (3, 3):
        pytest.skip("XGBoost has expectiles from 3.3")
    model = random_ensemble(outputs=3 if objective.startswith("multi") else 1, categorical=0)
    model.objective, model.base_score = objective, (0.25,) * model.n_outputs
    ours, x = gh.Booster(model_file=files.to_bytes(model)), random_rows(model.schema, 30)
    expected = in_xgboost(ours, "json").inplace_predict(x)
    assert_allclose(ours.inplace_predict(x), expected, rtol=3e-6, atol=1e-6, strict=True)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_xgboost_recodes_categories_by_our_names(trained, table, raw_format):
    frame = table[0].copy()
    for column in "word", "code":
        frame[column] = frame[column].cat.reorder_categories(
            frame[column].cat.categories.tolist()[::-1]
        )
    found = in_xgboost(trained, raw_format).predict(xgboost.DMatrix(frame, enable_categorical=True))
    assert_array_equal(found, trained.inplace_predict(table[0]))


@pytest.mark.parametrize(
    "dtype", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)]
)
def test_integer_categories_keep_the_type_that_xgboost_insists_on(dtype, tmp_path):
    names = np.array([np.iinfo(dtype).max, 7, np.iinfo(dtype).min] * 9, dtype)
    frame, y = pd.DataFrame({"code": pd.Categorical(names)}), np.arange(27) % 3
    gh.DMatrix(frame, y).save_binary(tmp_path / "rows")
    ours = gh.train({}, gh.DMatrix(tmp_path / "rows"), 1)
    expected = ours.inplace_predict(frame)
    assert len(set(expected)) == 3
    for raw_format in "json", "ubj":
        reloaded = gh.Booster(model_file=ours.save_raw(raw_format))
        assert reloaded.save_raw() == ours.save_raw()
        if RELEASE >= (3, 4) or dtype.startswith("int"):  # before, it cannot load unsigned ones
            theirs = in_xgboost(reloaded, raw_format)
            assert_array_equal(theirs.inplace_predict(frame), expected)
            assert gh.Booster(model_file=theirs.save_raw(raw_format)).save_raw() == ours.save_raw()


def test_xgboost_takes_dates_as_seconds_and_keeps_our_note_of_them():
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30)})
    ours = gh.train({}, gh.DMatrix(frame, np.arange(30)), 2)
    theirs, seconds = in_xgboost(ours), (frame - pd.Timestamp(0)) / pd.Timedelta(1, "s")
    assert_array_equal(theirs.inplace_predict(seconds), ours.inplace_predict(frame))
    assert gh.Booster(model_file=theirs.save_raw()).save_raw() == ours.save_raw()


def test_parts_keep_the_type_of_integer_categories_unless_they_disagree():
    def merged(*parts):
        return merge_schemas(
            [infer_schema(pd.DataFrame({"code": pd.Categorical(p)})) for p in parts]
        )

    assert merged(np.int16([1]), [], pd.array([2], "Int16")).integer_types == {0: "int16"}
    assert merged(np.int8([1]), np.int16([300])).integer_types == {}


def test_treelite_reads_the_codes_only_export(trained, table, tmp_path):
    treelite = pytest.importorskip("treelite")
    frame, names = table[0], trained.get_categories()
    codes = [pd.Categorical(frame[column], names[column]).codes for column in ("word", "code")]
    x = np.column_stack([frame["size"], *codes]).astype(np.float32)
    for name in "model.json", "model.ubj":
        trained.save_model(tmp_path / name, category_names=False)
        found = treelite.gtil.predict(treelite.frontend.load_xgboost_model(tmp_path / name), x)
        assert_allclose(found.ravel(), trained.inplace_predict(frame), atol=1e-5)


def test_treelite_reads_an_intercept_for_each_class(tmp_path):
    treelite = pytest.importorskip("treelite")
    model = random_ensemble(outputs=3, categorical=0)
    files.save(model, path := tmp_path / "model.json")
    x = random_rows(model.schema, 50)
    found = treelite.gtil.predict(treelite.frontend.load_xgboost_model(path), x)
    assert_allclose(found[:, 0], gh.Booster(model_file=path).inplace_predict(x), atol=1e-6)


def test_shap_explains_our_file_as_we_do(table):
    shap = pytest.importorskip("shap")
    x = np.column_stack([table[0]["size"], table[0]["word"].cat.codes, table[0]["code"].cat.codes])
    x = np.float32(x)
    params = {"objective": "binary:logistic", "max_depth": 4, "device": "cpu"}
    ours = gh.train(params, gh.DMatrix(x, table[1] > 3), 5)
    explainer = shap.TreeExplainer(in_xgboost(ours))
    found = ours.predict(gh.DMatrix(x), pred_contribs=True)
    assert_allclose(explainer.shap_values(x), found[:, :-1], atol=1e-5)
    assert_allclose(explainer.expected_value, found[0, -1], atol=1e-5)
    explainer.model.model_type = "internal"  # shap's own algorithm rather than XGBoost's
    assert_allclose(explainer.shap_values(x, check_additivity=False), found[:, :-1], atol=1e-5)


@pytest.mark.parametrize(
    ("params", "targets"),
    [
        ({"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}, 1),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, 1),
        ({"num_parallel_tree": 3}, 2),
    ],
    ids=["classes", "quantiles", "targets"],
)
def test_treelite_and_shap_read_forests_of_several_outputs(params, targets):
    treelite, shap = pytest.importorskip("treelite"), pytest.importorskip("shap")
    x = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    data = gh.DMatrix(x, np.digitize(x[:, :targets], [-0.5, 1]))
    ours = gh.train(params | {"max_depth": 2, "subsample": 0.7}, data, 2)
    found = treelite.gtil.predict(treelite.frontend.from_xgboost(in_xgboost(ours)), x)
    assert_allclose(found.squeeze(), ours.predict(data), atol=1e-5)
    values = shap.TreeExplainer(in_xgboost(ours)).shap_values(x).transpose(0, 2, 1)
    assert_allclose(values, ours.predict(data, pred_contribs=True)[..., :-1], atol=1e-5)


MODES = [
    {},
    {"output_margin": True},
    {"pred_leaf": True},
    {"pred_contribs": True},
    {"pred_contribs": True, "approx_contribs": True},
    {"pred_interactions": True},
]


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: "+".join(mode))
@pytest.mark.parametrize(
    ("objective", "outputs", "parallel"),
    [("binary:logistic", 1, 1), ("multi:softprob", 3, 2), ("multi:softmax", 2, 1)],
)
def test_every_mode_has_xgboosts_shape_and_values(mode, objective, outputs, parallel):
    model = random_ensemble(outputs=outputs, parallel=parallel, categorical=0)
    model.objective, model.base_score = objective, (0.3,) * outputs
    ours = gh.Booster(model_file=files.to_bytes(model))
    theirs = in_xgboost(ours)
    for count, rounds, strict in (9, (0, 0), False), (9, (0, 2), True), (1, (0, 1), False):
        x, options = random_rows(model.schema, count), {"iteration_range": rounds, **mode}
        expected = theirs.predict(xgboost.DMatrix(x), strict_shape=strict, **options)
        found = ours.predict(gh.DMatrix(x), strict_shape=strict, **options)
        assert_allclose(found, expected, atol=1e-5, strict=True)


def test_shap_values_of_categorical_splits(trained, table):
    data = xgboost.DMatrix(table[0], enable_categorical=True)
    expected = in_xgboost(trained).predict(data, pred_contribs=True)
    assert_allclose(trained.predict(gh.DMatrix(table[0]), pred_contribs=True), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["weight", "gain", "cover", "total_gain", "total_cover"])
def test_importances(trained, kind):
    expected = in_xgboost(trained).get_score(importance_type=kind)
    assert trained.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("with_stats", [False, True])
def test_dumps(trained, with_stats, tmp_path):
    numeric = gh.train({"max_depth": 3}, gh.DMatrix(np.arange(60).reshape(20, 3), np.arange(20)), 2)
    (fmap := tmp_path / "map.txt").write_text("0\tcount\tint\n1\tflag\ti\n2\tsize\tq\n")
    (flags := tmp_path / "flags.txt").write_text("0\tflag\ti\n1\tb\tq\n2\tc\tq\n")
    for ours, names in (trained, ""), (numeric, ""), (numeric, fmap), (numeric, flags):
        theirs = in_xgboost(ours)
        found, expected = (model.get_dump(names, with_stats, "json") for model in (ours, theirs))
        assert list(map(json.loads, found)) == list(map(json.loads, expected))
        if names == flags:
            continue  # XGBoost's text does not indent an indicator
        assert ours.get_dump(names, with_stats) == theirs.get_dump(names, with_stats)
        ours.dump_model(tmp_path / "ours", names, with_stats)
        theirs.dump_model(tmp_path / "theirs", names, with_stats)
        assert (tmp_path / "ours").read_text() == (tmp_path / "theirs").read_text()


def test_the_table_of_nodes(trained):
    ours, theirs = trained.trees_to_dataframe(), in_xgboost(trained).trees_to_dataframe()
    assert set(theirs) <= set(ours)
    for column in "Tree", "Node", "ID", "Feature", "Yes", "No", "Missing":
        assert ours[column].fillna("").tolist() == theirs[column].fillna("").tolist()
    for column in "Split", "Gain", "Cover":
        assert_allclose(ours[column], theirs[column].astype(float), rtol=1e-6)
    listed = [[int(code) for code in codes] for codes in theirs["Category"].dropna()]
    assert ours["Category"].dropna().tolist() == listed


def test_the_histogram_of_thresholds():
    x = np.random.default_rng(0).normal(size=(200, 2))
    ours = gh.train({"max_depth": 3}, gh.DMatrix(x, x[:, 0] ** 2), 4)
    expected = in_xgboost(ours).get_split_value_histogram("f0", bins=5)
    pd.testing.assert_frame_equal(ours.get_split_value_histogram("f0", bins=5), expected)


def test_xgboosts_configuration_loads():
    given = {
        "objective": "rank:ndcg", "eta": 0.125, "max_depth": 3, "seed": 7, "ndcg_exp_gain": False,
        "monotone_constraints": (1, -1), "interaction_constraints": "[[0],[1]]",
        "eval_metric": ["map", "ndcg@2"], "num_parallel_tree": 2, "device": "cpu",
    }  # fmt: skip
    data = xgboost.DMatrix(np.eye(2), [0, 1])
    ours = gh.Booster()
    ours.load_config(xgboost.train(given, data, 1).save_config())
    assert ours._params == gh.Booster(given)._params
    dart = {"rate_drop": 0.5, "sample_type": "weighted", "verbosity": 0}
    ours.load_config(xgboost.train(dart | {"booster": "dart"}, data, 1).save_config())
    assert (ours._params.rate_drop, ours._params.sample_type) == (0.5, "weighted")
    with pytest.raises(gh.ParameterError, match=r"gblinear.*scikit-learn"):
        ours.load_config(xgboost.train({"booster": "gblinear"}, data, 1).save_config())
