"""Training with vector leaves and `split_outputs`, beside XGBoost and beside plain arithmetic."""

import pickle

import numpy as np
import pytest

import gpuhist_dist as gh
from tests.training.tasks import raw
from tests.training.vector_tasks import VECTOR, matrix_of, targets_task
from tests.tree.growing import leaves_of

xgboost = pytest.importorskip("xgboost", minversion="3.4")

DATA = targets_task(5, missing=0.1, categories=(3, 9))
SKETCHED = VECTOR | {"split_outputs": 2, "subsample": 0.8, "colsample_bynode": 0.8}


def margins(booster, data, library=gh, **options):
    return booster.predict(matrix_of(data, library), output_margin=True, **options)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"reg_lambda": 20, "reg_alpha": 3},
        {"min_child_weight": 40},
        {"gamma": 150},
        {"max_delta_step": 0.7},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 9},
        {"max_leaves": 6},
        {"monotone_constraints": (1, -1, 1)},
        {"interaction_constraints": "[[0, 1], [2, 3, 4, 5]]"},
        {"num_parallel_tree": 2},
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob", "num_class": 5, "min_child_weight": 4},
    ],
    ids=str,
)
@pytest.mark.parametrize("categories", [(), (3, 9)], ids=["numbers", "categories"])
def test_the_trees_are_xgboosts(params, categories):
    data = targets_task(5, missing=0.1, categories=categories)
    data.weight = np.random.default_rng(0).uniform(0.5, 2, len(data.y)).astype(np.float32)
    if "objective" in params:
        data.y = data.y.argmax(axis=1) if "num_class" in params else data.y > 0
    ours, theirs = (each.train(VECTOR | params, matrix_of(data, each), 3) for each in (gh, xgboost))
    np.testing.assert_allclose(margins(ours, data), margins(theirs, data, xgboost), atol=1e-4)
    for kind in "total_gain", "total_cover":
        expected = theirs.get_score(importance_type=kind)
        assert ours.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]},
        {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.9]},
        {"objective": "reg:absoluteerror"},
        {"subsample": 0.5},
        {"subsample": 0.5, "sampling_method": "gradient_based"},
        {"colsample_bytree": 0.9, "colsample_bylevel": 0.9, "colsample_bynode": 0.9},
    ],
    ids=str,
)
def test_the_loss_is_near_xgboosts(params):
    data, losses = targets_task(3, rows=4000, columns=3), []
    data.y += np.random.default_rng(0).normal(size=data.y.shape).astype(np.float32)
    if any(name.endswith("alpha") for name in params):
        data.y = data.y[:, 0]
    for library in gh, xgboost:
        dtrain = matrix_of(data, library)
        scores = library.train(VECTOR | params, dtrain, 60).eval(dtrain)
        losses.append(float(scores.rpartition(":")[2]))
    assert losses[0] < 1.02 * losses[1]


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("params", [VECTOR, SKETCHED], ids=["all", "sketched"])
def test_xgboost_predicts_explains_and_continues_our_model(params, raw_format, device):
    ours = gh.train(params | {"device": device}, matrix_of(DATA), 4)
    theirs = xgboost.Booster(model_file=ours.save_raw(raw_format))
    for options in {}, {"pred_leaf": True}, {"pred_contribs": True}, {"pred_interactions": True}:
        expected = theirs.predict(matrix_of(DATA, xgboost), **options)
        np.testing.assert_allclose(ours.predict(matrix_of(DATA), **options), expected, atol=2e-5)
    assert ours.get_dump(with_stats=True) == theirs.get_dump(with_stats=True)
    theirs = xgboost.train(VECTOR, matrix_of(DATA, xgboost), 1, xgb_model=theirs)
    ours = gh.train(VECTOR, matrix_of(DATA), 1, xgb_model=ours.save_raw())
    np.testing.assert_allclose(margins(ours, DATA), margins(theirs, DATA, xgboost), atol=1e-4)


@pytest.mark.parametrize("split_outputs", [0, 1, 3])
def test_each_leaf_is_fitted_to_each_output_whatever_its_scale(split_outputs):
    data = targets_task(5)
    data.y *= np.float32([1e-6, 1, 1, 1, 1e6])
    params = VECTOR | {"split_outputs": split_outputs, "base_score": 0}
    (tree,) = gh.train(params, matrix_of(data), 1)._ensemble.trees
    leaves = leaves_of(tree, data.x)
    assert len(set(leaves)) == 8
    for leaf in set(leaves):
        own = data.y[leaves == leaf].astype(float)
        error = tree.vectors[leaf] - 0.3 * own.sum(axis=0) / (len(own) + 1)
        assert (abs(error) < 1e-5 * data.y.std(axis=0)).all()
        assert tree.cover[leaf] == pytest.approx(own.size)


def test_a_quantile_leaf_is_each_levels_quantile_of_its_rows():
    data, levels = targets_task(1), [0.2, 0.5, 0.8]
    params = {"objective": "reg:quantileerror", "quantile_alpha": levels, "base_score": 0, "eta": 1}
    (tree,) = gh.train(VECTOR | params, matrix_of(data), 1)._ensemble.trees
    leaves = leaves_of(tree, data.x)
    for leaf in set(leaves):
        expected = np.quantile(data.y[leaves == leaf], levels, method="weibull")
        np.testing.assert_allclose(tree.vectors[leaf], expected, atol=1e-5)


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
@pytest.mark.parametrize("split_outputs", [0, 2])
def test_every_output_is_monotone(objective, split_outputs):
    params = {"monotone_constraints": (1, -1), "max_depth": 5, "objective": objective}
    booster = gh.train(VECTOR | params | {"split_outputs": split_outputs}, matrix_of(DATA), 8)
    for column, direction in enumerate((1, -1)):
        rows = np.repeat(DATA.x[None, :50], 12, axis=0)
        rows[:, :, column] = np.linspace(-2, 2, 12)[:, None]
        steps = np.diff(booster.inplace_predict(rows.reshape(600, -1)).reshape(12, -1), axis=0)
        assert (direction * steps >= 0).all() and steps.any()


def test_a_projection_follows_the_seed_and_costs_little_loss():
    data = targets_task(40, rows=2000, columns=4)

    def fit(**params):
        return gh.train(VECTOR | params, matrix_of(data), 40)

    whole, sketched = fit(), fit(split_outputs=5)
    assert raw(whole) == raw(fit(split_outputs=40)) == raw(fit(split_outputs=99))
    assert raw(whole) != raw(sketched) != raw(fit(split_outputs=5, seed=1))
    losses = [np.mean((margins(each, data) - data.y) ** 2) ** 0.5 for each in (sketched, whole)]
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.parametrize(
    "more", [{"rate_drop": 0.5}, {"category_encoding": "target"}], ids=["dart", "target"]
)
def test_other_features_score_the_model_that_they_save(more, device):
    params, scores = SKETCHED | more | {"device": device}, {}
    options = {"evals": [(matrix_of(DATA), "all")], "evals_result": scores, "verbose_eval": False}
    booster = gh.train(params, matrix_of(DATA), 6, **options)
    assert raw(booster) != raw(gh.train(SKETCHED, matrix_of(DATA), 6))
    start = gh.train(params, matrix_of(DATA), 3)
    assert raw(booster) == raw(gh.train(params, matrix_of(DATA), 3, xgb_model=start))
    errors = margins(xgboost.Booster(model_file=booster.save_raw()), DATA, xgboost) - DATA.y
    assert scores["all"]["rmse"][-1] == pytest.approx(np.mean(errors**2) ** 0.5, rel=1e-5)


def test_one_output_gets_plain_trees():
    data = targets_task(1)
    plain = gh.train({"max_depth": 3}, matrix_of(data), 2)
    assert raw(gh.train(VECTOR | {"split_outputs": 2}, matrix_of(data), 2)) == raw(plain)


def test_continuing_stepping_resuming_and_slicing_give_one_model(tmp_path, device):
    params, dtrain = SKETCHED | {"device": device}, matrix_of(DATA)
    whole, start = gh.train(params, dtrain, 5), gh.train(params, dtrain, 2)
    assert raw(whole[:2]) == raw(start)
    for given in start.save_raw(), pickle.loads(pickle.dumps(start)):
        assert raw(gh.train(params, dtrain, 3, xgb_model=given)) == raw(whole)
    for rounds in 3, 5:
        resumed = gh.train(params | {"checkpoint_dir": tmp_path}, dtrain, rounds)
    assert raw(resumed) == raw(whole)
    stepped = gh.Booster(model_file=start.save_raw())
    stepped.load_config(start.save_config())
    for number in range(2, 5):
        stepped.update(dtrain, number)
    assert raw(stepped) == raw(whole)


def test_the_strategy_may_change_between_fits():
    booster, dtrain = None, matrix_of(DATA)
    for strategy in "one_output_per_tree", "multi_output_tree", "one_output_per_tree":
        booster = gh.train({"multi_strategy": strategy}, dtrain, 1, xgb_model=booster)
    assert len(booster.get_dump()) == 11
    theirs = xgboost.Booster(model_file=booster.save_raw())
    np.testing.assert_allclose(margins(booster, DATA), margins(theirs, DATA, xgboost), atol=1e-5)


@pytest.mark.parametrize("matrix", [gh.DMatrix, gh.QuantileDMatrix])
def test_early_stopping_sees_the_models_own_scores(matrix, device):
    dtrain, scores = matrix(DATA.x[:100], DATA.y[:100]), {}
    same_bins = {"ref": dtrain} if matrix is gh.QuantileDMatrix else {}
    evals = [(matrix(DATA.x[100:], DATA.y[100:], **same_bins), "valid")]
    options = {"early_stopping_rounds": 2, "evals_result": scores, "verbose_eval": False}
    booster = gh.train(VECTOR | {"eta": 0.8, "device": device}, dtrain, 200, evals=evals, **options)
    assert booster.num_boosted_rounds() == booster.best_iteration + 3 < 200
    errors = booster.inplace_predict(DATA.x[100:]) - DATA.y[100:]
    assert scores["valid"]["rmse"][-1] == pytest.approx(np.mean(errors**2) ** 0.5, rel=1e-5)


def test_a_custom_objective_gives_the_built_in_ones_trees():
    def squared_error(predictions, dtrain):
        return predictions - DATA.y, np.ones_like(predictions)

    params = SKETCHED | {"base_score": 0}
    custom = gh.train(params, matrix_of(DATA), 3, obj=squared_error)
    assert custom.get_dump() == gh.train(params, matrix_of(DATA), 3).get_dump()


@pytest.mark.parametrize("params", [VECTOR, SKETCHED], ids=["all", "sketched"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_is_an_error(params, value):
    def broken(predictions, dtrain):
        predictions[7, 3] = value
        return predictions, np.ones_like(predictions)

    with pytest.raises(gh.DataError, match="finite"):
        gh.train(params, matrix_of(DATA), 1, obj=broken)


def test_estimators_and_cross_validation():
    classes = np.array(list("abcde"))[DATA.y.argmax(axis=1)]
    model = gh.XGBClassifier(n_estimators=20, **SKETCHED).fit(DATA.x, classes)
    assert len(model.get_booster().get_dump()) == 20 and model.score(DATA.x, classes) > 0.7
    assert model.feature_importances_.sum() == pytest.approx(1)
    folds = [(np.arange(200, 600), np.arange(200))]
    history = gh.cv(VECTOR, matrix_of(DATA), 3, folds=folds * 2)
    booster = gh.train(VECTOR, matrix_of(DATA, gh, 200), 3)
    errors = margins(booster, DATA)[:200] - DATA.y[:200]
    assert history["test-rmse-mean"].iloc[-1] == pytest.approx(np.mean(errors**2) ** 0.5, rel=1e-5)


@pytest.mark.parametrize(
    ("params", "names"),
    [
        (VECTOR | {"tree_method": "approx"}, "multi_strategy=.*tree_method='approx'"),
        (VECTOR | {"tree_method": "exact"}, "multi_strategy=.*tree_method='exact'"),
        ({"split_outputs": 2}, "split_outputs=2.*multi_strategy='one_output_per_tree'"),
        (VECTOR | {"split_outputs": -1}, "split_outputs=-1"),
    ],
)
def test_what_cannot_work_is_refused(params, names):
    with pytest.raises(gh.ParameterError, match=names):
        gh.train(params, matrix_of(targets_task(2)), 1)
