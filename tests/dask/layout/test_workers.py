"""Fits on some of a cluster's workers."""

import concurrent.futures

import pytest

import gpuhist_dist as gh
from gpuhist_dist import host_memory
from gpuhist_dist.cli import main
from gpuhist_dist.errors import DeviceError, ParameterError
from gpuhist_dist.jobs.spec import parse_job
from gpuhist_dist.params import parse_params
from gpuhist_dist.training.loop import run
from tests.dask.clusters import (
    WaitForFile,
    eventually,
    lease_table,
    matrix_on,
    table,
    train_locally,
    train_on_cluster,
)
from tests.ranks import on_ranks


@pytest.mark.parametrize("value", [0, -1, 1.5, True, "some", "", [2], 10**30])
def test_a_bad_value_is_refused(value):
    with pytest.raises(ParameterError, match=r"workers=.*'all', 'auto' or a number from 1"):
        parse_params({"workers": value})


@pytest.mark.parametrize(
    ("given", "field", "parameter"),
    [
        ({"workers": "3"}, 3, None),
        ({"workers": "all"}, None, "all"),
        ({"workers": "auto", "params": {"workers": 2}}, None, "auto"),
        ({"params": {"workers": "2"}}, 2, "2"),
    ],
)
def test_a_job_names_its_workers_as_a_field_or_a_parameter(given, field, parameter):
    job = parse_job({"data": "rows.csv"} | given)
    assert (job.workers, job.params.get("workers")) == (field, parameter)


@pytest.mark.parametrize("given", ["0", "some", "-1", "1.5"])
@pytest.mark.parametrize("option", ["--workers=", "-pworkers="])
def test_the_command_refuses_a_bad_value(option, given, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["train", "rows.csv", "--label", "y", "--out", "model.json", option + given])
    assert stop.value.code == 1 and "workers" in capsys.readouterr().err


def test_rows_that_one_gpu_cannot_hold_are_refused_before_they_move(client, monkeypatch):
    matrix, scheduler = matrix_on(client), client.cluster.scheduler
    for info in matrix._infos["data"]:
        info.gpu_bytes = 1 << 30
    for worker in scheduler.workers.values():  # as Dask reports a worker that has a GPU
        monkeypatch.setitem(worker.extra, "gpu", {"memory-total": 2 << 30})
    with pytest.raises(DeviceError, match=r"needs at least 6,442,450,944 .* its GPU has 2,147"):
        train_on_cluster(client, matrix, {"workers": 1})
    assert train_on_cluster(client, matrix) == train_locally(*table())


def test_columns_that_a_rank_cannot_hold_are_refused(monkeypatch):
    def fit(group):
        return run({"data_split_mode": "col"}, gh.DMatrix(X, y), 1, group=group)

    X, y = table()
    monkeypatch.setattr(host_memory, "MIN_BYTES", 0)
    monkeypatch.setattr(
        host_memory, "_room_left", lambda budget, worker=None: [(8000, "the limit")]
    )
    with pytest.raises(DeviceError, match=r"columns of all the rows needs .*data_split_mode='row'"):
        on_ranks(2, fit)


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
