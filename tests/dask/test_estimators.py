"""The estimators, and a script written for `xgboost.dask`, on a real cluster."""

import asyncio
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from tests.dask.clusters import chunked, cpu_cluster
from tests.training.tasks import SAMPLED, classes, raw, regression, run_script
from tests.waiting import eventually

X, Y = regression()
GRADES = classes(3)[1]
FRAME = pd.DataFrame(X, columns=list("abcd"))
SETTINGS = SAMPLED | {"n_estimators": 3}


@pytest.fixture(scope="module")
def two_workers():
    with cpu_cluster(2) as client:
        yield client


@pytest.fixture
def client(two_workers):
    with two_workers.as_current():
        yield two_workers


def same_model(first, second):
    return raw(first.get_booster()) == raw(second.get_booster())


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        (gh.XGBClassifier, ["cat", "dog", "eel"]),
        (dgh.DaskXGBClassifier, [1, 2, 2]),
        (dgh.DaskXGBClassifier, ["no", "yes", "yes"]),
    ],
)
def test_classes_sorted_onto_different_workers(kind, labels, client):
    table = FRAME.assign(y=np.array(labels)[GRADES]).sort_values("y", ignore_index=True)
    lazy, columns = dd.from_pandas(table, npartitions=4), list(FRAME)
    expected = gh.XGBClassifier(**SETTINGS).fit(table[columns], table.y)
    fitted = kind(**SETTINGS).fit(lazy[columns], lazy.y)
    assert same_model(fitted, expected) and fitted.classes_.tolist() == sorted(set(labels))
    for rows in (lazy[columns], chunked(table[columns].to_numpy(), 150)):
        for method in ("predict", "predict_proba"):
            found, wanted = getattr(fitted, method)(rows), getattr(expected, method)(table)
            assert found.shape[1:] == wanted.shape[1:]
            np.testing.assert_array_equal(found.compute(), wanted)
    if len(fitted.classes_) == 2:
        backwards = table[::-1]
        found = fitted.predict(dd.from_pandas(backwards[columns], npartitions=3, sort=False))
        assert found.compute().index.equals(backwards.index)
    assert fitted.score(lazy[columns], lazy.y) == expected.score(table, table.y)


def test_a_regressor_stops_early_on_a_metric_of_scikit_learns(client):
    settings = SETTINGS | {"eta": 1, "eval_metric": mean_absolute_error, "early_stopping_rounds": 1}
    expected = gh.XGBRegressor(**settings).set_params(n_estimators=30)
    expected.fit(X, Y, eval_set=[regression(seed=1)], verbose=False)
    valid = tuple(chunked(array, 90) for array in regression(seed=1))
    fitted = dgh.DaskXGBRegressor(**settings).set_params(n_estimators=30)
    fitted.fit(chunked(X, 70), chunked(Y, 300), eval_set=[valid], verbose=False)
    assert same_model(fitted, expected) and fitted.evals_result() == expected.evals_result()
    assert fitted.best_iteration < 28
    np.testing.assert_array_equal(fitted.apply(chunked(X, 70)).compute(), expected.apply(X))
    assert fitted.score(chunked(X, 70), chunked(Y, 300)) == expected.score(X, Y)


def test_a_ranker_finds_its_queries_in_a_column(client):
    table = FRAME.assign(qid=np.arange(400) // 20)
    lazy = dd.from_pandas(table.assign(y=GRADES), npartitions=3)
    expected = gh.XGBRanker(**SETTINGS).fit(table, GRADES)
    fitted = dgh.DaskXGBRanker(**SETTINGS).fit(lazy[list(table)], lazy.y)
    assert same_model(fitted, expected)
    assert fitted.score(lazy[list(table)], lazy.y) == expected.score(table, GRADES)


def test_a_forest_keeps_its_client_in_a_clone_but_not_in_a_pickle(two_workers):
    forest = dgh.DaskXGBRFClassifier(n_estimators=2, device="cpu")
    forest.client = two_workers
    labels = np.column_stack([GRADES == 0, GRADES == 2])
    fitted = clone(forest).fit(chunked(X, 100), chunked(labels, 100))
    expected = gh.XGBRFClassifier(n_estimators=2, device="cpu").fit(X, labels).predict(X)
    np.testing.assert_array_equal(
        two_workers.compute(fitted.predict(chunked(X, 99))).result(), expected
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), expected)


def test_an_asynchronous_client_awaits_each_call(two_workers):
    async def work():
        address = two_workers.scheduler.address
        async with Client(address, asynchronous=True, set_as_default=False) as client:
            model = await dgh.DaskXGBClassifier(**SETTINGS)
            model.client = client
            await model.fit(chunked(X, 100), chunked(GRADES + 1, 100))
            return await client.compute(await model.predict(chunked(X, 100)))

    expected = gh.XGBClassifier(**SETTINGS).fit(X, GRADES + 1).predict(X)
    np.testing.assert_array_equal(asyncio.run(work()), expected)


def test_the_leaves_of_a_frame_keep_its_index(client):
    table = FRAME.set_axis(FRAME.index * 2)
    fitted = gh.XGBClassifier(n_estimators=2, max_depth=2).fit(table, GRADES)
    leaves = fitted.apply(dd.from_pandas(table, npartitions=3)).compute()
    assert leaves.index.equals(table.index)
    np.testing.assert_array_equal(leaves, fitted.apply(table))


def test_the_leaves_of_a_forest_of_classes_are_an_array_of_known_shape(client):
    frame = dd.from_pandas(FRAME.assign(y=GRADES), npartitions=3)
    fitted = dgh.DaskXGBClassifier(n_estimators=2, num_parallel_tree=2, max_depth=2)
    leaves = fitted.fit(frame[list(FRAME)], frame.y).apply(frame[list(FRAME)])
    expected = fitted.get_booster().predict(gh.DMatrix(FRAME), pred_leaf=True, strict_shape=True)
    np.testing.assert_array_equal(leaves.reshape(expected.shape).compute(), expected)


@pytest.mark.parametrize("kind", [dgh.DaskDMatrix, dgh.DaskQuantileDMatrix])
def test_a_matrix_of_no_rows_is_a_warning(kind, client):
    frame = dd.from_pandas(FRAME.assign(y=Y), npartitions=20)
    full, empty = (kind(client, each[list(FRAME)], each.y) for each in (frame, frame[frame.a > 99]))
    with pytest.warns(gh.GPUHistWarning, match="evaluation set has no rows"):
        history = dgh.train(client, {}, full, 1, [(empty, "none")])["history"]
    assert np.isnan(history["none"]["rmse"]).tolist() == [True]
    with pytest.warns(gh.GPUHistWarning, match="training data has no rows"):
        booster = dgh.train(client, {}, empty, 1)["booster"]
    assert not booster.inplace_predict(FRAME).any()


def test_a_client_by_set_params_and_a_vector_for_one_column(client):
    fitted = dgh.DaskXGBRegressor(n_estimators=2).set_params(client=client)
    fitted.fit(chunked(X[:, :1], 100), chunked(Y, 100))
    found = fitted.predict(chunked(X[:, 0], 100)).compute()
    np.testing.assert_array_equal(found, fitted.predict(X[:, :1]))


def test_known_categories_as_feature_types(client):
    table = FRAME.assign(a=FRAME.a.map("k{:02.0f}".format), y=Y)
    known = gh.DMatrix(table[list(FRAME)]).get_categories()
    few = dd.from_pandas(table[table.a > "k08"], npartitions=2)
    fitted = dgh.DaskXGBRegressor(n_estimators=1, feature_types=known).fit(few[list(FRAME)], few.y)
    assert fitted.get_booster().get_categories() == known


def test_workers_have_the_clients_configuration_and_xgboosts_collectives(client):
    class Look(gh.callback.TrainingCallback):
        def after_training(self, model):
            own = np.array([gh.get_config()["use_rmm"], gh.get_config()["verbosity"], 1])
            model.set_attr(sums=gh.collective.allreduce(own, gh.collective.Op.SUM).tolist())
            return model

    def sums():
        rows = dgh.DaskDMatrix(client, chunked(X, 100), chunked(Y, 100))
        booster = dgh.train(client, {}, rows, 1, callbacks=[Look()])["booster"]
        assert isinstance(booster, dgh.Booster)
        return booster.attr("sums")

    with gh.config_context(use_rmm=True, verbosity=0):
        assert sums() == "[2, 0, 2]"
    assert sums() == "[0, 2, 2]"


def test_a_script_for_xgboost_dask_gives_xgboosts_results(client):
    xgb = pytest.importorskip("xgboost")
    results = run_script("cluster", "gpuhist_dist", client=client)
    # XGBoost's own ranks listen on every interface, so its one-process model is the reference.
    rows, y = classes(2, 900)
    theirs = xgb.XGBClassifier(n_estimators=5, max_depth=2)
    theirs.fit(rows, y, eval_set=[(rows, y)], verbose=False)
    for name in ("frame", "in place", "estimator"):
        np.testing.assert_allclose(results[name], theirs.predict_proba(rows)[:, 1], atol=1e-4)
    for name in ("history", "estimator's history"):
        losses = theirs.evals_result()["validation_0"]["logloss"]
        np.testing.assert_allclose(results[name], losses, atol=1e-4)
    np.testing.assert_array_equal(results["classes"], theirs.predict(rows))


def test_an_estimators_best_rounds_and_missing_are_used_on_the_cluster_too(client):
    data, label = chunked(X, 100), chunked(Y, 100)
    fitted = dgh.DaskXGBRegressor(early_stopping_rounds=2, missing=X.max())
    fitted.fit(data, label, eval_set=[(data, -label)], verbose=False)
    booster = fitted.get_booster()
    assert (fitted.best_iteration, booster.num_boosted_rounds()) == (0, 3)
    best, every = booster[:1].inplace_predict(X, missing=X.max()), booster.inplace_predict(X)
    assert (best != booster[:1].inplace_predict(X)).any()
    np.testing.assert_array_equal(fitted.predict(data).compute(), best)
    for predict in dgh.predict, dgh.inplace_predict:
        np.testing.assert_array_equal(predict(client, fitted, data).compute(), best)
        np.testing.assert_array_equal(predict(client, booster, data).compute(), every)


@pytest.mark.parametrize("kind", [dgh.DaskDMatrix, dgh.DaskQuantileDMatrix])
def test_new_categories_are_learnt_whichever_worker_has_them(kind, client):
    params = {"eta": 1, "lambda": 0}
    first = gh.train(params, gh.DMatrix(pd.DataFrame({"store": ["B", "D"]}), [1, 2]), 1)
    table = pd.DataFrame({"store": list("AABBCC"), "y": [50, 50, 1, 1, 100, 100]})
    lazy = dd.from_pandas(table, npartitions=3)
    train = kind(client, lazy[["store"]], lazy["y"])
    evals = [(kind(client, lazy[["store"]], lazy["y"]), "again")]
    result = dgh.train(client, params, train, 2, evals, xgb_model=first, verbose_eval=False)
    local = gh.train(params, gh.DMatrix(table[["store"]], table["y"]), 2, xgb_model=first)
    assert raw(result["booster"]) == raw(local)
    assert result["history"]["again"]["rmse"][-1] < 1e-4


def test_bare_codes_warn_once_for_all_partitions(client):
    lazy = dd.from_pandas(pd.DataFrame({"store": list("BABA"), "y": [2, 1, 2, 1]}), npartitions=2)
    train = dgh.DaskDMatrix(client, lazy[["store"]], lazy["y"])
    codes = chunked(np.array([[0.0], [1], [0], [1]]), 1)
    evals = [(dgh.DaskDMatrix(client, codes, codes[:, 0]), "codes")]
    with pytest.warns(gh.GPUHistWarning, match="'store' has 0='A', 1='B'") as caught:
        result = dgh.train(client, {}, train, 1, evals, verbose_eval=False)
    assert sum("0='A'" in str(each.message) for each in caught) == 1
    with pytest.warns(gh.GPUHistWarning, match="'store' has 0='A', 1='B'") as caught:
        dgh.inplace_predict(client, result, codes).compute()
        eventually(lambda: any("0='A'" in str(each.message) for each in caught))
    assert sum("0='A'" in str(each.message) for each in caught) == 1


def test_quantile_matrices_with_their_names_in_different_orders_are_refused(client):
    train, valid = (
        dgh.DaskQuantileDMatrix(client, chunked(X, 200), chunked(Y, 200), feature_names=list(names))
        for names in ("abcd", "bacd")
    )
    with pytest.raises(gh.DataError, match="has 'b' at position 0"):
        dgh.train(client, {}, train, 1, [(valid, "valid")])
