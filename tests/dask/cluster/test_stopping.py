"""Exceptions and cancellation."""

import asyncio
import dataclasses
import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client

from gpuhist_dist import dask as dgh
from gpuhist_dist.callback import TrainingCallback
from gpuhist_dist.collective import get_rank
from gpuhist_dist.dask.cluster import driver, rank
from gpuhist_dist.dask.matrix import shard_cache
from gpuhist_dist.errors import (
    CollectiveError,
    SynchronizationError,
)
from gpuhist_dist.tree.grower import Grower
from tests.dask.clusters import (
    FOREVER,
    PARAMS,
    WaitForFile,
    assert_workers_are_free,
    eventually,
    matrix_on,
    table,
    train_locally,
    train_on_cluster,
)
from tests.monitors import monitoring

X, Y = table()


class CustomError(Exception):
    pass


def fail_on_rank_two(margins, dtrain):
    if get_rank() == 2:
        raise CustomError("no gradient today", 42)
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
        ({"obj": fail_on_rank_two}, CustomError),
        ({"callbacks": [FailLate(CustomError("no gradient today", 42))]}, CustomError),
        ({"callbacks": [FailLate(ConnectionError("no gradient today"))]}, ConnectionError),
    ],
)
def test_an_exception_on_one_rank_reaches_the_client_as_itself(client, options, kind):
    matrix = matrix_on(client)
    with pytest.raises(kind, match=r"(?s)no gradient today.*Raised on rank 2, worker tcp"):
        train_on_cluster(client, matrix, **options)
    assert_workers_are_free(client)
    assert train_on_cluster(client, matrix) == train_locally(X, Y)


class AlterOneTree(TrainingCallback):
    def before_iteration(self, model, epoch, evals_log):
        take_tree = Grower.take_tree

        def take_altered(grower):
            Grower.take_tree = take_tree
            tree = take_tree(grower)
            return dataclasses.replace(tree, value=tree.value + np.float32(0.5))

        if (get_rank(), epoch) == (3, 2):
            Grower.take_tree = take_altered
        return False


def test_debug_synchronize_finds_a_planted_difference(client):
    with pytest.raises(SynchronizationError, match="rank 3 differs from rank 0 in tree 2 at node"):
        train_on_cluster(
            client, matrix_on(client), {"debug_synchronize": True}, callbacks=[AlterOneTree()]
        )


def test_the_log_arrives_while_the_ranks_still_train(client, tmp_path):
    lines = []

    def log(line):
        lines.append(line)
        (tmp_path / "gate").touch()

    with monitoring(log=log):
        train_on_cluster(
            client, matrix_on(client), verbose_eval=True, callbacks=[WaitForFile(tmp_path / "gate")]
        )
    assert [line.split()[0] for line in lines] == [f"[{epoch}]" for epoch in range(8)]


def test_ctrl_c_frees_the_workers_and_keeps_the_model(client):
    def interrupt(finished):
        if finished.done == 4:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monitoring(interrupt), pytest.raises(KeyboardInterrupt) as stop:
            train_on_cluster(client, matrix_on(client), **FOREVER)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_workers_are_free(client)
    rounds = stop.value.booster.num_boosted_rounds()
    assert rounds > 3
    assert (stop.value.booster.save_raw("json"), stop.value.history) == train_locally(
        X, Y, rounds=rounds
    )


def test_cancelling_a_coroutine(client):
    async def cancel():
        address, started = client.scheduler.address, threading.Event()
        async with Client(address, asynchronous=True, set_as_default=False) as other:
            matrix = await matrix_on(other)
            with monitoring(lambda update: started.set()):
                fit = asyncio.create_task(dgh.train(other, PARAMS, matrix, 100_000))
            await asyncio.to_thread(started.wait, 60)
            fit.cancel()
            with pytest.raises(asyncio.CancelledError) as stop:
                await fit
            assert stop.value.booster.num_boosted_rounds() > 0

    asyncio.run(cancel())
    assert_workers_are_free(client)


def test_a_coroutine_is_cancelled_while_its_data_is_computed(client, tmp_path):
    def read():
        (tmp_path / "reading").touch()
        eventually((tmp_path / "gate").exists)
        return X

    async def cancel():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
            data = da.from_delayed(dask.delayed(read)(), X.shape, X.dtype)
            making = asyncio.ensure_future(dgh.DaskDMatrix(own, data))
            await asyncio.to_thread(eventually, (tmp_path / "reading").exists)
            making.cancel()
            await asyncio.wait([making], timeout=20)
            stopped = making.cancelled()
            (tmp_path / "gate").touch()
            return stopped

    assert asyncio.run(cancel())


def test_a_kept_exception_keeps_no_shards(client):
    gc.collect()
    with pytest.raises(CustomError) as kept:
        train_on_cluster(client, matrix_on(client), callbacks=[FailLate(CustomError())])
    eventually(lambda: not any(client.run(lambda: len(shard_cache.entries)).values()))
    assert kept.value.booster.num_boosted_rounds() > 0


def test_an_exception_on_another_rank_does_not_overtake_finished_rounds(client):
    def set_batch_seconds(seconds):
        rank.BATCH_SECONDS = seconds

    client.run(set_batch_seconds, 1.0)
    try:
        with pytest.raises(CustomError) as failure:
            train_on_cluster(client, matrix_on(client), callbacks=[FailLate(CustomError())])
    finally:
        client.run(set_batch_seconds, rank.BATCH_SECONDS)
    assert failure.value.booster.save_raw("json") == train_locally(X, Y, rounds=3)[0]


@pytest.mark.parametrize("where", [True, False], ids=["client", "workers"])
def test_a_callback_that_fails_after_the_last_round_costs_no_model(client, where):
    class Uploads(TrainingCallback):
        on_client = where

        def after_training(self, model):
            raise ConnectionError("the registry is down")

    with pytest.raises(ConnectionError, match="registry") as caught:
        train_on_cluster(client, matrix_on(client), callbacks=[Uploads()])
    assert (caught.value.booster.save_raw("json"), caught.value.history) == train_locally(X, Y)


def test_a_callback_that_cannot_be_sent_is_named(client):
    callback = FailLate(threading.Lock())
    callback.on_client = False
    with pytest.raises(TypeError, match=r"(?s)lock.*Callbacks and custom functions"):
        train_on_cluster(client, matrix_on(client), callbacks=[callback])


def test_a_client_that_closes_frees_the_workers(client):
    other, started = Client(client.scheduler.address, set_as_default=False), threading.Event()

    def fit():
        with monitoring(lambda update: started.set()):
            train_on_cluster(other, matrix_on(other), **FOREVER)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(fit)
        assert started.wait(60)
        other.close()
        assert isinstance(running.exception(60), CollectiveError)
    assert_workers_are_free(client)


@pytest.mark.parametrize("step", ["request_workers", "place_rows", "start_ranks"])
def test_a_client_that_closes_before_any_step_is_named(client, monkeypatch, step):
    other, carry_out = (
        Client(client.scheduler.address, set_as_default=False),
        getattr(driver.Driver, step),
    )
    monkeypatch.setattr(driver.Driver, step, lambda *given: other.close() or carry_out(*given))
    with pytest.raises(CollectiveError, match="the client is closed"):
        train_on_cluster(other, matrix_on(other))
    assert_workers_are_free(client)
