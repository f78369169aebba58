"""Waits that Dask would never end, errors that it would keep, and rows that change under it."""

import asyncio
import re
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from distributed.core import Status

from gpuhist_dist import dask as dgh
from gpuhist_dist.callback import TrainingCallback
from gpuhist_dist.collective import get_rank
from gpuhist_dist.dask.cluster.futures import fetch, run_on_workers
from gpuhist_dist.dask.cluster.task_runner import DaskTaskRunner
from gpuhist_dist.dask.matrix import dmatrix
from gpuhist_dist.errors import CollectiveError, DataError, GPUHistWarning
from tests.dask.clusters import (
    SendSignal,
    SleepEachRound,
    chunked,
    cpu_cluster,
    eventually,
    kill,
    matrix_on,
    on_threads,
    one_of_another_release,
    table,
    train_locally,
    train_on_cluster,
)
from tests.monitors import monitoring

X, Y = table()


def block(index):
    return X[index * 125 : (index + 1) * 125]


def of_blocks(blocks):
    return da.concatenate([da.from_delayed(each, (125, 5), X.dtype) for each in blocks])


def test_data_pinned_to_a_lost_worker_is_an_error_with_the_model_so_far(client, tmp_path):
    pinned = [client.submit(block, i, workers=[w]) for i, w in enumerate(client.nthreads())]
    matrix = dgh.DaskDMatrix(client, of_blocks(pinned), chunked(Y, 125))
    with (
        pytest.warns(GPUHistWarning, match="is gone"),
        pytest.raises(
            DataError, match=r"block may run only on tcp.*allow_other_workers"
        ) as failure,
    ):
        train_on_cluster(client, matrix, {"timeout": 4}, callbacks=[SendSignal(tmp_path, 1, 4)])
    assert failure.value.booster.save_raw("json") == train_locally(X, Y, rounds=4)[0]


def test_a_matrix_of_data_pinned_to_no_worker_gives_up_too(client):
    pinned = client.submit(block, 0, workers=["absent"], pure=False)
    with (
        dask.config.set({"distributed.scheduler.worker-ttl": "2s"}),
        pytest.raises(DataError, match="may run only on absent"),
    ):
        dgh.DaskDMatrix(client, of_blocks([pinned]))


def test_a_task_for_a_paused_worker_names_it():
    async def pause(dask_worker):
        dask_worker.status = Status.paused

    with on_threads(1, memory_limit=0) as cluster, Client(cluster) as client:
        (worker,) = client.run(pause)
        eventually(lambda: not cluster.scheduler.running)
        with pytest.raises(CollectiveError, match=f"paused worker {worker} for 2 s"):
            DaskTaskRunner(client, timeout=2).map(abs, [1])


def test_a_worker_that_does_not_answer_a_call_is_given_up(client):
    async def hang():
        await asyncio.sleep(10)

    run_on_workers(client, list)
    with (
        dask.config.set({"distributed.scheduler.worker-ttl": "1s"}),
        pytest.raises(CollectiveError, match="silent for 1 s"),
    ):
        run_on_workers(client, hang)


def test_a_scheduler_that_falls_silent_while_workers_are_chosen_is_given_up(client, monkeypatch):
    async def hang(**_):
        await asyncio.sleep(10)

    matrix = matrix_on(client)
    monkeypatch.setitem(client.cluster.scheduler.handlers, "ncores_running", hang)
    with pytest.raises(CollectiveError, match=r"scheduler.* 2 s"):
        train_on_cluster(client, matrix, {"workers": "auto", "timeout": 2})


def test_a_shard_whose_last_copy_was_dropped_is_made_again(client):
    matrix, scheduler = matrix_on(client), client.cluster.scheduler
    train_on_cluster(client, matrix)
    placement = matrix._placements[0]

    async def drop():
        holder, key = next(iter(placement.workers)), placement.shards[0].key
        scheduler.request_remove_replicas(holder, [key], stimulus_id="drop")

    client.sync(drop)
    with pytest.warns(GPUHistWarning, match="has not delivered a task's input; training goes on"):
        assert train_on_cluster(client, matrix, {"timeout": 2}) == train_locally(X, Y)


@pytest.mark.parametrize("link", ["slow", "broken"])
def test_a_transfer_is_waited_for_unless_it_keeps_failing(link):
    with on_threads(2, memory_limit=0) as cluster, Client(cluster) as client:
        sender = cluster.workers[0]
        rows = da.from_delayed(client.scatter(X, workers=[sender.address]), X.shape, X.dtype)
        matrix, get_data, calls = (
            dgh.DaskDMatrix(client, rows, chunked(Y, 500)),
            sender.get_data,
            [],
        )

        async def faulty(comm, **request):
            calls.append(request)
            await asyncio.sleep(7 if link == "slow" and len(calls) == 1 else 0.3)
            return await get_data(comm, **request) if link == "slow" else comm.abort()

        sender.handlers["get_data"], params = faulty, {"timeout": 2, "max_restarts": 0}
        if link == "slow":
            assert train_on_cluster(client, matrix, params) == train_locally(X, Y) and calls
        else:
            with pytest.raises(CollectiveError, match=f"to worker {cluster.workers[1].address}"):
                train_on_cluster(client, matrix, params)


class Stick(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if (get_rank(), epoch) == (1, 2):
            threading.Event().wait()


def test_a_rank_that_never_stops_is_restarted_for_the_next_fit(client):
    def after(finished):
        if finished.done == 2:
            time.sleep(0.5)
            raise KeyboardInterrupt

    matrix, before = matrix_on(client), set(client.nthreads())
    with pytest.raises(KeyboardInterrupt), monitoring(after):
        train_on_cluster(client, matrix, {"timeout": 2}, callbacks=[Stick()])
    with pytest.warns(GPUHistWarning, match="has a rank that does not stop"):
        assert train_on_cluster(client, matrix) == train_locally(X, Y)
    assert len(before - set(client.nthreads())) == 1


def test_a_read_that_failed_is_tried_again_by_the_next_call(client, tmp_path):
    def load(index):
        if (tmp_path / "outage").exists():
            raise OSError("503 Slow Down")
        return block(index)

    data = of_blocks([dask.delayed(load, pure=True)(index) for index in range(4)])
    matrix, idle = (dgh.DaskDMatrix(client, data, chunked(Y, 125)) for _ in range(2))
    (tmp_path / "outage").touch()
    kill(client, matrix._infos["data"][0].worker)
    with pytest.raises(OSError, match="503"):
        train_on_cluster(client, matrix)
    (tmp_path / "outage").unlink()
    for each in (matrix, dgh.DaskDMatrix(client, data, chunked(Y, 125)), idle):
        assert train_on_cluster(client, each) == train_locally(X, Y)


def test_one_label_that_changed_in_the_files_is_refused(client, tmp_path):
    np.save(tmp_path / "y.npy", Y)
    labels = da.from_delayed(dask.delayed(np.load)(tmp_path / "y.npy"), Y.shape, Y.dtype)
    matrix = dgh.DaskDMatrix(client, chunked(X, 90), labels)
    np.save(tmp_path / "y.npy", Y + (np.arange(len(Y)) == 1))
    kill(client, matrix._infos["label"][0].worker)
    with pytest.raises(DataError, match="recomputed a partition with other rows"):
        train_on_cluster(client, matrix)


def test_a_fit_goes_on_after_somebody_restarts_the_cluster(client):
    with Client(client.scheduler.address, set_as_default=False) as other:
        restart = threading.Thread(target=other.restart)

        def after(finished):
            if finished.done == 3:
                restart.start()

        with pytest.warns(GPUHistWarning, match="goes on after round"), monitoring(after):
            found = train_on_cluster(client, matrix_on(client), callbacks=[SleepEachRound(0.1)])
        restart.join()
    assert found == train_locally(X, Y)


@pytest.mark.parametrize("call", ["matrix", "fetch"])
def test_a_restart_while_data_is_read(client, tmp_path, call):
    def read():
        if not (tmp_path / "reading").exists():
            (tmp_path / "reading").touch()
            time.sleep(60)
        return X

    def restart():
        eventually((tmp_path / "reading").exists)
        other.restart()

    data = da.from_delayed(dask.delayed(read)(), X.shape, X.dtype)
    with Client(client.scheduler.address, set_as_default=False) as other:
        (thread := threading.Thread(target=restart)).start()
        if call == "matrix":
            assert dgh.DaskDMatrix(client, data).num_row() == len(X)
        else:
            with pytest.raises(CollectiveError, match="the cluster was restarted"):
                fetch(client, client.compute([data]))
        thread.join()


def test_more_retirements_than_max_restarts():
    def after(finished):
        if finished.done in (2, 8, 14):
            client.retire_workers([min(client.nthreads())], close_workers=True)

    with on_threads(4, memory_limit=0) as cluster, Client(cluster) as client:
        options = {"rounds": 24, "callbacks": [SleepEachRound(0.1)]}
        with pytest.warns(GPUHistWarning) as caught, monitoring(after):
            found = train_on_cluster(client, matrix_on(client), {"max_restarts": 1}, **options)
    restarts = [each for each in caught if each.category is GPUHistWarning]
    assert len(restarts) > 1 and restarts[0].filename.endswith("clusters.py")
    assert found == train_locally(X, Y, rounds=24)


def test_another_release_is_refused_before_any_task_is_sent(client):
    with (
        one_of_another_release(client) as odd,
        Client(client.scheduler.address, set_as_default=False) as new,
    ):
        new.map = None
        with pytest.raises(CollectiveError, match=f"{odd} has gpuhist_dist 0.0.1.*same release"):
            matrix_on(new)


def test_categories_are_merged_on_the_workers(client, monkeypatch):
    def part(index, step, size):
        names = [f"name {k + step * index}" for k in range(size)]
        return pd.DataFrame({"zip": pd.array(names, "string[pyarrow]")})

    def frame(count, step, size=2000):
        return dd.from_map(part, range(count), args=[step, size], meta=part(0, 0, 1)[:0])

    matrix = dgh.DaskDMatrix(client, frame(40, 1))
    assert matrix._schema.categories[0] == tuple(sorted(f"name {k}" for k in range(2039)))
    assert sum(info.schema is not None for info in matrix._infos["data"]) == 3
    monkeypatch.setattr(dmatrix, "MAX_INFOS_MERGED", 35)
    monkeypatch.setattr(dmatrix, "merge_schemas", None)  # the client must never get that far
    with pytest.raises(DataError, match="limit is 1,000,000 categories"):
        dgh.DaskDMatrix(client, frame(36, 30_000, 30_000))


def test_wide_histograms_keep_within_the_workers_memory_limit():
    wide = da.random.default_rng(0).random((len(Y), 5000), np.float32, chunks=(250, 5000))
    params, lines = {"device": "cpu", "max_depth": 10, "max_restarts": 0, "verbosity": 2}, []
    with cpu_cluster(1, memory_limit="600MB") as client, monitoring(log=lines.append):
        matrix = dgh.DaskDMatrix(client, wide, chunked(Y, 250))
        assert dgh.train(client, params, matrix, 1)["booster"].num_boosted_rounds() == 1
    (peak,) = re.findall(r"estimated peak bytes\W+([\d,]+)", " ".join(lines))
    assert int(peak.replace(",", "")) < 400e6  # it is 1 GiB without a limit
