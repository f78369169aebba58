"""What `autolog` puts into a SQLite store, and what a dead server costs."""

import socket
import types

import numpy as np
import pytest

import gpuhist_dist as gh
from tests.dask.clusters import cpu_cluster
from tests.mixed_tables import mixed_table

mlflow = pytest.importorskip("mlflow")
X, SIGNAL = mixed_table()
DTRAIN, DVALID = gh.DMatrix(X[:500], SIGNAL[:500]), gh.DMatrix(X[500:], SIGNAL[500:])


def only_run(store):
    (run,) = store.search_runs([store.get_experiment_by_name("test").experiment_id])
    return run


def curve(store, run, key):
    return sorted((m.step, m.value) for m in store.get_metric_history(run.info.run_id, key))


def model_of(run):
    (output,) = run.outputs.model_outputs
    return gh.mlflow.load_model(f"models:/{output.model_id}")


def test_a_fit_is_logged_whole_in_few_batches(store, monkeypatch):
    batches, log_batch = [], mlflow.MlflowClient.log_batch
    counted = lambda *a, **k: batches.append(1) or log_batch(*a, **k)  # noqa: E731
    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", counted)
    gh.mlflow.autolog(importance_types=["gain"], extra_tags={"team": "risk"})
    params = {"objective": "binary:logistic", "eta": 0.05, "eval_metric": ["error@0.4", "logloss"]}
    dtrain, dvalid = (gh.DMatrix(X[s], SIGNAL[s] > 0) for s in (slice(500), slice(500, None)))
    history, stopping = {}, {"early_stopping_rounds": 5, "verbose_eval": False}
    booster = gh.train(params, dtrain, 300, [(dvalid, "v (new)")], evals_result=history, **stopping)
    run = store.get_run(only_run(store).info.run_id)
    assert run.info.status == "FINISHED" and run.data.tags["team"] == "risk"
    wanted = {"eta": "0.05", "num_boost_round": "300", "early_stopping_rounds": "5"}
    assert wanted.items() <= run.data.params.items()
    scores = history["v (new)"]
    assert curve(store, run, "v _new_-error_at_0.4") == list(enumerate(scores["error@0.4"]))
    assert curve(store, run, "v _new_-logloss") == list(enumerate(scores["logloss"]))
    assert run.data.metrics["best_iteration"] == booster.best_iteration > 4 * len(batches)
    gains = mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/feature_importance_gain.json")
    assert gains == booster.get_score(importance_type="gain")
    assert model_of(run).save_raw() == booster.save_raw() and mlflow.active_run() is None


def test_an_estimator_is_logged_once_to_the_active_run(store):
    gh.mlflow.autolog()
    with mlflow.start_run() as active:
        model = gh.XGBClassifier(n_estimators=3).fit(X, np.where(SIGNAL > 0, "yes", "no"))
        assert only_run(store).info.status == "RUNNING"
    assert model_of(store.get_run(active.info.run_id)).predict(X).tolist() == list(model.predict(X))
    gh.mlflow.autolog(disable=True)
    gh.train({}, DTRAIN, 1)
    only_run(store)


@pytest.mark.filterwarnings("error::gpuhist_dist.GPUHistWarning")
def test_mlflow_finds_the_last_run_and_model(store):
    gh.mlflow.autolog()
    booster = gh.train({"eta": 0.2}, DTRAIN, 2)
    assert mlflow.last_active_run().info.run_id == only_run(store).info.run_id
    logged = mlflow.last_logged_model()
    assert logged.status == "READY" and logged.params["eta"] == "0.2"
    assert gh.mlflow.load_model(logged.model_uri).save_raw() == booster.save_raw()


@pytest.mark.filterwarnings("error::gpuhist_dist.GPUHistWarning")
def test_a_release_without_mlflows_private_names_costs_nothing(store, monkeypatch):
    from gpuhist_dist.mlflow import autologging

    public = {name: getattr(mlflow, name) for name in mlflow.__all__}
    monkeypatch.setattr(autologging, "mlflow", types.SimpleNamespace(**public))
    gh.mlflow.autolog(log_models=False)
    gh.train({}, DTRAIN, 1)
    assert only_run(store).info.status == "FINISHED"


def test_a_model_goes_to_the_experiment_of_its_run(store):
    gh.mlflow.autolog()
    with mlflow.start_run(experiment_id=(other := store.create_experiment("other"))) as run:
        gh.train({}, DTRAIN, 1)
    assert [each.source_run_id for each in store.search_logged_models([other])] == [run.info.run_id]


def test_what_cannot_be_logged_does_not_cost_the_model(store):
    class Marks(gh.callback.TrainingCallback):
        def after_training(self, model):
            model.set_attr(best_iteration=0, best_score="good")
            return model

    gh.mlflow.autolog()
    with pytest.warns(gh.GPUHistWarning, match="MLflow has not got all.*'good'"):
        assert gh.train({}, DTRAIN, 2, callbacks=[Marks()]).num_boosted_rounds() == 2
    assert only_run(store).info.status == "FINISHED"


def test_a_cluster_logs_from_the_client_and_no_round_twice(store):
    import dask.dataframe as dd

    class Stop(gh.callback.TrainingCallback):
        on_client = True

        def after_iteration(self, model, epoch, evals_log):
            return epoch == 3  # the ranks start again, and report the earlier scores again

    gh.mlflow.autolog()
    with cpu_cluster(2) as client:
        frame = dd.from_pandas(X.assign(y=SIGNAL), npartitions=2)
        matrix = gh.dask.DaskDMatrix(client, frame[list(X.columns)], frame["y"])
        result = gh.dask.train(client, {}, matrix, 9, [(matrix, "all")], callbacks=[Stop()])
    run = store.get_run(only_run(store).info.run_id)
    assert curve(store, run, "all-rmse") == list(enumerate(result["history"]["all"]["rmse"]))
    assert model_of(run).save_raw() == result["booster"].save_raw()


def test_a_search_is_one_run(store):
    gh.mlflow.autolog()
    model = gh.XGBClassifier().tune(X, np.where(SIGNAL > 0, "yes", "no"), 2, nfold=2, max_trees=20)
    run = store.get_run(only_run(store).info.run_id)
    assert curve(store, run, "trials-logloss") == list(model.tuning_.trials["score"].items())
    assert model_of(run).predict(X).tolist() == list(model.predict(X))


def test_a_failed_fit_keeps_its_curve(store):
    def metric(predictions, matrix, calls=[]):  # noqa: B006
        calls.append(1)
        return "mine", 1 / (4 - len(calls))

    gh.mlflow.autolog()
    with pytest.raises(ZeroDivisionError):
        gh.train({}, DTRAIN, 9, [(DVALID, "valid")], custom_metric=metric)
    run = only_run(store)
    assert run.info.status == "FAILED" and len(curve(store, run, "valid-mine")) == 3


@pytest.mark.parametrize("silent", [True, False], ids=["never answers", "refuses"])
def test_a_dead_server_does_not_cost_the_model(store, monkeypatch, silent):
    from gpuhist_dist.mlflow import autologging

    expected = gh.train({}, DTRAIN, 3).save_raw()
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(autologging, "ANSWER_SECONDS", 0.5 if silent else 60)
    gh.mlflow.autolog()
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if silent:
            server.listen()
        mlflow.set_tracking_uri(f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.warns(gh.GPUHistWarning, match="no answer" if silent else "API request"):
            assert gh.train({}, DTRAIN, 3).save_raw() == expected
