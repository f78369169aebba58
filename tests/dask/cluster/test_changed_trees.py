"""Runs that change a model's earlier trees recover from a lost worker like any other."""

import pytest

import gpuhist_dist as gh
from tests.dask.clusters import SendSignal, matrix_on, table, train_locally, train_on_cluster


@pytest.mark.parametrize(
    "params",
    [
        {"rate_drop": 0.4, "sample_type": "weighted"},
        {"process_type": "update", "updater": "refresh,prune", "gamma": 1},
    ],
    ids=["dart", "update"],
)
def test_a_killed_rank_changes_nothing(client, params, tmp_path):
    start, _ = train_locally(*table(seed=1))
    with pytest.warns(gh.GPUHistWarning):
        options = {"xgb_model": start, "callbacks": [SendSignal(tmp_path, 1, 4)]}
        found = train_on_cluster(client, matrix_on(client), params, **options)
    assert found == train_locally(*table(), params, xgb_model=start)
