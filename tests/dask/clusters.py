"""Real clusters on loopback, small data for them, and the one-process model to compare with."""

import contextlib
import functools
import multiprocessing.forkserver
import os
import signal
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist import version
from gpuhist_dist.callback import TrainingCallback
from gpuhist_dist.collective import get_rank
from gpuhist_dist.dask.cluster.coordinator import Coordinator
from gpuhist_dist.dask.cluster.local import KEEP_LOST_WORKERS, LOOPBACK
from tests import waiting

PARAMS = {
    "device": "cpu",
    "max_depth": 3,
    "max_bin": 32,
    "subsample": 0.8,
    "colsample_bynode": 0.7,
    "seed": 7,
}
ROUNDS = 8

eventually = functools.partial(waiting.eventually, seconds=60)


def table(rows=500, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5)).astype(np.float32)
    y = (X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=rows)).astype(np.float32)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y


def chunked(array, rows):
    return da.from_array(array, chunks=(rows, *array.shape[1:]))


def matrix_on(client):
    X, y = table()
    return dgh.DaskDMatrix(client, chunked(X, 90), chunked(y, 110))


def train_locally(X, y, params=(), rounds=ROUNDS, fields=None, **options):
    """The bytes and the history of an undisturbed run in this process."""
    matrix, history = gh.DMatrix(X, y, **fields or {}), {}
    options = {"evals": [(matrix, "train")], "verbose_eval": False} | options
    booster = gh.train(PARAMS | dict(params), matrix, rounds, evals_result=history, **options)
    return booster.save_raw("json"), history


def train_on_cluster(client, matrix, params=(), rounds=ROUNDS, **options):
    """The same of a run on the cluster."""
    options = {"evals": [(matrix, "train")], "verbose_eval": False} | options
    out = dgh.train(client, PARAMS | dict(params), matrix, rounds, **options)
    return out["booster"].save_raw("json"), out["history"]


def fork_server():
    """A `multiprocessing` context whose processes start with our modules and kernels loaded."""
    multiprocessing.forkserver.set_forkserver_preload(["tests.dask.preload"])
    multiprocessing.forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def quick_workers():
    """Inside this block, a LocalCluster forks its workers, and they do little while idle."""
    fork_server()
    settings = {
        "distributed.worker.multiprocessing-method": "forkserver",
        **KEEP_LOST_WORKERS,
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "500ms",
        "distributed.admin.system-monitor.interval": "5s",
    }
    return dask.config.set(settings)


@contextlib.contextmanager
def cpu_cluster(workers, **options):
    """Processes of one thread, as Dask-CUDA's are. A nanny replaces each one that dies."""
    options = LOOPBACK | {"threads_per_worker": 1, "memory_limit": 0} | options
    with (
        quick_workers(),
        LocalCluster(n_workers=workers, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def on_threads(workers, **options):
    return LocalCluster(n_workers=workers, processes=False, protocol="tcp", **LOOPBACK | options)


@contextlib.contextmanager
def one_of_another_release(client):
    def claim(release):
        gh.__version__ = version.__version__ = release

    odd = min(client.nthreads())
    client.run(claim, "0.0.1", workers=[odd])
    try:
        yield odd
    finally:
        client.run(claim, version.__version__)


def lease_table(client):
    return client.cluster.scheduler.plugins[Coordinator.name].table


def assert_workers_are_free(client):
    tasks = [client.submit(int, workers=[each], pure=False) for each in client.nthreads()]
    assert [task.result(timeout=5) for task in tasks] == [0] * len(tasks)


def kill(client, worker):
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)
    eventually(lambda: worker not in client.nthreads())


def first_time(marker):
    """True for only one caller, in whichever process."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class SendSignal(TrainingCallback):
    """Sends a rank's process a signal after a round, once."""

    def __init__(self, folder, rank, epoch, number=signal.SIGKILL):
        self.rank, self.epoch, self.number = rank, epoch, number
        self.marker = Path(folder, f"signalled-{rank}-{epoch}")

    def after_iteration(self, model, epoch, evals_log):
        if (get_rank(), epoch) == (self.rank, self.epoch) and first_time(self.marker):
            self.marker.write_text(str(os.getpid()))
            time.sleep(0.3)  # for the rounds so far to reach the client
            os.kill(os.getpid(), self.number)
        return False


class SleepEachRound(TrainingCallback):
    def __init__(self, seconds):
        self.seconds = seconds

    def after_iteration(self, model, epoch, evals_log):
        time.sleep(self.seconds)
        return False


FOREVER = {"rounds": 100_000, "callbacks": [SleepEachRound(0.02)]}


class WaitForFile(TrainingCallback):
    """Holds every rank after its second round, until a file exists."""

    def __init__(self, path):
        self.path = path

    def after_iteration(self, model, epoch, evals_log):
        if epoch == 1:
            eventually(self.path.exists)
        return False


def signal_on_call(client, worker, module, path, call, number=signal.SIGKILL):
    """Have a worker send itself a signal at the start of that call of a function."""

    def install():
        import importlib
        import itertools

        *owners, name = path.split(".")
        owner = importlib.import_module(module)
        for attribute in owners:
            owner = getattr(owner, attribute)
        original, calls = getattr(owner, name), itertools.count(1)

        def signalling(*args, **kwargs):
            if next(calls) == call:
                os.kill(os.getpid(), number)
            return original(*args, **kwargs)

        setattr(owner, name, signalling)

    client.run(install, workers=[worker])
