"""Rows that a worker's `memory_limit` has no room for."""

import re

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest

from gpuhist_dist import dask as dgh
from gpuhist_dist.dask.cluster import worker_memory
from gpuhist_dist.errors import CollectiveError, DeviceError, GPUHistWarning
from tests.dask.clusters import (
    SendSignal,
    cpu_cluster,
    matrix_on,
    table,
    train_locally,
    train_on_cluster,
)

ON_ONE = {"device": "cpu", "workers": 1}


def megabytes(count):
    return da.random.default_rng(0).random((5000 * count, 50), np.float32, chunks=(100_000, 50))


def limit_workers(client, monkeypatch, own_bytes, memory_limit):
    monkeypatch.setattr(worker_memory, "MIN_BYTES", 0)
    monkeypatch.setattr(worker_memory, "OWN_BYTES", own_bytes)
    for worker in client.cluster.scheduler.workers.values():
        monkeypatch.setattr(worker, "memory_limit", memory_limit)


@pytest.mark.parametrize(
    ("limit", "outcome"), [(2000, "killed at 1,900"), (3000, "paused at 2,400")]
)
def test_rows_that_no_worker_could_hold_are_refused_before_they_move(
    client, monkeypatch, limit, outcome
):
    matrix = matrix_on(client)
    limit_workers(client, monkeypatch, 100, limit)
    with pytest.raises(DeviceError, match=f"at least 2,600 bytes.*{outcome}; use more"):
        train_on_cluster(client, matrix)


def test_the_copy_of_a_frame_counts_towards_a_workers_share():
    frame = dd.from_dask_array(megabytes(300))
    with cpu_cluster(2, memory_limit="700MB") as client:
        matrix, workers = dgh.DaskDMatrix(client, frame, frame[0]), set(client.nthreads())
        with pytest.raises(DeviceError, match=r"at least 73\d,\d+,\d+ .* killed at 665,000,000"):
            dgh.train(client, ON_ONE, matrix, 1)
        assert set(client.nthreads()) == workers


def test_a_worker_that_its_shard_has_paused_is_named_with_its_bytes(monkeypatch):
    monkeypatch.setattr(worker_memory, "MIN_BYTES", 1 << 50)
    rows = megabytes(500)
    with (
        dask.config.set({"distributed.worker.memory.terminate": False}),
        cpu_cluster(1, memory_limit="700MB") as client,
        pytest.raises(CollectiveError, match=r"has paused .* of its 700,000,000") as failure,
    ):
        matrix = dgh.DaskDMatrix(client, rows, rows[:, 0])
        for _ in range(2):  # the first fit may start before Dask notices
            dgh.train(client, ON_ONE | {"timeout": 4}, matrix, 1)
    used = re.search(r"uses (\S+) bytes", str(failure.value))[1]
    assert int(used.replace(",", "")) > rows.nbytes


def test_rows_that_need_both_workers_wait_for_the_one_that_was_killed(tmp_path):
    rows, params = megabytes(700), {"device": "cpu", "max_depth": 2, "max_bin": 4}
    with cpu_cluster(2, memory_limit="1000MB") as client:
        matrix = dgh.DaskQuantileDMatrix(client, rows, rows[:, 0])
        with pytest.warns(GPUHistWarning, match="is gone"):
            out = dgh.train(client, params, matrix, 3, callbacks=[SendSignal(tmp_path, 1, 1)])
    assert out["booster"].num_boosted_rounds() == 3


@pytest.mark.parametrize("off", [False, None])
def test_workers_that_are_never_killed_or_paused_are_not_refused(client, monkeypatch, off):
    before = dask.config.get("distributed.worker.memory")
    limit_workers(client, monkeypatch, 1 << 50, 1 << 40)

    def configure(values):
        dask.config.set({"distributed.worker.memory": values})

    client.run(configure, before | {"terminate": off, "pause": off})
    try:
        assert train_on_cluster(client, matrix_on(client)) == train_locally(*table())
    finally:
        client.run(configure, before)
