"""The soak's cluster, and the thread that injects faults into it."""

import argparse
import collections
import contextlib
import functools
import multiprocessing
import os
import random
import shutil
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np
import psutil
from distributed import Client, LocalCluster, WorkerPlugin
from distributed.core import _expects_comm
from distributed.deploy import Cluster
from distributed.utils import LoopRunner

from benchmarks.soak_stall import stall_after_next_round
from gpuhist_dist import dask as dgh
from gpuhist_dist.dask.cluster.local import LOOPBACK
from gpuhist_dist.monitor import Monitor

PARAMS = {"max_depth": 3, "max_bin": 64, "subsample": 0.8, "colsample_bynode": 0.7}
PARTITION_ROWS = 1000
# These end the attempt that they meet.
INTERRUPTING = ["kill", "freeze", "retire", "restart", "lose_scheduler", "cancel"]
INTERRUPTING += ["slow_reads", "fail_reads", "stall"]
FAULTS = [*INTERRUPTING, "add", "pause", "fail_writes", "compete"]
# This share of the faults does not wait for training to run again after the one before.
OVERLAPPING_SHARE = 0.5
HANG_SECONDS, WORKER_START_SECONDS = 180, 30

# Dask keeps a span for every computation that there has been, with no setting to bound them. This
# runs on import, and so in the workers too.
for server in (distributed.scheduler, distributed.worker):
    del server.DEFAULT_EXTENSIONS["spans"]


def log(text: str) -> None:
    print(time.strftime("%X"), text, file=sys.stderr, flush=True)


def start_fork_server(on_gpu: bool) -> None:
    """New workers are forked with their imports done, and do little while idle."""
    backend = "gpuhist_dist.backend.cuda" if on_gpu else "benchmarks.soak_preload"
    multiprocessing.set_forkserver_preload([__name__, "gpuhist_dist.training.loop", backend])
    multiprocessing.get_context("forkserver").Process().start()
    dask.config.set(
        {
            "distributed.worker.multiprocessing-method": "forkserver",
            "distributed.worker.profile.enabled": False,
            "distributed.admin.tick.interval": "500ms",
            "distributed.admin.system-monitor.interval": "5s",
            # Dask's records of past messages, tasks and workers would hide a leak while they fill.
            "distributed.admin.log-length": 10,
            "distributed.admin.low-level-log-length": 10,
            "distributed.diagnostics.computations.max-history": 1,
            "distributed.diagnostics.erred-tasks.max-history": 1,
            "distributed.scheduler.events-cleanup-delay": "10s",
        }
    )


class RestartingCluster(LocalCluster):
    """Starts no timer to close a lost worker's nanny, which may be slow to restart it."""

    _update_worker_status = Cluster._update_worker_status


class OwnHost(WorkerPlugin):
    """NCCL lets two ranks share a GPU only if it takes them to be on different hosts."""

    def setup(self, worker: Any) -> None:
        os.environ |= {"NCCL_HOSTID": f"host-{os.getpid()}", "NCCL_IB_DISABLE": "1"}


def read(folder: Path, name: str, begin: int) -> np.ndarray:
    if (folder / "failing").exists():
        raise OSError("503 Slow Down")
    if (folder / "slow").exists():
        time.sleep(0.5)
    return np.load(folder / f"{name}.npy")[begin : begin + PARTITION_ROWS]


def is_frozen(pid: int) -> bool:
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


class SoakCluster:
    def __init__(self, X: np.ndarray, y: np.ndarray, folder: Path, workers: int) -> None:
        self.workers = workers
        self.folder, self.checkpoints = folder, folder / "checkpoints"
        self.arrays = [self._stored("X", X), self._stored("y", y)]
        self.cluster: Any = None
        self.lock = threading.Lock()
        # One event loop for all clusters: a Client that loses its scheduler never stops its own.
        self.loop_runner = LoopRunner()
        self.loop_runner.start()

    def _stored(self, name: str, array: np.ndarray) -> da.Array:
        np.save(self.folder / f"{name}.npy", array)
        shape, begins = (PARTITION_ROWS, *array.shape[1:]), range(0, len(array), PARTITION_ROWS)
        reads = [dask.delayed(read, pure=True)(self.folder, name, begin) for begin in begins]
        return da.concatenate([da.from_delayed(each, shape, array.dtype) for each in reads])

    def connect(self) -> tuple[Client, dgh.DaskDMatrix]:
        """Starts another cluster if the last one was lost."""
        with self.lock:
            if self.cluster is None:
                quiet = LOOPBACK | {"silence_logs": 60, "loop": self.loop_runner.loop}
                self.cluster = RestartingCluster(None, self.workers, threads_per_worker=1, **quiet)
                self.client, self.other = (Client(self.cluster, set_as_default=False) for _ in "12")
                self.client.register_plugin(OwnHost())
                self.matrix = dgh.DaskDMatrix(self.client, *self.arrays)
            return self.client, self.matrix

    def new_checkpoint_dir(self) -> Path:
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        return self.checkpoints

    def settle(self) -> Client:
        """Back to the first number of workers. It waits, so as to close no nanny in mid-restart."""
        client, _ = self.connect()
        cluster = self.cluster
        with contextlib.suppress(TimeoutError):  # a nanny closes if it is slow to end its worker
            client.wait_for_workers(len(cluster.worker_spec), timeout=WORKER_START_SECONDS)
        present = {worker.name for worker in list(cluster.scheduler.workers.values())}
        kept = [name for name in cluster.worker_spec if name in present][: self.workers]
        cluster.sync(cluster.scale_down, [name for name in cluster.worker_spec if name not in kept])
        cluster.scale(self.workers)
        client.wait_for_workers(self.workers, timeout=WORKER_START_SECONDS)
        return client

    def close(self) -> None:
        with self.lock:
            if self.cluster is not None:
                for each in (self.cluster, self.client, self.other):
                    each.close()
                _expects_comm.cache_clear()  # which would keep the closed scheduler
            self.cluster = None
            self.end_stray_workers()

    def end_stray_workers(self) -> None:
        """A nanny that is closed in mid-restart leaves its worker, and threads that watch it."""
        wanted = {nanny.pid for nanny in self.cluster.workers.values()} if self.cluster else ()
        for child in multiprocessing.active_children():
            if child.pid not in wanted:
                child.kill()


class FaultInjector:
    """Has a method for each of FAULTS."""

    def __init__(
        self, soak: SoakCluster, options: argparse.Namespace, rival: Callable[[], None]
    ) -> None:
        self.soak, self.options, self.random = soak, options, random.Random(options.seed)
        self.rival, self.rivals = rival, ThreadPoolExecutor(1)
        self.rival_fits: list[Future[None]] = []
        self.monitor = Monitor()  # of the call under way
        self.done: collections.Counter[str] = collections.Counter()
        self.kinds_left: list[str] = []  # each kind comes once before any comes again
        self.seconds_after_kill: list[float] = []
        self.starts = self.rounds_since_start = self.during_recovery = 0
        self.changed = threading.Condition()

    def on_start(self) -> None:
        with self.changed:
            self.starts, self.rounds_since_start = self.starts + 1, 0

    def on_round(self) -> None:
        with self.changed:
            self.rounds_since_start += 1
            self.changed.notify()

    def has_recovered(self, starts: int) -> bool:
        return self.starts > starts and self.rounds_since_start > 0

    def run(self, total: int, seconds: float) -> None:
        """Until there have been this many faults in all, or for this long."""
        end, kinds = time.monotonic() + seconds, self.kinds_left
        interrupted = None  # the count of starts at a fault that training has yet to recover from
        while self.done.total() < total and time.monotonic() < end:
            time.sleep(self.random.uniform(0, 0.5))
            if not kinds:
                kinds += self.random.sample(self.options.kinds, len(self.options.kinds))
            self.soak.connect()
            kind, starts, began = kinds.pop(), self.starts, time.monotonic()
            recovering = interrupted is not None and not self.has_recovered(interrupted)
            try:
                getattr(self, kind)()
            except (IndexError, OSError, psutil.NoSuchProcess):  # it needs a worker that lives
                kinds.append(kind)
                continue
            self.done[kind] += 1
            self.during_recovery += recovering
            log(f"fault {self.done.total()}: {kind}{' during recovery' * recovering}")
            if kind in INTERRUPTING and self.random.random() < OVERLAPPING_SHARE:
                interrupted = starts
                continue
            with self.changed:
                self.changed.wait_for(functools.partial(self.has_recovered, starts))
            if kind == "kill" and not recovering:
                self.seconds_after_kill.append(time.monotonic() - began)
            interrupted = None
        while self.rival_fits:
            self.rival_fits.pop(0).result(HANG_SECONDS)

    def _nanny(self) -> Any:
        """Never the first, so that one worker lives long enough to show a leak."""
        cluster = self.soak.cluster
        present = set(cluster.scheduler.workers)
        nannies = [nanny for name, nanny in list(cluster.workers.items()) if name != 0]
        alive = [n for n in nannies if n.worker_address in present and n.pid]
        # `client.run` would wait for a frozen worker, which stays for as long as no fit needs it.
        return self.random.choice([nanny for nanny in alive if not is_frozen(nanny.pid)])

    def kill(self) -> None:
        psutil.Process(self._nanny().pid).kill()

    def freeze(self) -> None:
        psutil.Process(self._nanny().pid).suspend()

    def add(self) -> None:
        cluster = self.soak.cluster
        if len(cluster.worker_spec) > self.soak.workers:
            self.soak.settle()
        cluster.scale(len(cluster.worker_spec) + 1)

    def retire(self) -> None:
        cluster, name = self.soak.cluster, self._nanny().name
        cluster.sync(cluster.scale_down, [name])
        cluster.scale(self.soak.workers)

    def pause(self) -> None:
        """For less than the timeout, or for more."""

        def pause(dask_worker: Any, seconds: float) -> None:
            manager = dask_worker.memory_manager
            manager.memory_pause_fraction = 1e-9
            dask_worker.loop.call_later(seconds, setattr, manager, "memory_pause_fraction", 0.8)

        seconds = self.random.choice([0.25, 1.5]) * self.options.timeout
        self.soak.other.run(pause, seconds=seconds, workers=[self._nanny().worker_address])

    def restart(self) -> None:
        self.soak.other.restart(wait_for_workers=False)

    def lose_scheduler(self) -> None:
        self.soak.close()

    def stall(self) -> None:
        self.soak.other.run(stall_after_next_round, workers=[self._nanny().worker_address])

    def cancel(self) -> None:
        self.monitor.stop()

    def slow_reads(self) -> None:
        self._read_again("slow")

    def fail_reads(self) -> None:
        self._read_again("failing")

    def _read_again(self, flag: str) -> None:
        with contextlib.ExitStack() as stack:
            (self.soak.folder / flag).touch()
            stack.callback((self.soak.folder / flag).unlink)
            self.kill()
            time.sleep(1)

    def fail_writes(self) -> None:
        """A folder takes the name of the checkpoint's draft, and the call is made to save."""
        draft = self.soak.checkpoints / "checkpoint.draft"
        draft.mkdir(parents=True)
        self.cancel()
        time.sleep(0.5)
        shutil.rmtree(draft, ignore_errors=True)

    def compete(self) -> None:
        """Another client's fit asks for the workers, and meets the faults that follow."""
        self.rival_fits.append(self.rivals.submit(self.rival))
