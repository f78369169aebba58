import contextlib

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import gpuhist_dist as gh
from gpuhist_dist.monitor import Monitor
from gpuhist_dist.params import OBJECTIVES
from gpuhist_dist.tuning import recipe
from tests.losses import label_kind, make_targets, xgboost_matrix
from tests.training.tasks import classes, raw, regression
from tests.training.test_fold_matrices import OWN_PARAMS
from tests.tuning.searches import FAST, SPACE, same, tune

X, Y = regression(300)


def rmse(predictions, labels=Y):
    return np.sqrt(np.mean((predictions - labels) ** 2))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_gives_a_model_that_xgboost_scores_alike(objective):
    xgb = pytest.importorskip("xgboost", minversion="3.4")
    targets = make_targets(label_kind(objective), X[:, 0] / 4 - 1, weighted=len(objective) % 2)
    params = FAST | {"objective": objective} | OWN_PARAMS.get(objective, {})
    result = tune(params, gh.DMatrix(X, **targets), 2)
    ours = result.booster.predict(gh.DMatrix(X))
    theirs = xgb.Booster(model_file=result.booster.save_raw()).predict(xgboost_matrix(X, {}))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert result.predictions.shape == ours.shape and np.isfinite(result.predictions).all()
    assert np.corrcoef(result.predictions.ravel(), ours.ravel())[0, 1] > 0.6


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({}, Y),
        ({"objective": "multi:softprob", "num_class": 3}, classes(3, 300)[1]),
        ({"multi_strategy": "multi_output_tree"}, np.c_[Y, X[:, 1] - Y]),
    ],
)
@pytest.mark.parametrize("offset", [False, True])
def test_one_trial_is_the_average_of_its_folds(params, label, offset):
    """The reference is `train` on copies of the rows, whose few values have the same bins."""
    params, fold = FAST | params | {"subsample": 1, "colsample_bynode": 1}, np.arange(300) % 3
    width = params.get("num_class", label.ndim)
    base = np.cos(np.arange(300 * width)).reshape(300, width) / 4 if offset else None
    whole = gh.DMatrix(X, label, base_margin=base)
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]
    result = tune(params, whole, 1, folds=folds)

    margins, scores = [], []
    for k, (train, test) in enumerate(folds):
        own = result.params | {"seed": k}
        model = gh.train(own, whole.slice(train), result.rounds)
        margins.append(model.predict(whole, output_margin=True))
        np.testing.assert_allclose(result.predictions[test], model.predict(whole)[test], atol=1e-6)
        scores.append(float(model.eval(whole.slice(test)).rpartition(":")[2]))
    blended = result.booster.predict(whole, output_margin=True)
    np.testing.assert_allclose(blended, np.mean(margins, axis=0), atol=1e-5)
    assert result.score == pytest.approx(np.mean(scores)) == result["trials"].score[0]


def test_weak_trials_stop_early_and_the_best_are_blended(capsys):
    space = {"max_depth": [1, 2, 3, 4], "reg_lambda": [1, 5, 3000]}
    result = tune({"eta": 0.3}, gh.DMatrix(X, Y), 12, space=space, max_trees=None, verbose=True)
    trials = result.trials
    assert "pruned" in set(trials.status[trials.reg_lambda == 3000])
    assert trials.rounds[trials.status == "pruned"].max() < 200
    assert result.score < trials.score.min() and (trials.weight > 0).sum() > 1
    assert result.score == pytest.approx(rmse(result.predictions), rel=0.01)
    assert trials.weight.sum() == pytest.approx(1)
    best = trials.loc[trials.score.idxmin()]
    assert (result.params["max_depth"], result.rounds) == (best.max_depth, best.rounds)
    assert capsys.readouterr().out.count("[trial ") == 12


def test_predictions_learn_nothing_from_their_own_labels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=600), "id": pd.Categorical(np.arange(600) // 2)})
    noise = rng.normal(size=600)
    result = tune({"eta": 0.5}, gh.DMatrix(frame, noise), 2, space={"max_depth": [6, 8]})
    assert abs(np.corrcoef(result.predictions, noise)[0, 1]) < 0.12


def test_what_params_fixes_stays_fixed():
    params = {"learning_rate": 0.5, "max_depth": 2, "monotone_constraints": [-1, 0, 0, 0]}
    result = tune(params, gh.DMatrix(X, Y), 4, space=None)
    assert not {"eta", "max_depth"} & set(result.trials)
    assert max(map(len, result.booster._ensemble.trees)) <= 7
    moved = X + np.array([3, 0, 0, 0], np.float32)
    assert (result.booster.inplace_predict(moved) <= result.booster.inplace_predict(X)).all()


def test_a_limit_on_trees_holds():
    assert len(tune(FAST, gh.DMatrix(X, Y), 4, max_trees=20).booster._ensemble.trees) <= 20
    with pytest.raises(gh.ParameterError, match="a round of 3 folds has 3 trees"):
        tune(FAST, gh.DMatrix(X, Y), max_trees=2)


def test_the_metric_is_the_users():
    def mae(predictions, rows):
        assert rows.get_data().shape == (len(predictions), 4)
        return "closeness", -np.abs(predictions - rows.get_label()).mean()

    by_name = tune(FAST, gh.DMatrix(X, Y), metric="mae")
    by_function = tune(FAST, gh.DMatrix(X, Y), metric=mae, maximize=True)
    assert raw(by_name.booster) == raw(by_function.booster)
    assert by_function.score == pytest.approx(-by_name.score) and by_name.metric == "mae"
    area = tune(FAST | {"objective": "binary:logistic"}, gh.DMatrix(*classes(2)), metric="auc")
    assert area.score >= area.trials.score.max() > 0.7


def test_predictions_are_in_the_order_of_the_rows():
    qid, grades = np.arange(300) % 20, classes(3, 300)[1]
    order, params = np.argsort(qid, kind="stable"), FAST | {"objective": "rank:ndcg"}
    mixed = tune(params, gh.DMatrix(X, grades, qid=qid), 1)
    grouped = tune(params, gh.DMatrix(X[order], grades[order], qid=qid[order]), 1)
    np.testing.assert_array_equal(mixed.predictions[order], grouped.predictions)
    in_time = tune(FAST, gh.DMatrix(X, Y), 1, time=-np.arange(300))
    assert np.flatnonzero(np.isnan(in_time.predictions)).tolist() == list(range(225, 300))


@pytest.mark.filterwarnings("ignore:the metric rmse is infinite")
def test_a_failed_trial_does_not_end_the_search():
    space = {"eta": [0.5, 1e30], "max_depth": [2, -1]}
    with pytest.warns(gh.GPUHistWarning, match="3 of 4 trials failed"):
        result = tune({}, gh.DMatrix(X, Y), 9, space=space)
    errors = result.trials.error[result.trials.status == "failed"]
    assert errors.str.contains("max_depth=-1").sum() == 2 and result.params["eta"] == 0.5
    with pytest.raises(gh.GPUHistError, match="no trial gave a model; trial 0 failed: max_depth"):
        tune({}, gh.DMatrix(X, Y), space={"max_depth": [-1, -2]})


@pytest.mark.parametrize("folds", [{}, {"groups": np.arange(300) // 10}])
def test_a_class_with_one_row_is_named(folds):
    matrix = gh.DMatrix(X, np.where(np.arange(300) == 7, 2, Y > 0))
    with pytest.warns(gh.GPUHistWarning, match="class 2 has only 1 row, .* row 7$"):
        result = tune(FAST | {"objective": "multi:softprob", "num_class": 3}, matrix, 1, **folds)
    assert result.score < 0.7


def test_a_result_that_has_learnt_nothing_warns():
    def closeness(predictions, rows):
        return "closeness", 1 / rmse(predictions, rows.get_label())

    with pytest.warns(gh.GPUHistWarning, match="took lower closeness .* maximize=True"):
        tune(FAST, gh.DMatrix(X, Y), 1, metric=closeness)
    with pytest.warns(gh.GPUHistWarning, match="took higher rmse .* maximize=False"):
        tune(FAST, gh.DMatrix(X, Y), 1, maximize=True)
    with pytest.warns(gh.GPUHistWarning, match="no tree of the result has a split"):
        tune(FAST | {"gamma": 1e9}, gh.DMatrix(X, Y), 1)


def test_a_blend_is_scored_with_the_noise_that_it_stores():
    times = np.exp(Y / 10)
    matrix = gh.DMatrix(X, label_lower_bound=times, label_upper_bound=times)
    space = {"aft_loss_distribution_scale": [0.2, 0.9]}
    result = tune(FAST | {"objective": "survival:aft"}, matrix, 2, space=space)
    assert result.params["aft_loss_distribution_scale"] == 0.2
    density = scipy.stats.lognorm.logpdf(times, 0.2, scale=result.predictions)
    assert result.score == pytest.approx(-density.mean(), abs=1e-4)
    assert result.score <= result.trials.score.min()


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({}, {"nfold": 301}, "nfold=301, but there are only 300 rows"),
        ({}, {"trials": 0}, "trials must be a whole number"),
        ({}, {"trials": 10**9}, "the limit is"),
        ({}, {"time_budget": -1}, "time_budget must be"),
        ({}, {"metric": "rsme"}, "did you mean 'rmse'"),
        ({}, {"space": {}}, "space is empty"),
        ({"max_depth": 2}, {}, "max_depth is fixed by params"),
        ({"objective": "reg:gamma"}, {}, "label is .* above 0"),
        ({"rate_drop": 0.1}, {}, "cannot work with DART"),
        ({"workers": 2}, {}, "only worker"),
    ],
)
def test_what_cannot_work_is_refused(params, options, message):
    with pytest.raises(gh.GPUHistError, match=message):
        tune(params, gh.DMatrix(X, Y), **options)


def test_params_that_fix_everything_leave_no_space():
    shape = recipe.TableShape(300, 4, 0, 1, "reg:squarederror")
    params = {
        k: v for trial in range(99) for k, v in recipe.trial_settings(trial, shape, 0).items()
    }
    with pytest.raises(gh.ParameterError, match="params fixes all that tune would search"):
        tune(params, gh.DMatrix(X, Y), space=None)


@pytest.fixture
def every_round(monkeypatch):
    monkeypatch.setattr("gpuhist_dist.tuning.search.SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr("gpuhist_dist.tuning.running.WINDOW_SECONDS", 0)


@contextlib.contextmanager
def interrupted(when):
    def listener(update):
        if update.trials and when(update):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught, Monitor(listener):
        yield caught


def test_an_interrupt_keeps_the_best_so_far_and_the_search_resumes(tmp_path, every_round):
    frame = pd.DataFrame(X).astype({2: int}).astype({2: "category"})
    matrix, params = gh.DMatrix(frame, Y), FAST | {"checkpoint_dir": tmp_path / "new"}
    with interrupted(lambda update: update.trials[0]["rounds"] == 3) as caught:
        tune(params, matrix)
    assert caught.value.result.predictions is None and caught.value.result.rounds == 3
    assert rmse(caught.value.booster.predict(matrix)) < Y.std()
    with interrupted(lambda update: update.done == 2) as caught:
        tune(params, matrix)
    assert same(caught.value.result, tune(FAST, matrix, 2))
    assert "resumes" in caught.value.__notes__[0]
    assert same(tune(params, matrix, 4), tune(FAST, matrix, 4))

    for change, message in [
        ({"trials": 2}, "already has 4 trials"),
        ({"nfold": 2}, "differs in: folds"),
        ({"space": SPACE | {"gamma": [1]}}, "the settings of trial 0"),
        ({"dmatrix": gh.DMatrix(frame, -Y)}, "training data"),
    ]:
        with pytest.raises(gh.StorageError, match=message):
            tune(**{"params": params, "dmatrix": matrix, "trials": 4} | change)
    with pytest.raises(gh.StorageError, match="written by tune, not by train"):
        gh.train(params, matrix)


def test_a_time_budget_stops_trials_where_they_are(tmp_path, every_round):
    params, matrix = FAST | {"checkpoint_dir": tmp_path}, gh.DMatrix(X, Y)
    with pytest.warns(gh.GPUHistWarning, match="before any trial had finished, at round 1 "):
        result = tune(params, matrix, time_budget=1e-9)
    assert result.trials.status.tolist() == ["stopped"] and rmse(result.predictions) < Y.std()
    assert same(tune(params, matrix), tune(FAST, matrix))
