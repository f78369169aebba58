"""Exceptions, cancellation, and many fits on one cluster."""

import asyncio
import gc
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, get_client

from gpuhist_dist import dask as dgh
from gpuhist_dist import version
from gpuhist_dist.callback import TrainingCallback
from gpuhist_dist.collective import Config, get_rank
from gpuhist_dist.dask import rank, shelf
from gpuhist_dist.dask.coordinator import Coordinator
from gpuhist_dist.errors import (
    CollectiveError,
    ParameterError,
    SynchronizationError,
    TrainingStopped,
)
from gpuhist_dist.training.journal import Watcher
from tests.dask.clusters import (
    PARAMS,
    Dawdle,
    Gate,
    alone,
    chunked,
    cpu_cluster,
    eventually,
    table,
    together,
)

X, Y = table()
FOREVER = {"rounds": 100_000, "callbacks": [Dawdle(0.02)]}


def matrix_on(client):
    return dgh.DaskDMatrix(client, chunked(X, 170), chunked(Y, 170))


def coordinator_of(client):
    return client.cluster.scheduler.plugins[Coordinator.name]


def assert_workers_are_free(client):
    tasks = [client.submit(int, workers=[each], pure=False) for each in client.nthreads()]
    assert [task.result(timeout=5) for task in tasks] == [0] * 4


class Peculiar(Exception):
    pass


def fail_on_rank_two(margins, dtrain):
    if get_rank() == 2:
        raise Peculiar("no gradient today", 42)
    return margins - dtrain.get_label(), np.ones_like(margins)


class FailLate(TrainingCallback):
    def __init__(self, error):
        self.error = error

    def after_iteration(self, model, epoch, evals_log):
        if (get_rank(), epoch) == (2, 3):
            raise self.error
        return False


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"obj": fail_on_rank_two}, Peculiar),
        ({"callbacks": [FailLate(Peculiar("no gradient today", 42))]}, Peculiar),
        ({"callbacks": [FailLate(ConnectionError("no gradient today"))]}, ConnectionError),
    ],
)
def test_an_exception_on_one_rank_reaches_the_client_as_itself(client, options, kind):
    matrix = matrix_on(client)
    with pytest.raises(kind, match=r"(?s)no gradient today.*Raised on rank 2, worker tcp"):
        together(client, matrix, **options)
    assert_workers_are_free(client)
    assert together(client, matrix) == alone(X, Y)


class Diverge(TrainingCallback):
    def before_iteration(self, model, epoch, evals_log):
        if (get_rank(), epoch) == (3, 2):
            model.set_param("eta", 0.123)
        return False


def test_debug_synchronize_finds_a_planted_difference(client):
    with pytest.raises(SynchronizationError, match="rank 3 differs from rank 0 in tree 2 at node"):
        together(client, matrix_on(client), {"debug_synchronize": True}, callbacks=[Diverge()])


def test_the_log_arrives_while_the_ranks_still_train(client, tmp_path):
    lines = []

    def log(line):
        lines.append(line)
        (tmp_path / "gate").touch()

    with Watcher(log=log):
        together(client, matrix_on(client), verbose_eval=True, callbacks=[Gate(tmp_path / "gate")])
    assert [line.split()[0] for line in lines] == [f"[{epoch}]" for epoch in range(8)]


def test_ctrl_c_frees_the_workers_and_keeps_the_model(client):
    def interrupt(finished):
        if finished.epoch == 3:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Watcher(interrupt), pytest.raises(KeyboardInterrupt) as stop:
            together(client, matrix_on(client), **FOREVER)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_workers_are_free(client)
    rounds = stop.value.booster.num_boosted_rounds()
    assert rounds > 3
    assert (stop.value.booster.save_raw("json"), stop.value.history) == alone(X, Y, rounds=rounds)


def test_cancelling_a_coroutine(client):
    async def cancel():
        address, started = client.scheduler.address, threading.Event()
        async with Client(address, asynchronous=True, set_as_default=False) as other:
            matrix = await matrix_on(other)
            with Watcher(lambda finished: started.set()):
                fit = asyncio.create_task(dgh.train(other, PARAMS, matrix, 100_000))
            await asyncio.to_thread(started.wait, 60)
            fit.cancel()
            with pytest.raises(asyncio.CancelledError) as stop:
                await fit
            assert stop.value.booster.num_boosted_rounds() > 0

    asyncio.run(cancel())
    assert_workers_are_free(client)


def test_a_client_that_closes_frees_the_workers(client):
    other, started = Client(client.scheduler.address, set_as_default=False), threading.Event()

    def fit():
        with Watcher(lambda finished: started.set()):
            together(other, matrix_on(other), **FOREVER)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(fit)
        assert started.wait(60)
        other.close()
        assert isinstance(running.exception(60), CollectiveError)
    assert_workers_are_free(client)


def test_five_fits_from_two_clients_with_one_cancelled(client):
    order, holding = [], threading.Event()
    watcher = Watcher(lambda finished: holding.set())

    def endless(matrix):
        with watcher:
            together(client, matrix, **FOREVER)

    def fit(owner, matrix, seed):
        with Watcher(on_start=lambda progress: order.append(seed)):
            return together(owner, matrix, {"seed": seed})

    with Client(client.scheduler.address, set_as_default=False) as other:
        ours, theirs = matrix_on(client), matrix_on(other)
        with ThreadPoolExecutor(5) as pool:
            cancelled, fits = pool.submit(endless, ours), []
            try:
                assert holding.wait(60)
                for seed, owner in enumerate([(client, ours)] * 2 + [(other, theirs)] * 2):
                    fits.append(pool.submit(fit, *owner, seed))
                    eventually(lambda: len(coordinator_of(client).waiting) == len(fits))
            finally:
                watcher.stop()
            # The client that has just had the workers goes to the back.
            assert isinstance(cancelled.exception(), TrainingStopped)
            assert [fit.result() for fit in fits] == [alone(X, Y, {"seed": s}) for s in range(4)]
    assert order == [2, 0, 3, 1]


def fit_in_a_task(seed, **options):
    return together(get_client(), matrix_on(None), {"seed": seed}, **options)


def test_fits_started_from_tasks_on_one_thread_workers(client):
    tasks = client.map(fit_in_a_task, range(5))
    assert client.gather(tasks) == [alone(X, Y, {"seed": seed}) for seed in range(5)]


def test_cancelling_the_task_that_started_a_fit(client):
    together(client, matrix_on(client), rounds=0)  # which installs the coordinator
    task = client.submit(fit_in_a_task, 0, **FOREVER)
    eventually(lambda: any(turn.met.is_set() for turn in coordinator_of(client).holders))
    task.cancel()
    eventually(lambda: not coordinator_of(client).turns, 5)
    assert_workers_are_free(client)


class Nest(TrainingCallback):
    def before_training(self, model):
        matrix_on(None)


def test_a_callback_cannot_wait_for_its_own_cluster(client):
    with pytest.raises(ParameterError, match="its own fit is holding"):
        together(client, matrix_on(client), callbacks=[Nest()])


def test_workers_of_another_release_are_refused(client):
    def claim(release):
        version.__version__ = release

    matrix, odd = matrix_on(client), min(client.nthreads())
    client.run(claim, "0.0.1", workers=[odd])
    try:
        with pytest.raises(CollectiveError, match=f"worker {odd} has gpuhist_dist 0.0.1, but the"):
            together(client, matrix)
    finally:
        client.run(claim, version.__version__)


def listened_on(client, fit):
    def spy():
        original, rank.seen = rank.listen, None

        def listen(network):
            rank.listen, listener = original, original(network)
            rank.seen = listener.getsockname()
            return listener

        rank.listen = listen

    client.run(spy)
    assert fit() == alone(X, Y)
    return list(client.run(lambda: rank.seen).values())


def test_listeners_keep_to_the_interface_and_port_range(client):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        low = taken.getsockname()[1]
        with dask.config.set(
            {"gpuhist.port-range": f"{low}-{low + 30}", "gpuhist.interface": "lo"}
        ):
            found = listened_on(client, lambda: together(client, matrix_on(client)))
        assert all(host == "127.0.0.1" and low < port <= low + 30 for host, port in found)
        with pytest.raises(CollectiveError, match=f"no port from {low} to {low}"):
            together(client, matrix_on(client), coll_cfg=Config(worker_port=lambda: low))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"gpuhist.interface": "absent0"}, "'absent0', but worker .* has addresses only on .*lo"),
        ({"gpuhist.port-range": "9010-9000"}, "must be like '9000-9010'"),
    ],
)
def test_wrong_network_settings_are_named(client, setting, message):
    with dask.config.set(setting), pytest.raises(ValueError, match=message):
        together(client, matrix_on(client))


def usage():
    gc.collect()
    process = psutil.Process()
    return (
        process.memory_info().rss,
        process.num_fds(),
        threading.active_count(),
        len(shelf.shelved),
    )


def test_three_hundred_fits_leak_nothing():
    def fits(count):
        for seed in range(count):
            if seed % 10 == 0:
                matrix = dgh.DaskDMatrix(client, data + seed, label)
            dgh.train(client, PARAMS | {"max_depth": 1}, matrix, 1)
        del matrix
        gc.collect()
        eventually(lambda: not client.cluster.scheduler.tasks)
        eventually(lambda: not any(found[3] for found in client.run(usage).values()))
        return np.array([usage(), *client.run(usage).values()])

    # Each matrix is 2 MB, and 27 are made after the first measure.
    data, label = da.ones((1000, 500), chunks=(500, 500), dtype="f4"), da.ones(1000, chunks=500)
    with cpu_cluster(2) as client:
        before = fits(30)
        growth = fits(270) - before
        coordinator = coordinator_of(client)
        assert not coordinator.turns and not coordinator.waiting and not coordinator.holders
    assert (growth <= [16 * 2**20, 6, 2, 0]).all(), growth
