"""Callbacks that run at the client give what they give in a local fit."""

import os
import threading

import dask.array as da
import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.dask import DaskDMatrix, DaskQuantileDMatrix, DaskXGBRegressor, cv, train
from gpuhist_dist.dask.worker_callbacks import warning_of_lost_results
from tests.dask.clusters import cpu_cluster

xgboost = pytest.importorskip("xgboost")
ROWS = np.random.default_rng(0).normal(size=(400, 3))
LABELS = ROWS[:, 0] * ROWS[:, 1]
LOCAL = gh.DMatrix(ROWS, LABELS)
LAZY = da.from_array(ROWS, (100, 3)), da.from_array(LABELS, 100)


@pytest.fixture(scope="module")
def client():
    with cpu_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def matrix(client):
    return DaskDMatrix(client, *LAZY)


def scripted(script, watched="all"):
    """Logs what it sees, and does what `script` has for a moment: stop, or set a parameter."""

    class Scripted(xgboost.callback.TrainingCallback):
        def __init__(self):
            self.seen = []

        def act(self, model, moment, log=None):
            scores = log and list(log[watched]["rmse"])
            self.seen.append((moment, model.num_boosted_rounds(), scores, model.attr("last")))
            model.set_attr(last=str(moment))
            if script.get(moment) == "eta":  # depends on its own state
                model.set_param("eta", 1 / len(self.seen))
            return script.get(moment) == "stop"

        def before_training(self, model):
            self.act(model, "start")
            return model

        def before_iteration(self, model, epoch, evals_log):
            return self.act(model, ("before", epoch), evals_log)

        def after_iteration(self, model, epoch, evals_log):
            return self.act(model, ("after", epoch), evals_log)

        def after_training(self, model):
            self.act(model, "end")
            return model

    return Scripted()


@pytest.mark.parametrize(
    "script",
    [
        {},
        {("after", 3): "stop"},
        {("before", 3): "stop"},
        {("before", 0): "stop"},
        {("after", 7): "stop"},
        {"start": "eta"},
        {("after", epoch): "eta" for epoch in range(2, 8)},
        {("before", epoch): "eta" for epoch in range(8)} | {("after", 5): "stop"},
    ],
    ids=str,
)
def test_the_model_and_every_call_are_those_of_a_local_fit(client, matrix, script):
    here, there, history = scripted(script), scripted(script), {}
    local = gh.train({}, LOCAL, 8, [(LOCAL, "all")], evals_result=history, callbacks=[here])
    result = train(client, {}, matrix, 8, [(matrix, "all")], callbacks=[there])
    assert there.seen == here.seen and result["history"] == history
    assert result["booster"].save_raw() == local.save_raw()


def test_callbacks_on_the_workers_finish_a_fit_that_the_client_stopped(client, matrix):
    def callbacks():
        keep_first = gh.callback.EarlyStopping(99, maximize=True, save_best=True)
        return [keep_first, scripted({("after", 4): "stop"})]

    with pytest.warns(gh.GPUHistWarning, match="wrong direction"):
        local = gh.train({}, LOCAL, 50, [(LOCAL, "all")], callbacks=callbacks())
    result = train(client, {}, matrix, 50, [(matrix, "all")], callbacks=callbacks())
    assert local.num_boosted_rounds() == 1 and result["booster"].save_raw() == local.save_raw()


def test_where_a_callback_of_our_class_runs(client, tmp_path):
    class Located(gh.callback.TrainingCallback):
        def __init__(self, name, **more):
            vars(self).update(more, path=tmp_path / name)

        def after_iteration(self, model, epoch, evals_log):
            self.path.write_text(str(os.getpid()))

    callbacks = [
        Located("plain"),
        Located("chosen", on_client=True),
        Located("locked", lock=threading.Lock()),
        Located("trial", trial=pytest.importorskip("optuna").create_study().ask()),
    ]
    with client.as_current():
        DaskXGBRegressor(n_estimators=1, callbacks=callbacks).fit(*LAZY)
    here = [int(each.path.read_text()) == os.getpid() for each in callbacks]
    assert here == [False, True, True, True]


@pytest.mark.parametrize("fit", [train, cv])
def test_items_that_stay_on_the_workers_are_warned_of(client, matrix, fit):
    outer = {}

    class InAttribute(gh.callback.TrainingCallback):
        def before_training(self, model):
            self.epochs = []
            return model

        def after_iteration(self, model, epoch, evals_log):
            self.epochs.append(epoch)

    class InClosure(gh.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            outer[epoch] = evals_log

    class Meant(InAttribute):
        on_client = False

    built_in = [
        gh.callback.LearningRateScheduler([0.1, 0.2]),
        xgboost.callback.EarlyStopping(rounds=1),
    ]
    options = {"evals": [(matrix, "all")]} if fit is train else {}
    with pytest.warns(gh.GPUHistWarning) as caught:
        callbacks = [InAttribute(), InClosure(), Meant(), *built_in]
        fit(client, {}, matrix, 2, callbacks=callbacks, verbose_eval=True, **options)
    texts = [str(each.message) for each in caught if each.category is gh.GPUHistWarning]
    assert [text.partition(" stays. ")[0] for text in texts] == [
        "InAttribute runs on the workers, where what it added to 'epochs'",
        "InClosure runs on the workers, where what it added to 'outer'",
    ]


def test_a_tracker_that_is_called_on_the_workers_is_warned_of():
    mlflow = pytest.importorskip("mlflow")
    log_metric = mlflow.log_metric

    class ByModule(gh.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            mlflow.log_metric("epoch", epoch)

    class ByFunction(gh.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            log_metric("epoch", epoch)

    for kind in ByModule, ByFunction:
        expected = pytest.warns(gh.GPUHistWarning, match="the client's run of mlflow is not active")
        with expected, warning_of_lost_results([kind()], rank=0):
            pass


def test_one_that_cannot_be_copied_may_not_set_parameters(client, matrix):
    callback = scripted({("after", 1): "eta"})
    callback.lock = threading.Lock()
    with pytest.raises(gh.ParameterError, match="has set eta, but only one that can be copied"):
        train(client, {}, matrix, 5, [(matrix, "all")], callbacks=[callback])


def test_a_study_prunes_on_shards_that_are_binned_once(client):
    optuna = pytest.importorskip("optuna")
    pruning = pytest.importorskip("optuna_integration").XGBoostPruningCallback
    quantiles, placements, errors = DaskQuantileDMatrix(client, *LAZY), [], []

    def objective(trial):
        callbacks, evals = [pruning(trial, "all-rmse")], [(quantiles, "all")]
        params, rounds = ({"eta": 0.001}, 10**6) if trial.number else ({}, 5)
        try:
            result = train(client, params, quantiles, rounds, evals, callbacks=callbacks)
        except optuna.TrialPruned as error:
            errors.append(str(error))
            raise
        finally:
            placements.append([shard.key for shard in quantiles._placements[0].shards])
        return result["history"]["all"]["rmse"][-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, n_warmup_steps=2))
    study.optimize(objective, 4)
    assert errors == ["Trial was pruned at iteration 2."] * 3
    assert [len(trial.intermediate_values) for trial in study.trials] == [5, 3, 3, 3]
    assert placements == placements[:1] * 4
    assert (
        train(client, {}, quantiles, 3)["booster"].save_raw() == gh.train({}, LOCAL, 3).save_raw()
    )


@pytest.mark.parametrize("script", [{}, {("after", 2): "stop"}, {("before", 2): "stop"}], ids=str)
def test_cv_calls_them_as_it_does_locally(client, matrix, script):
    here, there = scripted(script, "test"), scripted(script, "test")
    local = gh.cv({}, LOCAL, 5, callbacks=[here], as_pandas=False)
    assert cv(client, {}, matrix, 5, callbacks=[there], as_pandas=False) == local
    assert there.seen == here.seen


def test_cv_prunes_and_says_what_the_client_lacks(client, matrix):
    optuna = pytest.importorskip("optuna")
    pruning = pytest.importorskip("optuna_integration").XGBoostPruningCallback
    trial = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0.1)).ask()
    with pytest.raises(optuna.TrialPruned):
        cv(client, {}, matrix, 10**6, callbacks=[pruning(trial, "test-rmse")])
    with pytest.raises(AttributeError, match="no set_param; to run the callback beside"):
        cv(client, {}, matrix, 5, callbacks=[scripted({"start": "eta"})])


def test_state_survives_a_lost_worker_and_no_round_comes_twice(client, matrix, tmp_path):
    script = {("after", epoch): "eta" for epoch in range(12)}

    class Dies(gh.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            import time

            if epoch == 6 and gh.collective.get_rank() == 1 and not (tmp_path / "died").exists():
                time.sleep(0.5)  # until the client has had the earlier rounds
                (tmp_path / "died").touch()
                os._exit(1)

    here, there = scripted(script), scripted(script)
    local = gh.train({}, LOCAL, 12, [(LOCAL, "all")], callbacks=[here])
    with pytest.warns(gh.GPUHistWarning, match="training goes on after round"):
        result = train(client, {}, matrix, 12, [(matrix, "all")], callbacks=[there, Dies()])
    assert there.seen == here.seen and result["booster"].save_raw() == local.save_raw()
