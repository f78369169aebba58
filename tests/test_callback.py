import math
import pickle
import warnings

import numpy as np
import pytest
from sklearn import metrics

import gpuhist_dist as gh
from gpuhist_dist import callback
from gpuhist_dist.training.loop import run
from tests.training.tasks import SAMPLED, classes, raw, regression, sharded

DATA, VALID = regression(), regression(200, seed=1)


def train(library, rounds, callbacks, params=None, data=DATA, valid=VALID, **options):
    dtrain = library.DMatrix(*data)
    evals = [(dtrain, "train"), (library.DMatrix(*valid), "valid")]
    params = {"max_depth": 3, "eta": 0.6} | (params or {})
    options = {"evals": evals, "callbacks": callbacks, "verbose_eval": False} | options
    return library.train(params, dtrain, rounds, **options)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"save_best": True},
        {"metric_name": "logloss"},
        {"metric_name": "logloss", "data_name": "train", "min_delta": 0.01},
        {"metric_name": "logloss", "maximize": True},
    ],
)
@pytest.mark.filterwarnings("ignore:early stopping took higher logloss")
def test_early_stopping_stops_where_xgboost_does(settings):
    xgb = pytest.importorskip("xgboost")
    params = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"]}
    data = classes(2), classes(2, 200, seed=1)
    theirs, ours = (
        train(each, 60, [each.callback.EarlyStopping(rounds=3, **settings)], params, *data)
        for each in (xgb, gh)
    )
    assert ours.num_boosted_rounds() == theirs.num_boosted_rounds() < 60
    assert ours.best_iteration == theirs.best_iteration
    assert ours.best_score == pytest.approx(theirs.best_score, abs=1e-4)


def stopping(name, scores, **options):
    remaining = iter(scores)
    options |= {"custom_metric": lambda *_: (name, next(remaining)), "early_stopping_rounds": 2}
    dtrain = gh.DMatrix(*DATA)
    return run(SAMPLED, dtrain, len(scores), evals=[(dtrain, "t")], **options).best_iteration


@pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")
def test_the_direction_follows_the_metrics_name():
    for name, best in {"ndcg@3": 1, "map-": 1, "aucpr": 1, "mape": 2, "error": 2}.items():
        assert stopping(name, [2, 3, 1]) == best
    assert stopping("f1", [2, 3, 1], maximize=True) == 1
    for name in ("precision", "auc_mu", "mapk", "f1_score", "d2_log_loss_score"):
        assert stopping(name, [1, 3, 2]) == 1
    for name in ("prediction_error", "premium_mae", "mape_7d", "auc_loss", "one_minus_f1"):
        assert stopping(name, [3, 1, 2]) == 1
    assert stopping("f1_score", [-1, -3, -2]) == 1  # negated, in order to be minimised
    assert stopping("my_error", [1, 2, 3]) == 0


@pytest.mark.parametrize(
    ("name", "scores", "maximize"),
    [("gini", [1, 2, 3], True), ("neg_log_loss", [-3, -2], True), ("pred_gap", [3, 2, 1], False)],
)
def test_a_doubtful_direction_warns(name, scores, maximize):
    with pytest.warns(gh.GPUHistWarning, match=f"{name} to be better.* maximize={maximize}"):
        assert stopping(name, scores) == 0


def test_maximize_against_a_known_direction_warns():
    with pytest.warns(gh.GPUHistWarning, match="higher logloss to be better.* maximize=False"):
        assert stopping("logloss", [3, 2, 1], maximize=True) == 0
    with warnings.catch_warnings(action="error"):
        assert stopping("auc", [-1, -2, -3], maximize=False) == 2  # negated on purpose
        assert stopping("gini", [3, 2, 1], maximize=True) == 0


def prediction_error(truth, predicted):
    return metrics.mean_absolute_error(truth, predicted)


@pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")
@pytest.mark.parametrize(
    ("function", "maximize"),
    [(prediction_error, False), (metrics.r2_score, True), (metrics.roc_auc_score, True)],
)
def test_scikit_learns_metrics_stop_at_their_best_round(function, maximize):
    data, valid = classes(2), classes(2, 200, seed=1)
    params, choose = {"max_depth": 1}, np.argmax if maximize else np.argmin
    options = {"eval_metric": function, "early_stopping_rounds": 2, "n_estimators": 12}
    model = gh.XGBRegressor(**params, **options).fit(*data, eval_set=[valid], verbose=False)
    name = function.__name__
    assert 0 < model.best_iteration == choose(model.evals_result()["validation_0"][name])

    def metric(predictions, matrix):
        return name, function(matrix.get_label(), predictions)

    options = {"custom_metric": metric, "early_stopping_rounds": 2}
    assert sharded(2, params, data, 12, valid, **options)[1].best_iteration == model.best_iteration
    assert len(gh.cv(params, gh.DMatrix(*data), 5, **options)) == 5


def test_a_nan_score_is_never_the_best():
    assert stopping("loss", [math.nan, 5, 4, math.nan, 4, 1]) == 2


@pytest.mark.parametrize(("scores", "best"), [([math.nan] * 5, 0), ([2, 1] + [math.nan] * 3, 1)])
def test_stopping_on_nan_warns(scores, best):
    with pytest.warns(gh.GPUHistWarning, match="watched loss, which was NaN") as caught:
        assert stopping("loss", scores) == best
    assert len(caught) == 1


def test_early_stopping_can_be_used_again():
    stop = callback.EarlyStopping(rounds=2)
    assert raw(train(gh, 40, [stop])) == raw(train(gh, 40, [stop]))


def test_learning_rates_apply_to_the_same_rounds_as_in_xgboost():
    xgb = pytest.importorskip("xgboost")
    theirs, ours = (
        train(each, 4, [each.callback.LearningRateScheduler([0.1, 0.9, 0.02, 0.5])])
        for each in (xgb, gh)
    )
    np.testing.assert_allclose(*(m.inplace_predict(DATA[0]) for m in (ours, theirs)), atol=1e-4)


def test_a_logger_hears_every_period_and_the_last_round_on_its_rank():
    heard = {0: [], 1: []}

    def make(group):
        return {"callbacks": [callback.EvaluationMonitor(1, 3, logger=heard[group.rank].append)]}

    scores = sharded(2, SAMPLED, DATA, 5, VALID, make)[0]._history["valid"]["rmse"]
    assert heard == {0: [], 1: [f"[{i}]\tvalid-rmse:{scores[i]:.5f}\n" for i in (0, 3, 4)]}


@pytest.mark.parametrize("as_pickle", [False, True])
def test_models_are_saved_under_xgboosts_names(as_pickle, tmp_path):
    xgb = pytest.importorskip("xgboost")
    for each in (xgb, gh):
        folder = tmp_path / each.__name__
        folder.mkdir()
        saver = each.callback.TrainingCheckPoint(folder, "m", as_pickle, interval=2)
        booster = train(each, 6, [saver], xgb_model=train(each, 1, []))
    paths = sorted(folder.iterdir())
    assert [path.name for path in paths] == sorted(p.name for p in (tmp_path / "xgboost").iterdir())
    saved = pickle.loads(paths[1].read_bytes()) if as_pickle else gh.Booster(model_file=paths[1])
    assert raw(saved) == raw(booster[:6])


def test_a_callback_sees_the_model_of_its_round(backend):
    seen = []

    class Predicting(callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            error = np.sqrt(np.mean((model.inplace_predict(VALID[0]) - VALID[1]) ** 2))
            seen.append((model.num_boosted_rounds(), error / evals_log["v"]["rmse"][-1]))

    evals = [(gh.DMatrix(*VALID), "v")]
    run(SAMPLED, gh.DMatrix(*DATA), 3, evals=evals, callbacks=[Predicting()], backend=backend)
    np.testing.assert_allclose(seen, [(1, 1), (2, 1), (3, 1)], rtol=1e-5)


def test_mistakes_are_named():
    with pytest.raises(gh.ParameterError, match=r"no metric 'auc' among \['rmse'\]"):
        train(gh, 3, [callback.EarlyStopping(rounds=2, metric_name="auc")])
    with pytest.raises(gh.ParameterError, match="no evaluation set 'test'"):
        train(gh, 3, [callback.EarlyStopping(rounds=2, data_name="test")])
    with pytest.raises(gh.ParameterError, match="min_delta"):
        callback.EarlyStopping(rounds=2, min_delta=-1)
    with pytest.raises(gh.ParameterError, match="there are 2 learning rates"):
        train(gh, 3, [callback.LearningRateScheduler([0.1, 0.2])])
    with pytest.raises(gh.ParameterError, match="epoch 0 is None"):
        train(gh, 3, [callback.LearningRateScheduler(lambda epoch: None)])
    with pytest.raises(gh.ParameterError, match="period of the evaluation log"):
        train(gh, 3, [], verbose_eval="yes")
    with pytest.raises(gh.ParameterError, match="interval between models"):
        callback.TrainingCheckPoint("models", interval=0)
    with pytest.raises(TypeError, match="function or a sequence"):
        callback.LearningRateScheduler(0.1)
    for hook in ("before_training", "after_training"):
        forgetful = type("Forgetful", (callback.TrainingCallback,), {hook: lambda *_: None})
        with pytest.raises(TypeError, match=f"Forgetful.{hook} must return the model"):
            train(gh, 1, [forgetful()])
