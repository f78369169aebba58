"""What target encoding learns, what it must not learn, and that the result is a plain model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost

import gpuhist_dist as gh
from gpuhist_dist.errors import DataError, GPUHistWarning, ParameterError
from gpuhist_dist.params import OBJECTIVES
from gpuhist_dist.sklearn import XGBClassifier
from tests.encoding.tables import TARGET, as_codes, rmse, shop_matrix, shops, tastes
from tests.losses import label_kind, make_targets

OWN_PARAMS = {
    "reg:quantileerror": {"quantile_alpha": [0.2, 0.8]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.8]},
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3},
}


def their_margins(booster, data, **more):
    theirs = xgboost.Booster(model_file=booster.save_raw("json"))
    return theirs.predict(xgboost.DMatrix(data, **more), output_margin=True)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns_the_categories_and_xgboost_scores_alike(objective):
    frame, signal = shops(2000)
    targets = make_targets(label_kind(objective), signal, weighted=True)
    matrix = gh.DMatrix(frame, **targets)
    params = TARGET | {"objective": objective} | OWN_PARAMS.get(objective, {})
    booster = gh.train(
        params, matrix, 8, [(matrix, "own")], evals_result=(log := {}), verbose_eval=0
    )

    new, truth = shops(seed=1)
    margins = booster.predict(gh.DMatrix(new), output_margin=True)
    np.testing.assert_allclose(their_margins(booster, new), margins, atol=1e-5)
    # The shops explain three quarters of the signal's variance. Cox predicts hazards, not times.
    highest = margins.reshape(len(new), -1)[:, -1] * (-1 if objective == "survival:cox" else 1)
    assert np.corrcoef(highest, truth)[0, 1] > 0.6
    # The training rows are scored by the stored model, not by their cross-fitted values.
    (scores,) = log["own"].values()
    assert scores[-1] == float(booster.eval(matrix).rpartition(":")[2])


def test_many_categories_are_learnt_better_than_by_partitions():
    new, truth = shops(seed=5)
    errors = {
        name: rmse(
            gh.train(TARGET | {"category_encoding": name}, shop_matrix(), 30).inplace_predict(new),
            truth,
        )
        for name in ("target", "partition")
    }
    assert errors["target"] < 0.9 * errors["partition"]


@pytest.mark.filterwarnings("ignore:.*looks like an id")
def test_unique_ids_change_no_prediction():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": pd.Categorical(np.arange(1000)), "x": rng.random(1000)})
    y, weight = rng.integers(2, size=1000), rng.random(1000)
    params = TARGET | {"objective": "binary:logistic", "colsample_bynode": 0.5}
    with_ids, without = (
        gh.train(params, gh.DMatrix(own, y, weight=weight), 20).inplace_predict(own)
        for own in (frame, frame[["x"]])
    )
    np.testing.assert_array_equal(with_ids, without)
    with pytest.warns(GPUHistWarning, match="no tree has a split"):
        gh.train(params, gh.DMatrix(frame[["id"]], y), 2)


@pytest.mark.parametrize("rows_each", [2, 5])
def test_rare_categories_leak_no_random_label(rows_each, monkeypatch):
    rng = np.random.default_rng(rows_each)
    frame = pd.DataFrame({"id": pd.Categorical(np.arange(6000) // rows_each)})
    y = rng.normal(size=6000)
    with pytest.warns(GPUHistWarning, match="no tree has a split"):
        gh.train(TARGET, gh.DMatrix(frame, y), 2)
    # Nor if the statistics are kept, useless as they are. With a row's own label in them, the
    # predictions would have a deviation of 0.71 or 0.45.
    monkeypatch.setattr("gpuhist_dist.encoding.columns.MAX_UNTESTED", 10_000)
    frame["x"] = rng.integers(3, size=6000)
    assert gh.train(TARGET, gh.DMatrix(frame, y), 10).inplace_predict(frame).std() < 0.2


def test_a_categorys_effect_may_depend_on_another_column(monkeypatch):
    (frame, _, y), (new, truth, _) = tastes(), tastes(seed=1)

    def error():
        return rmse(gh.train(TARGET, gh.DMatrix(frame, y), 30).inplace_predict(new), truth)

    with_pairs = error()
    monkeypatch.setattr("gpuhist_dist.encoding.pairs.MAX_COLUMNS", 0)
    assert with_pairs < 0.6 * error()


def test_a_small_effect_is_found_beside_a_large_one_of_another_column():
    rng = np.random.default_rng(0)
    effects, school, grade = rng.normal(size=400), rng.integers(400, size=6000), rng.random(6000)
    frame = pd.DataFrame({"school": pd.Categorical(school), "grade": np.floor(4 * grade)})
    y = 30 * frame["grade"].to_numpy() + effects[school]
    booster = gh.train(TARGET, gh.DMatrix(frame[:4000], y[:4000]), 40)
    assert rmse(booster.inplace_predict(frame[4000:]), y[4000:]) < 0.4


def test_a_row_of_no_weight_adds_nothing_to_its_category():
    frame, y = shops()
    weight = np.arange(len(y)) % 3
    first, second = (
        gh.train(TARGET, gh.DMatrix(frame, labels, weight=weight), 5).save_raw()
        for labels in (y, np.where(weight, y, 1000))
    )
    assert first == second


@pytest.mark.parametrize("sign", [1, -1])
def test_unseen_categories_go_with_the_prior_and_missing_is_learnt(sign):
    effects = np.array([-9, -3, 0, 3, 9]) * sign
    codes = np.arange(1000) % 5
    params, marked = TARGET | {"eta": 1, "reg_lambda": 0}, {"feature_types": ["c"]}
    booster = gh.train(params, gh.DMatrix(2 * codes[:, None], 50 + effects[codes], **marked), 2)
    unseen = np.array([[1], [9], [70_000], [np.nan]], np.float32)
    np.testing.assert_allclose(booster.inplace_predict(unseen), 50, atol=1e-3)
    np.testing.assert_allclose(their_margins(booster, unseen, **marked), 50, atol=1e-3)

    with_missing = np.where(codes == 4, np.nan, codes)[:, None]
    booster = gh.train(params, gh.DMatrix(with_missing, 50 + effects[codes], **marked), 2)
    np.testing.assert_allclose(booster.inplace_predict(unseen[2:]), [50, 50 + 9 * sign], atol=1e-3)


def test_a_hundred_thousand_categories():
    frame, signal = shops(400_000, n_shops=100_000)
    matrix = gh.DMatrix(frame, signal)
    booster = gh.train(TARGET | {"eta": 0.6}, matrix, 4)
    predicted = booster.predict(matrix)
    assert rmse(predicted, signal) < 0.4 * signal.std()
    np.testing.assert_allclose(
        their_margins(booster, frame.apply(without_unused)), predicted, atol=1e-5
    )
    assert len(booster.save_raw()) < 6e6
    for refused in (lambda: gh.train({}, matrix), lambda: gh.QuantileDMatrix(frame, signal)):
        with pytest.raises(DataError, match=r"'shop' has 98,.* category_encoding='target'"):
            refused()


def without_unused(column):
    return column.cat.remove_unused_categories() if column.dtype == "category" else column


def test_constraints_and_feature_weights_name_the_users_columns():
    frame, _ = shops()
    constraints = {
        "monotone_constraints": {"price": -1},
        "interaction_constraints": [["shop", "price"], ["day", "sale"]],
    }
    booster = gh.train(TARGET | constraints, shop_matrix(), 20)
    cheap, dear = (booster.inplace_predict(frame.assign(price=price)) for price in (0.1, 0.9))
    assert (cheap >= dear).all()
    for _, nodes in booster.trees_to_dataframe().groupby("Tree"):
        used = set(nodes["Feature"]) - {"Leaf"}
        assert used <= {"shop", "price"} or used <= {"day", "sale"}

    matrix = shop_matrix(feature_weights=[0, 1, 1, 1])
    assert "shop" not in gh.train(TARGET | {"colsample_bytree": 0.5}, matrix, 9).get_score()
    with pytest.raises(ParameterError, match="'day' is categorical"):
        gh.train(TARGET | {"monotone_constraints": {"day": 1}}, matrix)


def test_a_custom_objective_takes_its_statistics_from_the_labels():
    def squared(margins, matrix):
        return margins - matrix.get_label(), np.ones_like(margins)

    params, matrix = TARGET | {"base_score": 0}, shop_matrix()
    custom, built_in = (gh.train(params, matrix, 5, obj=obj) for obj in (squared, None))
    np.testing.assert_allclose(custom.predict(matrix), built_in.predict(matrix), atol=1e-5)
    with pytest.raises(ParameterError, match="category_encoding='target' with a custom obj"):
        gh.train(params, gh.DMatrix(shops()[0]), obj=squared)


def test_an_estimator_with_more_classes_than_statistics():
    shop = np.arange(2000) % 40
    frame, y = pd.DataFrame({"shop": pd.Categorical(shop)}), shop // 2
    model = XGBClassifier(n_estimators=5, **TARGET).fit(frame, y)
    assert (model.predict(frame) == y).mean() >= 0.8


@pytest.mark.parametrize("code", [-1, 0.5, 1_000_000, np.inf])
def test_a_bad_code_is_refused(code):
    frame, y = shops(100)
    X, marked = as_codes(frame)
    X[[31, 60], 2] = code
    with pytest.raises(DataError, match=r"column 2, row 31: .* from 0 to 999,999"):
        gh.train(TARGET, gh.DMatrix(X, y, **marked))


def test_quantile_matrices_keep_their_limits():
    frame, y = shops()
    binned = gh.QuantileDMatrix(frame, y, max_bin=16)
    with pytest.raises(ParameterError, match="tree_method='approx' needs the raw values"):
        gh.train(TARGET | {"tree_method": "approx"}, binned)
    with pytest.raises(ParameterError, match="binned with max_bin=16"):
        gh.train(TARGET | {"max_bin": 32}, binned)
    with pytest.raises(DataError, match=r"'other', a quantile matrix .* must share"):
        gh.train(TARGET, binned, evals=[(gh.QuantileDMatrix(frame, y), "other")])


@pytest.mark.parametrize("seed", range(6))
def test_the_stored_sets_send_rows_where_their_derived_values_do(seed):
    """Evaluation rows are routed by thresholds, and predictions by the sets of categories."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 3, 40, 900], 3)
    X = np.floor(rng.random((3000, 3)) ** 2 * sizes).astype(np.float32)
    y = np.sin(X).sum(axis=1) + rng.normal(size=3000)
    X[rng.random(X.shape) < rng.choice([0, 0.2], 3)] = np.nan
    X[-50:] += 1  # codes that training never saw
    y += 3 * np.isnan(X).sum(axis=1)
    train, test = (
        gh.DMatrix(X[rows], y[rows], feature_types=["c"] * 3)
        for rows in (slice(2000), slice(2000, None))
    )
    seen = []

    def keep(margins, _):
        seen.append(margins.copy())
        return "none", 0.0

    params = TARGET | {"max_depth": 7, "max_bin": int(rng.choice([16, 256]))}
    booster = gh.train(params, train, 4, [(test, "test")], custom_metric=keep, verbose_eval=0)
    np.testing.assert_array_equal(booster.predict(test), seen[-1])
    trees = pickle.loads(pickle.dumps(booster._ensemble.trees))  # as they leave a worker
    for tree, own in zip(trees, booster._ensemble.trees, strict=True):
        np.testing.assert_equal(dict(tree.categories), dict(own.categories))


@pytest.mark.filterwarnings("ignore::gpuhist_dist.errors.GPUHistWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_odd_tables_give_a_model_that_xgboost_scores_alike(seed):
    """Few rows, empty and constant columns, constant labels, and weights of any size."""
    rng = np.random.default_rng(seed)
    rows = rng.choice([1, 2, 17, 700])
    X = np.floor(rng.random((rows, 4)) * rng.choice([1, 2, 12, 300], 4)).astype(np.float32)
    y = np.sin(X[:, 0] * X[:, 1] + X[:, 2]) * rng.choice([0, 1, 1e-12, 1e12])
    X[rng.random(X.shape) < rng.choice([0, 0.3, 1], 4)] = np.nan
    weight = rng.choice([None, 1e-9, 1e9])
    if weight:
        weight = weight * np.append(1, rng.choice([0, 1e-6, 1, 1e6], rows - 1))
    marked = {"feature_types": ["c", *rng.choice(["c", "q"], 3).tolist()]}
    more = [{}, {"rate_drop": 0.5}, {"multi_strategy": "multi_output_tree"}][seed % 3]
    y = np.c_[y, -y] if "multi_strategy" in more else y
    booster = gh.train(TARGET | more, gh.DMatrix(X, y, weight=weight, **marked), 3)
    margins = booster.inplace_predict(X)
    assert np.isfinite(margins).all()
    tolerance = 1e-5 * abs(y).max()
    np.testing.assert_allclose(their_margins(booster, X, **marked), margins, atol=tolerance)


def test_an_infinite_value_is_refused_under_its_columns_name():
    frame, y = shops(100)
    frame.loc[7, "price"] = np.inf
    with pytest.raises(DataError, match=r"'price'.* row 7: the value is infinite"):
        gh.train(TARGET, gh.DMatrix(frame, y))
