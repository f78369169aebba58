"""Callbacks of XGBoost's own class, and Optuna's, in this process."""

import copy
import gc
import pickle
import threading

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.data.binning import binned
from gpuhist_dist.training.xgboost_callbacks import as_our_callback
from tests.mixed_tables import mixed_table

xgboost = pytest.importorskip("xgboost")
X, SIGNAL = mixed_table()
X = X[["amount", "visits"]]
DTRAIN, DVALID = gh.DMatrix(X[:400], SIGNAL[:400]), gh.DMatrix(X[400:], SIGNAL[400:])
QUIET = {"evals": [(DVALID, "valid")], "verbose_eval": False}


class Observer(xgboost.callback.TrainingCallback):
    def __init__(self):
        self.seen = []

    def before_training(self, model):
        self.seen.append(isinstance(model, xgboost.Booster))
        return model

    def before_iteration(self, model, epoch, evals_log):
        self.seen.append(("before", epoch, model.num_boosted_rounds()))
        return False

    def after_iteration(self, model, epoch, evals_log):
        self.seen.append(("after", epoch, model.num_boosted_rounds(), len(evals_log)))
        return epoch == 2 and self.seen[0]  # only early stopping may end XGBoost's cv

    def after_training(self, model):
        self.seen.append("end")
        return model


def seen_with(library):
    observers = [Observer() for _ in range(3)]
    matrix = library.DMatrix(X, SIGNAL)
    library.train({}, matrix, 5, evals=[(matrix, "all")], callbacks=observers[:1] * 2)
    library.cv({}, matrix, 5, callbacks=observers[1:2])
    library.XGBRegressor(n_estimators=5, callbacks=observers[2:]).fit(X, SIGNAL)
    return [observer.seen for observer in observers]


def test_a_callback_sees_what_it_sees_in_xgboost():
    assert seen_with(gh) == seen_with(xgboost)


@pytest.mark.parametrize("subclass", [False, True])
def test_xgboosts_own_callbacks_do_what_ours_do(subclass, tmp_path):
    def fit(module, derive, folder):
        def made(name, *arguments, **options):
            kind = getattr(module, name)
            return (type("Mine", (kind,), {}) if derive else kind)(*arguments, **options)

        (folder := tmp_path / folder).mkdir()
        callbacks = [
            made("LearningRateScheduler", lambda epoch: 0.9 / (1 + epoch % 2)),
            made("TrainingCheckPoint", folder, interval=1, as_pickle=True),
            made("EarlyStopping", rounds=3, data_name="valid", save_best=True, min_delta=0.001),
        ]
        booster = gh.train({}, DTRAIN, 40, callbacks=callbacks, **QUIET)
        assert type(booster) is gh.Booster and booster.num_boosted_rounds() < 30
        saved = pickle.loads((folder / "model_2.pkl").read_bytes())
        return booster.save_raw(), saved.get_dump()

    assert fit(xgboost.callback, subclass, "theirs") == fit(gh.callback, False, "ours")


def test_xgboosts_early_stopping_has_its_attributes_filled_in():
    theirs, ours = xgboost.callback.EarlyStopping(rounds=2), gh.callback.EarlyStopping(2)
    start = gh.train({}, DTRAIN, 1)
    for stopper in theirs, ours:
        gh.train({"eta": 1}, DTRAIN, 40, xgb_model=start, callbacks=[stopper], **QUIET)
    assert (theirs.current_rounds, theirs.starting_round) == (2, 1)
    assert theirs.best_scores == ours.best_scores != {}
    assert theirs.stopping_history == ours.stopping_history
    assert b"xgboost" not in pickle.dumps(as_our_callback(theirs))


def test_the_model_takes_xgboosts_matrices_and_can_be_kept():
    theirs, found = xgboost.DMatrix(X[400:], SIGNAL[400:]), []

    class Scorer(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            found[:] = model.predict(theirs), model.predict(DVALID), copy.deepcopy(model)
            score = float(model.eval(theirs).partition("eval-mae:")[2])
            assert score == pytest.approx(evals_log["valid"]["mae"][-1], rel=1e-5)

    booster = gh.train({"eval_metric": "mae"}, DTRAIN, 3, callbacks=[Scorer()], **QUIET)
    np.testing.assert_allclose(found[0], found[1], atol=1e-6)
    assert type(found[2]) is gh.Booster and found[2].save_raw() == booster.save_raw()


def test_a_study_prunes_bins_once_and_leaks_nothing(monkeypatch):
    optuna = pytest.importorskip("optuna")
    pruning = pytest.importorskip("optuna_integration").XGBoostPruningCallback
    searches, find_cuts = [], binned.find_cuts
    monkeypatch.setattr(binned, "find_cuts", lambda *a: searches.append(1) or find_cuts(*a))
    dtrain = gh.DMatrix(X[:400], SIGNAL[:400])

    def objective(trial):
        params = {"eta": trial.suggest_float("eta", 0.001, 0.3, log=True), "max_depth": 2}
        gh.train(params, dtrain, 4, callbacks=[pruning(trial, "valid-rmse")], **QUIET)
        return trial.storage.get_trial(trial._trial_id).intermediate_values[3]

    def held():
        gc.collect()
        ours = [each for each in gc.get_objects() if "gpuhist" in str(type(each).__module__)]
        return len(ours), threading.active_count()

    optuna.logging.set_verbosity("ERROR")
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, 20)
    before = held()
    study.optimize(objective, 180)
    assert len(study.get_trials(states=[optuna.trial.TrialState.PRUNED])) > 50
    assert len(searches) == 1 and all(np.less_equal(held(), before))

    trial = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0.1)).ask()
    with pytest.raises(optuna.TrialPruned):
        gh.cv({}, dtrain, 4, callbacks=[pruning(trial, "test-rmse")])
