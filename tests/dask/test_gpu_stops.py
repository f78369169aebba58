"""NCCL ranks that are stopped while their GPUs have rounds queued. They share one GPU."""

import contextlib
import itertools
import time
from unittest import mock

import pytest

from gpuhist_dist import dask as dgh
from gpuhist_dist.collective.abort import Interrupted
from gpuhist_dist.collective.heartbeat import Heartbeat
from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.training import pacing
from gpuhist_dist.training.session import Session
from tests.dask.clusters import chunked, table, train_locally, train_on_cluster
from tests.dask.test_gpu_cluster import sharing_a_gpu
from tests.monitors import monitoring

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(300)]

X, Y = table(2000)
ON_NCCL = {"device": "cuda", "collective": "nccl", "timeout": 30}
METHODS = [
    {"max_depth": 5},
    {"grow_policy": "lossguide", "max_leaves": 5, "max_depth": 0},
    {"num_parallel_tree": 2},
    {"objective": "reg:quantileerror", "quantile_alpha": 0.3},
]
NEWS_SECONDS = 2.5


def queue_long_windows():
    """Ranks that take turns are too slow to choose them. They are of 1, 1, 8 and 64 rounds."""
    pacing.WINDOW_SECONDS = 1e6


@pytest.fixture(scope="module")
def two():
    with sharing_a_gpu(2) as client:
        client.run(queue_long_windows)
        yield client, dgh.DaskDMatrix(client, chunked(X, 1000), chunked(Y, 1000))


def stop_alone_in_third_window(dask_worker):
    """As a worker that is retired does, but with the news slow to reach its peer."""
    finish_round, stop_all_ranks = Session.finish_round, Heartbeat.stop_all_ranks
    calls = itertools.count(1)

    def finish_or_stop(session):
        if session.group.rank == 1 and next(calls) == 3:
            session.group.abort.set(Interrupted("this rank is leaving"))
            time.sleep(NEWS_SECONDS)
        return finish_round(session)

    def tell_late(heartbeat):
        time.sleep(NEWS_SECONDS)
        stop_all_ranks(heartbeat)

    patches = dask_worker.patches = contextlib.ExitStack()
    patches.enter_context(mock.patch.object(Session, "finish_round", finish_or_stop))
    patches.enter_context(mock.patch.object(Heartbeat, "stop_all_ranks", tell_late))


def test_a_rank_that_stops_first_spoils_no_round_of_its_peer(two):
    client, matrix = two
    params = {"max_depth": 2, "data_split_mode": "row"}
    client.run(stop_alone_in_third_window)
    try:
        with pytest.warns(GPUHistWarning, match="this rank is leaving; training goes on"):
            found = train_on_cluster(client, matrix, params | ON_NCCL, 10)
    finally:
        client.run(lambda dask_worker: dask_worker.patches.close())
    assert found == train_locally(X, Y, params, 10)


@pytest.mark.parametrize("split", ["col", "row"])
def test_many_stopped_fits_leave_the_gpus_sound(two, split):
    """Column split sums indices, which an aborted sum must not hand to the queued kernels."""
    client, matrix = two
    workers = set(client.nthreads())
    for method, rounds in itertools.product(METHODS, (1, 2)):
        params = method | {"data_split_mode": split}

        def stop(finished, rounds=rounds):
            if finished.done == rounds:
                raise KeyboardInterrupt

        with monitoring(stop), pytest.raises(KeyboardInterrupt) as stopped:
            train_on_cluster(client, matrix, params | ON_NCCL, 30)
        assert stopped.value.booster.save_raw("json") == train_locally(X, Y, params, rounds)[0]
    params = METHODS[0] | {"data_split_mode": split}
    assert train_on_cluster(client, matrix, params | ON_NCCL, 2) == train_locally(X, Y, params, 2)
    assert set(client.nthreads()) == workers
