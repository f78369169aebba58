"""Dask, the estimators and jobs give the target-encoded model that `train` gives."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from tests.dask.clusters import cpu_cluster
from tests.encoding.tables import TARGET, rmse, shops
from tests.jobs.running import predict, train
from tests.training.tasks import raw

FRAME, SIGNAL = shops(1200)
# Sorted, so that each worker has shops that the other lacks.
TABLE = FRAME.assign(y=SIGNAL, weight=np.arange(1200) % 4 / 2).sort_values(
    "shop", ignore_index=True
)
FEATURES = list(FRAME)


@pytest.fixture(scope="module")
def client():
    with cpu_cluster(2) as client:
        yield client


@pytest.mark.parametrize("kind", [dgh.DaskDMatrix, dgh.DaskQuantileDMatrix])
def test_a_cluster_trains_and_scores_as_one_process_does(client, kind):
    parts, held_out = dd.from_pandas(TABLE, npartitions=5), shops(300, seed=1)
    dtrain = kind(client, parts[FEATURES], parts["y"], weight=parts["weight"])
    valid = (dd.from_pandas(own, npartitions=2) for own in (held_out[0], pd.Series(held_out[1])))
    ours = dgh.train(client, TARGET, dtrain, 4, [(dgh.DaskDMatrix(client, *valid), "valid")])

    local = gh.DMatrix(TABLE[FEATURES], TABLE["y"], weight=TABLE["weight"])
    expected = gh.train(
        TARGET, local, 4, [(gh.DMatrix(*held_out), "valid")], evals_result=(log := {})
    )
    assert raw(ours["booster"]) == raw(expected)
    assert ours["history"] == log
    predicted = expected.inplace_predict(held_out[0])
    assert log["valid"]["rmse"][-1] == pytest.approx(rmse(predicted, held_out[1]), rel=1e-5)


def test_a_classifier_on_a_cluster(client):
    table = TABLE.assign(y=np.array(["low", "mid", "top"])[np.digitize(TABLE["y"], [0, 1])])
    parts = dd.from_pandas(table, npartitions=3)
    ours = dgh.DaskXGBClassifier(n_estimators=3, **TARGET)
    ours.client = client
    ours.fit(parts[FEATURES], parts["y"])
    expected = gh.XGBClassifier(n_estimators=3, **TARGET).fit(table[FEATURES], table["y"])
    assert raw(ours.get_booster()) == raw(expected.get_booster())
    assert expected.score(table[FEATURES], table["y"]) > 0.8


@pytest.mark.filterwarnings("ignore:.*looks like an id")
def test_a_job_reads_more_categories_than_bins_hold(client, tmp_path):
    frame, signal = shops(150_000, n_shops=100_000)
    frame = frame[["shop", "price"]].astype({"shop": str, "price": np.float32})
    frame.assign(y=signal).to_parquet(data := tmp_path / "shops.parquet", row_group_size=40_000)
    job = {"label": "y", "params": TARGET}
    model = train(tmp_path, data, **job)
    assert train(tmp_path, data, client, **job) == model

    scores = predict(tmp_path, data)["prediction"]
    assert rmse(scores, signal) < 0.8 * signal.std()
    theirs = xgboost.Booster(model_file=bytearray(model))
    np.testing.assert_allclose(
        theirs.inplace_predict(frame.astype({"shop": "category"})), scores, atol=1e-5
    )
