"""Real processes die, freeze and come back, and the model is that of an undisturbed run."""

import contextlib
import os
import signal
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
from gpuhist_dist.training import journal
from tests.dask.clusters import (
    PARAMS,
    SendSignal,
    SleepEachRound,
    WaitForFile,
    chunked,
    cpu_cluster,
    eventually,
    fork_server,
    kill,
    matrix_on,
    on_threads,
    signal_on_call,
    table,
    train_locally,
    train_on_cluster,
)
from tests.monitors import monitoring

X, Y = table()
SHORT_TIMEOUT = {"timeout": 4}


@contextlib.contextmanager
def expect_warnings(*patterns):
    """Expects one warning for each pattern, and no other of ours."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(each.message) for each in caught if each.category is GPUHistWarning]
    assert len(messages) == len(patterns), messages
    assert all(part in message for part, message in zip(patterns, messages, strict=True)), messages


@pytest.mark.parametrize("placed", [False, True])
def test_a_worker_restarted_between_matrix_and_training(client, placed):
    matrix = matrix_on(client)
    if placed:
        train_on_cluster(client, matrix)
    kill(client, matrix._infos["data"][0].worker)
    with expect_warnings():
        assert train_on_cluster(client, matrix) == train_locally(X, Y)


@pytest.mark.parametrize("rank", [0, 3])
def test_a_killed_rank_costs_no_finished_round(client, rank, tmp_path):
    valid = dgh.DaskDMatrix(client, *(chunked(each, 40) for each in table(100, 1)))
    options = {"rounds": 60, "early_stopping_rounds": 5}
    expected = train_locally(
        X, Y, {"eta": 0.9}, evals=[(gh.DMatrix(*table(100, 1)), "v")], **options
    )
    last = len(expected[1]["v"]["rmse"]) - 1
    assert last < 59
    # The kill comes while early stopping is counting down.
    callbacks, epochs = [SendSignal(tmp_path, rank, last - 2)], []
    with (
        expect_warnings(f"(rank {rank}) is gone"),
        monitoring(lambda update: epochs.append(update.done - 1)),
    ):
        found = train_on_cluster(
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
        pytest.param("dask.cluster.rank", "listen", 1, id="listening"),
        pytest.param("collective.tcp", "connect", 1, id="connecting"),
        pytest.param("data.binning.binned", "find_cuts", 1, id="binning"),
        pytest.param("collective.tcp", "TcpGroup._sum", 30, id="summing"),
        pytest.param("collective.tcp", "TcpGroup.finish", 1, id="finishing"),
    ],
)
def test_a_kill_in_any_phase(client, module, function, call):
    matrix = matrix_on(client)
    signal_on_call(client, min(client.nthreads()), f"gpuhist_dist.{module}", function, call)
    with expect_warnings("is gone"):
        assert train_on_cluster(client, matrix) == train_locally(X, Y)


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
    with expect_warnings("is gone"):
        found = train_on_cluster(
            client, matrix_on(client), callbacks=[steer, SendSignal(tmp_path, 0, 6)]
        )
    assert found == train_locally(X, Y, callbacks=[steer])
    assert int(gh.Booster(model_file=found[0]).attr("plateaus")) > 2


def test_a_kill_under_ucx(client, tmp_path):
    pytest.importorskip("ucxx")
    with expect_warnings("is gone"):
        send_signal = SendSignal(tmp_path, 2, 3)
        found = train_on_cluster(
            client, matrix_on(client), {"collective": "ucx"}, callbacks=[send_signal]
        )
    assert found == train_locally(X, Y)


def test_a_second_kill_during_recovery(client):
    matrix, (first, second, *_) = matrix_on(client), client.nthreads()
    signal_on_call(client, first, "gpuhist_dist.collective.tcp", "TcpGroup._sum", 30)
    signal_on_call(client, second, "gpuhist_dist.dask.matrix.shard_cache", "make_shard", 2)
    with expect_warnings(first, second):
        assert train_on_cluster(client, matrix) == train_locally(X, Y)


class KillAtEveryAttempt(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if (get_rank(), epoch) == (0, 5):
            time.sleep(0.3)  # for the rounds so far to reach the client
            os.kill(os.getpid(), signal.SIGKILL)
        return False


def test_spent_restarts_are_an_error_with_the_model_so_far(client):
    kills = [KillAtEveryAttempt()]
    with (
        expect_warnings("is gone"),
        pytest.raises(CollectiveError, match="max_restarts=1") as failure,
    ):
        train_on_cluster(client, matrix_on(client), {"max_restarts": 1}, callbacks=kills)
    assert failure.value.booster.save_raw("json") == train_locally(X, Y, rounds=5)[0]


def test_a_frozen_rank_is_named_and_left_behind(client, tmp_path):
    send_signal = SendSignal(tmp_path, 1, 3, signal.SIGSTOP)
    with expect_warnings("(rank 1) gave no sign of life for 4 s"):
        assert train_on_cluster(
            client, matrix_on(client), SHORT_TIMEOUT, callbacks=[send_signal]
        ) == train_locally(X, Y)
    # Its nanny is asked to replace it, which frees its GPU.
    eventually(lambda: not Path("/proc", send_signal.marker.read_text()).exists())


def test_a_worker_frozen_before_the_ranks_connect(client):
    matrix, victim = matrix_on(client), min(client.nthreads())
    process = psutil.Process(client.run(os.getpid)[victim])
    signal_on_call(
        client, victim, "gpuhist_dist.dask.matrix.shard_cache", "make_shard", 1, signal.SIGSTOP
    )
    with expect_warnings(victim):
        assert train_on_cluster(client, matrix, SHORT_TIMEOUT) == train_locally(X, Y)
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()  # which spares the next test the nanny's grace period


class SlowOnOneRank(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if (get_rank(), epoch) == (2, 1):
            time.sleep(SHORT_TIMEOUT["timeout"] + 1.5)
        return False


def test_a_slow_rank_is_waited_for(client):
    with expect_warnings():
        assert train_on_cluster(
            client, matrix_on(client), SHORT_TIMEOUT, callbacks=[SlowOnOneRank()]
        ) == train_locally(X, Y)


def test_lost_data_that_cannot_be_recomputed(client, tmp_path):
    holders = list(client.nthreads())
    blocks = [client.scatter(X[i * 125 : (i + 1) * 125], workers=[holders[i]]) for i in range(4)]
    data = da.concatenate([da.from_delayed(block, (125, 5), X.dtype) for block in blocks])
    matrix = dgh.DaskDMatrix(client, data, chunked(Y, 125))
    with expect_warnings("is gone"), pytest.raises(DataError, match="cannot recompute") as failure:
        train_on_cluster(client, matrix, callbacks=[SendSignal(tmp_path, 0, 4)])
    assert failure.value.booster.save_raw("json") == train_locally(X, Y, rounds=4)[0]


def test_data_that_comes_back_different_is_refused(client):
    def read():
        return np.random.default_rng().permutation(X)

    data = da.from_delayed(dask.delayed(read)(), X.shape, X.dtype)
    matrix = dgh.DaskDMatrix(client, data, chunked(Y, 500))
    for holder in set(*client.who_has(matrix._partitions()["data"]).values()):
        kill(client, holder)
    with pytest.raises(DataError, match="recomputed a partition with other rows"):
        train_on_cluster(client, matrix)


def test_an_only_worker_is_replaced_and_then_missed(tmp_path):
    with cpu_cluster(1) as client:
        matrix = matrix_on(client)
        with expect_warnings("is gone"):
            assert train_on_cluster(
                client, matrix, callbacks=[SendSignal(tmp_path, 0, 3)]
            ) == train_locally(X, Y)
        client.cluster.scale(0)
        eventually(lambda: not client.nthreads())
        with pytest.raises(CollectiveError, match="no running worker for 2 s"):
            train_on_cluster(client, matrix, {"timeout": 2})


def test_a_retired_worker_and_then_more_workers(tmp_path):
    def after(finished):
        if finished.done == 1:
            leaving = min(client.nthreads())
            client.cluster.scale(4)
            client.wait_for_workers(4)
            client.retire_workers([leaving], close_workers=True)
            gate.touch()

    gate, sizes = tmp_path / "gate", []
    with cpu_cluster(2) as client, expect_warnings("is gone"), monitoring(after, log=sizes.append):
        found = train_on_cluster(
            client, matrix_on(client), {"verbosity": 2}, callbacks=[WaitForFile(gate)]
        )
    assert found == train_locally(X, Y)
    assert [line.count(",") + 1 for line in sizes if line.startswith("rows on")] == [2, 3]


def test_a_matrix_and_its_client_outlive_a_scheduler():
    with on_threads(2) as first:
        client = Client(first.scheduler_address, set_as_default=False, timeout=60)
        matrix, port = matrix_on(client), first.scheduler.port
        train_on_cluster(client, matrix)
        # As if it had been killed: a scheduler that closes tells its clients to close too.
        first.scheduler.client_comms[client.id].send = lambda *messages: None
    eventually(lambda: client.status == "connecting")
    with on_threads(2, scheduler_port=port), client:
        eventually(lambda: client.status == "running")
        assert train_on_cluster(client, matrix) == train_locally(X, Y)


@contextlib.contextmanager
def in_one_process(function, folder):
    """Runs a function of this module, whose cluster is then stopped or killed with it."""
    process = fork_server().Process(target=function, args=(folder,))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def train_through_a_pause(folder):
    with on_threads(2) as cluster, Client(cluster) as client, expect_warnings():
        send_signal = SendSignal(folder, 0, 3, signal.SIGSTOP)
        assert train_on_cluster(
            client, matrix_on(client), SHORT_TIMEOUT, callbacks=[send_signal]
        ) == train_locally(X, Y)


def test_a_pause_of_the_whole_cluster_is_nobodys_fault(tmp_path):
    with in_one_process(train_through_a_pause, tmp_path) as process:
        eventually(
            lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, seconds=120
        )
        time.sleep(SHORT_TIMEOUT["timeout"] + 2)
        os.kill(process.pid, signal.SIGCONT)
        process.join(120)
        assert process.exitcode == 0


def train_until_killed(folder):
    journal.SECONDS_BETWEEN_CHECKPOINTS = 0.5
    with on_threads(2) as cluster, Client(cluster) as client:
        params = PARAMS | {"checkpoint_dir": folder}
        train_on_cluster(client, matrix_on(client), params, 30, callbacks=[SleepEachRound(1)])


def test_checkpoints_outlive_client_and_scheduler(client, tmp_path):
    with in_one_process(train_until_killed, tmp_path):
        eventually(lambda: len(list(tmp_path.glob("checkpoint-*.zip"))) == 2, seconds=120)
    params, starts = {"checkpoint_dir": tmp_path}, []
    with monitoring(on_start=lambda update: starts.append(update.done)):
        assert train_on_cluster(client, matrix_on(client), params, 30) == train_locally(
            X, Y, rounds=30
        )
    assert 0 < starts[0] < 30
    with pytest.raises(StorageError, match="training data"):
        train_on_cluster(
            client, dgh.DaskDMatrix(client, chunked(X, 90), chunked(-Y, 90)), params, 30
        )
