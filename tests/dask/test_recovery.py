"""Real processes die, freeze and come back, and the model is that of an undisturbed run."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist.callback import TrainingCallback
from gpuhist_dist.collective import get_rank
from gpuhist_dist.errors import CollectiveError, DataError, GPUHistWarning, StorageError
from tests.dask.clusters import (
    PARAMS,
    Dawdle,
    Gate,
    Strike,
    alone,
    chunked,
    cpu_cluster,
    eventually,
    matrix_on,
    on_threads,
    sabotage,
    table,
    together,
)
from tests.monitors import monitoring

X, Y = table()
SOON = {"timeout": 4}


@contextlib.contextmanager
def setbacks(*patterns):
    """Expects one warning for each pattern, and no other of ours."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(each.message) for each in caught if each.category is GPUHistWarning]
    assert len(messages) == len(patterns), messages
    assert all(part in message for part, message in zip(patterns, messages, strict=True)), messages


def kill(client, worker):
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)
    eventually(lambda: worker not in client.nthreads())


@pytest.mark.parametrize("placed", [False, True])
def test_a_worker_restarted_between_matrix_and_training(client, placed):
    matrix = matrix_on(client)
    if placed:
        together(client, matrix)
    kill(client, matrix._infos["data"][0].worker)
    with setbacks():
        assert together(client, matrix) == alone(X, Y)


@pytest.mark.parametrize("rank", [0, 3])
def test_a_killed_rank_costs_no_finished_round(client, rank, tmp_path):
    valid = dgh.DaskDMatrix(client, *(chunked(each, 40) for each in table(100, 1)))
    options = {"rounds": 60, "early_stopping_rounds": 5}
    expected = alone(X, Y, {"eta": 0.9}, evals=[(gh.DMatrix(*table(100, 1)), "v")], **options)
    last = len(expected[1]["v"]["rmse"]) - 1
    assert last < 59
    # The kill comes while early stopping is counting down.
    callbacks, epochs = [Strike(tmp_path, rank, last - 2)], []
    with (
        setbacks(f"(rank {rank}) is gone"),
        monitoring(lambda update: epochs.append(update.done - 1)),
    ):
        found = together(
            client,
            matrix_on(client),
            {"eta": 0.9},
            evals=[(valid, "v")],
            callbacks=callbacks,
            **options,
        )
    assert found == expected
    assert epochs == list(range(last + 1))


@pytest.mark.parametrize(
    ("module", "function", "call"),
    [
        pytest.param("dask.matrix.shard_cache", "make_shard", 1, id="placing"),
        pytest.param("dask.cluster.rank", "listen", 1, id="meeting"),
        pytest.param("collective.tcp", "connect", 1, id="connecting"),
        pytest.param("data.binning.binned", "find_cuts", 1, id="binning"),
        pytest.param("collective.tcp", "TcpGroup._sum", 30, id="summing"),
        pytest.param("collective.tcp", "TcpGroup.finish", 1, id="finishing"),
    ],
)
def test_a_kill_in_any_phase(client, module, function, call):
    matrix = matrix_on(client)
    sabotage(client, min(client.nthreads()), f"gpuhist_dist.{module}", function, call)
    with setbacks("is gone"):
        assert together(client, matrix) == alone(X, Y)


class SlowDownOnPlateaus(TrainingCallback):
    """Keeps its state where the manual says to."""

    def after_iteration(self, model, epoch, evals_log):
        scores, plateaus = evals_log["train"]["rmse"], int(model.attr("plateaus") or 0)
        if epoch and scores[-1] > 0.9 * scores[-2]:
            model.set_attr(plateaus=str(plateaus + 1))
            model.set_param("eta", 0.3 / (plateaus + 2))
        return False


def test_a_callbacks_state_survives_in_the_models_attributes(client, tmp_path):
    steer = SlowDownOnPlateaus()
    with setbacks("is gone"):
        found = together(client, matrix_on(client), callbacks=[steer, Strike(tmp_path, 0, 6)])
    assert found == alone(X, Y, callbacks=[steer])
    assert int(gh.Booster(model_file=found[0]).attr("plateaus")) > 2


def test_a_kill_under_ucx(client, tmp_path):
    pytest.importorskip("ucxx")
    with setbacks("is gone"):
        strike = Strike(tmp_path, 2, 3)
        found = together(client, matrix_on(client), {"collective": "ucx"}, callbacks=[strike])
    assert found == alone(X, Y)


def test_a_second_kill_during_recovery(client):
    matrix, (first, second, *_) = matrix_on(client), client.nthreads()
    sabotage(client, first, "gpuhist_dist.collective.tcp", "TcpGroup._sum", 30)
    sabotage(client, second, "gpuhist_dist.dask.matrix.shard_cache", "make_shard", 2)
    with setbacks(first, second):
        assert together(client, matrix) == alone(X, Y)


def test_spent_restarts_are_an_error_with_the_model_so_far(client, tmp_path):
    strikes = [Strike(tmp_path, 1, 2), Strike(tmp_path, 0, 5)]
    with setbacks("is gone"), pytest.raises(CollectiveError, match="max_restarts=1") as failure:
        together(client, matrix_on(client), {"max_restarts": 1}, callbacks=strikes)
    assert failure.value.booster.save_raw("json") == alone(X, Y, rounds=5)[0]


def test_a_frozen_rank_is_named_and_left_behind(client, tmp_path):
    strike = Strike(tmp_path, 1, 3, signal.SIGSTOP)
    with setbacks("(rank 1) gave no sign of life for 4 s"):
        assert together(client, matrix_on(client), SOON, callbacks=[strike]) == alone(X, Y)
    # Its nanny is asked to replace it, which frees its GPU.
    eventually(lambda: not Path("/proc", strike.marker.read_text()).exists())


def test_a_worker_frozen_before_the_ranks_meet(client):
    matrix, victim = matrix_on(client), min(client.nthreads())
    sabotage(
        client, victim, "gpuhist_dist.dask.matrix.shard_cache", "make_shard", 1, signal.SIGSTOP
    )
    with setbacks(victim):
        assert together(client, matrix, SOON) == alone(X, Y)


class Ponder(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if (get_rank(), epoch) == (2, 1):
            time.sleep(SOON["timeout"] + 1.5)
        return False


def test_a_slow_rank_is_waited_for(client):
    with setbacks():
        assert together(client, matrix_on(client), SOON, callbacks=[Ponder()]) == alone(X, Y)


def test_lost_data_that_cannot_be_recomputed(client, tmp_path):
    homes = list(client.nthreads())
    blocks = [client.scatter(X[i * 125 : (i + 1) * 125], workers=[homes[i]]) for i in range(4)]
    data = da.concatenate([da.from_delayed(block, (125, 5), X.dtype) for block in blocks])
    matrix = dgh.DaskDMatrix(client, data, chunked(Y, 125))
    with setbacks("is gone"), pytest.raises(DataError, match="cannot recompute") as failure:
        together(client, matrix, callbacks=[Strike(tmp_path, 0, 4)])
    assert failure.value.booster.save_raw("json") == alone(X, Y, rounds=4)[0]


def test_data_that_comes_back_different_is_refused(client):
    def read():
        return np.random.default_rng().permutation(X)

    data = da.from_delayed(dask.delayed(read)(), X.shape, X.dtype)
    matrix = dgh.DaskDMatrix(client, data, chunked(Y, 500))
    for holder in set(*client.who_has(matrix._partitions()["data"]).values()):
        kill(client, holder)
    with pytest.raises(DataError, match="recomputed a partition with other rows"):
        together(client, matrix)


def test_an_only_worker_is_replaced_and_then_missed(tmp_path):
    with cpu_cluster(1) as client:
        matrix = matrix_on(client)
        with setbacks("is gone"):
            assert together(client, matrix, callbacks=[Strike(tmp_path, 0, 3)]) == alone(X, Y)
        client.cluster.scale(0)
        eventually(lambda: not client.nthreads())
        with pytest.raises(CollectiveError, match="no running worker for 2 s"):
            together(client, matrix, {"timeout": 2})


def test_a_retired_worker_and_then_more_workers(tmp_path):
    def after(finished):
        if finished.done == 1:
            leaving = min(client.nthreads())
            client.cluster.scale(4)
            client.wait_for_workers(4)
            client.retire_workers([leaving], close_workers=True)
            gate.touch()

    gate, sizes = tmp_path / "gate", []
    with cpu_cluster(2) as client, setbacks("is gone"), monitoring(after, log=sizes.append):
        found = together(client, matrix_on(client), {"verbosity": 2}, callbacks=[Gate(gate)])
    assert found == alone(X, Y)
    assert [line.count(",") + 1 for line in sizes if line.startswith("rows on")] == [2, 3]


def test_a_matrix_and_its_client_outlive_a_scheduler():
    with on_threads(2) as first:
        client = Client(first.scheduler_address, set_as_default=False, timeout=60)
        matrix, port = matrix_on(client), first.scheduler.port
        together(client, matrix)
        # As if it had been killed: a scheduler that closes tells its clients to close too.
        first.scheduler.client_comms[client.id].send = lambda *messages: None
    eventually(lambda: client.status == "connecting")
    with on_threads(2, scheduler_port=port), client:
        eventually(lambda: client.status == "running")
        assert together(client, matrix) == alone(X, Y)


@contextlib.contextmanager
def in_one_process(function, folder):
    """Runs a function of this module, whose cluster then shares its fate."""
    code = f"import sys, {__name__} as tests; tests.{function.__name__}(sys.argv[1])"
    command = [sys.executable, "-c", code, folder]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
        try:
            yield process
        finally:
            process.kill()


def train_through_a_pause(folder):
    with on_threads(2) as cluster, Client(cluster) as client, setbacks():
        strike = Strike(folder, 0, 3, signal.SIGSTOP)
        assert together(client, matrix_on(client), SOON, callbacks=[strike]) == alone(X, Y)


def test_a_pause_of_the_whole_cluster_is_nobodys_fault(tmp_path):
    with in_one_process(train_through_a_pause, tmp_path) as process:
        eventually(
            lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, seconds=120
        )
        time.sleep(SOON["timeout"] + 2)
        process.send_signal(signal.SIGCONT)
        assert process.wait(120) == 0


def train_until_killed(folder):
    with on_threads(2) as cluster, Client(cluster) as client:
        params = PARAMS | {"checkpoint_dir": folder}
        together(client, matrix_on(client), params, 30, callbacks=[Dawdle(1)])


def test_checkpoints_outlive_client_and_scheduler(client, tmp_path):
    with in_one_process(train_until_killed, tmp_path):
        eventually(lambda: len(list(tmp_path.glob("checkpoint-*.zip"))) == 2, seconds=120)
    params, starts = {"checkpoint_dir": tmp_path}, []
    with monitoring(on_start=lambda update: starts.append(update.done)):
        assert together(client, matrix_on(client), params, 30) == alone(X, Y, rounds=30)
    assert 0 < starts[0] < 30
    with pytest.raises(StorageError, match="training data"):
        together(client, dgh.DaskDMatrix(client, chunked(X, 90), chunked(-Y, 90)), params, 30)
