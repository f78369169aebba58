"""Fits on some of a cluster's workers."""

import concurrent.futures

import pytest

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.params import parse_params
from tests.dask.clusters import (
    WaitForFile,
    eventually,
    lease_table,
    matrix_on,
    table,
    train_locally,
    train_on_cluster,
)


@pytest.mark.parametrize("value", [0, -1, 1.5, True, "some", "", [2], 10**30])
def test_a_bad_value_is_refused(value):
    with pytest.raises(ParameterError, match=r"workers=.*'all', 'auto' or a number from 1"):
        parse_params({"workers": value})


def test_more_workers_than_there_are(client):
    with pytest.raises(ParameterError, match="workers=5, but the cluster has 4"):
        train_on_cluster(client, matrix_on(client), {"workers": 5})
    with pytest.raises(ParameterError, match="workers=2, but this process is the only worker"):
        train_locally(*table(), {"workers": 2})


def test_fits_on_one_matrix_run_side_by_side_and_keep_their_shards(client, tmp_path):
    matrix, expected, go = matrix_on(client), train_locally(*table()), tmp_path / "go"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        options = {"callbacks": [WaitForFile(go)]}
        held = pool.submit(train_on_cluster, client, matrix, {"workers": 3}, **options)
        eventually(lambda: matrix._placements)
        try:
            assert train_on_cluster(client, matrix, {"workers": 1}) == expected
            assert [len(lease.workers) for lease in lease_table(client).holders] == [3]
        finally:
            go.touch()
        assert held.result() == expected
    placements = list(matrix._placements)
    assert [len(placement.workers) for placement in placements] == [1, 3]
    assert train_on_cluster(client, matrix, {"workers": 1}) == expected
    assert matrix._placements == placements
