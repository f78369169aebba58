"""`cv` and `tune` on a cluster give what they give in one process."""

import asyncio

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.model_selection import KFold

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist.monitor import Monitor
from tests.dask.clusters import (
    PARAMS,
    SendSignal,
    assert_workers_are_free,
    chunked,
    matrix_on,
    signal_on_call,
    table,
)
from tests.tuning.searches import FAST, SMALL, same, tune

X, Y = table()


def both(client, x, kind="DMatrix", **fields):
    lazy = {name: chunked(values, 170) for name, values in fields.items()}
    data = dd.from_pandas(x, npartitions=3) if isinstance(x, pd.DataFrame) else chunked(x, 3000)
    return getattr(gh, kind)(x, **fields), getattr(dgh, f"Dask{kind}")(client, data, **lazy)


@pytest.mark.parametrize(
    ("params", "options"),
    [
        ({"data_split_mode": "col"}, {"early_stopping_rounds": 1, "seed": 3}),
        ({"objective": "binary:logistic"}, {"stratified": True, "metrics": "auc"}),
        ({}, {"time": True}),
        ({"tree_method": "exact"}, {"folds": KFold(2, shuffle=True, random_state=0)}),
    ],
)
def test_cv_is_the_local_one(client, params, options):
    x, y = table(10_000)
    local, spread = both(client, x, label=y > 0)
    expected = gh.cv(PARAMS | params, local, 3, **options)
    assert dgh.cv(client, PARAMS | params, spread, 3, **options).equals(expected)


def test_groups_may_be_a_collection_and_queries_shuffled(client):
    qid = np.arange(len(Y)) * 7 % 30
    local, spread = both(client, X, label=np.digitize(Y, [0, 1]), qid=qid)
    params = PARAMS | {"objective": "rank:ndcg", "eta": 0.5}
    expected = gh.cv(params, local, 2, groups=qid // 4)
    assert dgh.cv(client, params, spread, 2, groups=chunked(qid // 4, 99)).equals(expected)
    options = SMALL | {"space": {"gamma": (0, 1)}}
    assert same(dgh.tune(client, params, spread, **options), gh.tune(params, local, **options))


def test_cv_starts_again_after_a_lost_worker(client, tmp_path, capsys):
    expected = gh.cv(PARAMS, gh.DMatrix(X, Y), 4, verbose_eval=True)
    log, options = capsys.readouterr().out, {"callbacks": [SendSignal(tmp_path, 1, 2)]}
    with pytest.warns(gh.GPUHistWarning, match="goes on after round 0"):
        found = dgh.cv(client, PARAMS, matrix_on(client), 4, verbose_eval=True, **options)
    assert found.equals(expected) and capsys.readouterr().out == log


@pytest.mark.parametrize(
    ("params", "kind"),
    [
        ({}, "DMatrix"),
        ({"page_rows": 99, "external_memory": "disk"}, "DMatrix"),
        ({}, "QuantileDMatrix"),
    ],
)
def test_tune_is_the_local_one(client, params, kind):
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(np.digitize(Y, [0, 1, 2])))
    local, spread = both(client, frame, kind, label=Y)
    options = SMALL | {"trials": 2 if params else 10, "max_trees": 40}
    found, expected = (
        dgh.tune(client, FAST | params, spread, **options),
        tune(FAST, local, **options),
    )
    assert same(found, expected) and found.params == expected.params | params


def test_a_search_survives_a_lost_worker_and_an_interrupt(client, tmp_path):
    params, matrix = FAST | {"checkpoint_dir": tmp_path}, matrix_on(client)
    options = SMALL | {"trials": 12}

    def interrupt(update):
        if update.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught, Monitor(interrupt):
        dgh.tune(client, params, matrix, **options)
    assert np.isfinite(caught.value.result.predictions).all()
    assert_workers_are_free(client)
    worker = min(client.nthreads())
    signal_on_call(client, worker, "gpuhist_dist.tuning.running", "RunningTrial._start", 2)
    with pytest.warns(gh.GPUHistWarning, match="the search goes on"):
        result = dgh.tune(client, params, matrix, **options)
    assert same(result, tune(FAST, gh.DMatrix(X, Y), **options))


def test_an_asynchronous_client_awaits_both(client):
    async def run():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
            matrix = await matrix_on(own)
            return await dgh.cv(own, PARAMS, matrix, 2), await dgh.tune(own, FAST, matrix, **SMALL)

    found, result = asyncio.run(run())
    assert found.equals(gh.cv(PARAMS, gh.DMatrix(X, Y), 2))
    assert same(result, tune(FAST, gh.DMatrix(X, Y)))


def test_what_cannot_work_is_refused(client):
    matrix = matrix_on(client)
    with pytest.raises(gh.ParameterError, match="fpreproc cannot be used on Dask"):
        dgh.cv(client, PARAMS, matrix, fpreproc=print)
    with pytest.raises(gh.ParameterError, match="only 500 rows"):
        dgh.tune(client, FAST, matrix, nfold=501)
    with pytest.raises(gh.DataError, match="must be a DaskDMatrix"):
        dgh.tune(client, FAST, gh.DMatrix(X, Y))
    with pytest.raises(gh.DataError, match="not features"):
        dgh.tune(client, FAST | {"workers": 1}, matrix, metric=lambda _, rows: rows.get_data())


def test_an_estimator_is_tuned_on_the_cluster(client):
    model = dgh.DaskGPUHistClassifier(**FAST).tune(chunked(X, 90), chunked(Y > 0, 90), **SMALL)
    assert same(model.tuning_, gh.GPUHistClassifier(**FAST).tune(X, Y > 0, **SMALL).tuning_)
