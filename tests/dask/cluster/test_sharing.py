"""Many fits on one cluster."""

import asyncio
import contextvars
import ctypes
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, Event, get_client

from gpuhist_dist import dask as dgh
from gpuhist_dist.callback import TrainingCallback
from gpuhist_dist.collective import get_rank
from gpuhist_dist.dask.cluster.rank import CoordinatorClient
from gpuhist_dist.dask.matrix import shard_cache
from gpuhist_dist.errors import (
    ParameterError,
    TrainingStopped,
)
from gpuhist_dist.monitor import Monitor
from tests.dask.clusters import (
    FOREVER,
    PARAMS,
    assert_workers_are_free,
    cpu_cluster,
    eventually,
    lease_table,
    matrix_on,
    table,
    train_locally,
    train_on_cluster,
)
from tests.monitors import monitoring

X, Y = table()


def test_more_awaited_fits_than_the_event_loop_has_threads(client):
    async def fits():
        # Dask needs one of these threads to look up a host name, for each new connection.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        address = client.scheduler.address.replace("127.0.0.1", "localhost")
        async with Client(address, asynchronous=True, set_as_default=False) as own:
            matrix, params = await matrix_on(own), PARAMS | {"timeout": 20}
            return await asyncio.gather(*(dgh.train(own, params, matrix, n) for n in range(1, 5)))

    models = [out["booster"].save_raw("json") for out in asyncio.run(fits())]
    assert models == [train_locally(X, Y, rounds=n)[0] for n in range(1, 5)]


def test_a_fit_that_fails_late_leaves_the_next_its_shards(client):
    matrix, finished, launching = matrix_on(client), threading.Event(), threading.Event()

    def lag(_):
        eventually(lambda: not lease_table(client).holders)
        finished.set()
        assert launching.wait(60)
        raise KeyError

    def first():
        with monitoring(lag):
            train_on_cluster(client, matrix)

    def until_the_first_has_failed(line):
        if line.startswith("rows on each rank"):
            launching.set()
            assert isinstance(failing.exception(60), KeyError)

    with ThreadPoolExecutor(1) as pool:
        failing = pool.submit(first)
        assert finished.wait(60)
        with monitoring(log=until_the_first_has_failed):
            assert train_on_cluster(client, matrix, {"verbosity": 2}) == train_locally(X, Y)


class HoldTheGil(TrainingCallback):
    def __init__(self, gate):
        self.gate = gate

    def after_iteration(self, model, epoch, evals_log):
        if (get_rank(), epoch) == (1, 1):
            eventually(self.gate.exists)
            ctypes.PyDLL(None).sleep(4)
        return False


def test_a_waiting_fits_timeout_does_not_apply_to_the_one_that_runs(client, tmp_path):
    matrix, workers = matrix_on(client), set(client.nthreads())
    train_on_cluster(client, matrix, rounds=0)  # which installs the coordinator
    impatient = monitoring()

    def wait_for_workers():
        with impatient:
            train_on_cluster(client, matrix, {"timeout": 2})

    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(
            train_on_cluster, client, matrix, callbacks=[HoldTheGil(tmp_path / "gate")]
        )
        eventually(lambda: lease_table(client).holders)
        pool.submit(wait_for_workers)
        eventually(lambda: lease_table(client).queue.waiting)
        (tmp_path / "gate").touch()
        time.sleep(3.5)
        impatient.stop()  # once it had the workers, it might give up on those of a busy machine
        assert running.result() == train_locally(X, Y)
    assert set(client.nthreads()) == workers


def test_five_fits_from_two_clients_with_one_cancelled(client):
    order, holding = [], threading.Event()
    monitor = monitoring(lambda update: holding.set())

    def endless(matrix):
        with monitor:
            train_on_cluster(client, matrix, **FOREVER)

    def fit(owner, matrix, seed):
        with monitoring(on_start=lambda update: order.append(seed)):
            return train_on_cluster(owner, matrix, {"seed": seed})

    with Client(client.scheduler.address, set_as_default=False) as other:
        ours, theirs = matrix_on(client), matrix_on(other)
        with ThreadPoolExecutor(5) as pool:
            cancelled, fits = pool.submit(endless, ours), []
            try:
                assert holding.wait(60)
                for seed, owner in enumerate([(client, ours)] * 2 + [(other, theirs)] * 2):
                    fits.append(pool.submit(fit, *owner, seed))
                    eventually(lambda: len(lease_table(client).queue.waiting) == len(fits))
            finally:
                monitor.stop()
            # The client that has just had the workers goes to the back.
            assert isinstance(cancelled.exception(), TrainingStopped)
            assert [fit.result() for fit in fits] == [
                train_locally(X, Y, {"seed": s}) for s in range(4)
            ]
    assert order == [2, 0, 3, 1]


def fit_in_a_task(seed, **options):
    return train_on_cluster(get_client(), matrix_on(None), {"seed": seed}, **options)


def test_fits_started_from_tasks_on_one_thread_workers(client):
    tasks = client.map(fit_in_a_task, range(5))
    assert client.gather(tasks) == [train_locally(X, Y, {"seed": seed}) for seed in range(5)]


def test_cancelling_the_task_that_started_a_fit(client):
    train_on_cluster(client, matrix_on(client), rounds=0)  # which installs the coordinator
    task = client.submit(fit_in_a_task, 0, **FOREVER)
    eventually(lambda: any(lease.phase == "running" for lease in lease_table(client).holders))
    task.cancel()
    eventually(lambda: not lease_table(client).leases, seconds=5)
    assert_workers_are_free(client)


class UseTheCluster(TrainingCallback):
    def before_training(self, model):
        matrix_on(None)


def test_a_callback_cannot_wait_for_its_own_cluster(client):
    with pytest.raises(ParameterError, match="its own fit is holding"):
        train_on_cluster(client, matrix_on(client), callbacks=[UseTheCluster()])


def close_ranks_slowly():
    close = CoordinatorClient.close
    CoordinatorClient.close = lambda connection: (close(connection), time.sleep(1))


def fits_in_a_row():
    client = get_client()
    matrix = matrix_on(client)
    dgh.train(client, PARAMS, matrix, 1)
    Event("first fit").set()
    for _ in range(4):
        dgh.train(client, PARAMS, matrix, 1)
    return time.time()


@pytest.mark.parametrize("in_a_task", [False, True])
def test_fits_in_a_row_do_not_keep_other_tasks_waiting(in_a_task):
    """NCCL is so slow to close that the next fit's rank is ready before the thread is free."""
    with cpu_cluster(1) as client, client.as_current(), ThreadPoolExecutor(1) as pool:
        client.run(close_ranks_slowly)
        if in_a_task:
            series = client.submit(fits_in_a_row)
        else:
            series = pool.submit(contextvars.copy_context().run, fits_in_a_row)
        Event("first fit", client).wait(60)
        ran_at = client.submit(time.time)
        for _ in range(20):
            ran_at = client.submit(lambda before: time.time(), ran_at)
        assert ran_at.result() < series.result()


def test_a_fit_goes_ahead_of_a_task_that_would_wait_for_a_ranks_thread(client):
    """If the task ran first, it would hold one worker and wait for another, as would the fit."""
    first, second, *_ = client.nthreads()
    matrix, expected = matrix_on(client), train_locally(*table())
    assert train_on_cluster(client, matrix) == expected
    busy = client.submit(time.sleep, 2, workers=[first], pure=False)
    eventually(lambda: client.cluster.scheduler.workers[first].executing)
    nested = client.submit(
        lambda: get_client().submit(int, workers=[second], pure=False).result(60), workers=[first]
    )
    time.sleep(0.3)  # Dask keeps no order among tasks that are submitted within 0.1 s
    assert train_on_cluster(client, matrix) == expected
    assert client.gather([busy, nested]) == [None, 0]


def test_the_event_loop_does_not_keep_a_finished_model(client):
    def start_a_timer(update):
        client.loop.add_callback(lambda: timers.append(client.loop.call_later(3600, int)))

    timers = []
    with Monitor(start_a_timer):
        model = weakref.ref(dgh.train(client, PARAMS, matrix_on(client), 2)["booster"])
    eventually(lambda: timers)
    gc.collect()
    assert model() is None


def usage():
    gc.collect()
    process = psutil.Process()
    return (
        process.memory_info().rss,
        process.num_fds(),
        threading.active_count(),
        len(shard_cache.entries),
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
        leases = lease_table(client)
        assert not leases.leases and not leases.queue.waiting and not leases.holders
    assert (growth <= [16 * 2**20, 6, 2, 0]).all(), growth
