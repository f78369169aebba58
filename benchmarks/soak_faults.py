"""The soak's cluster, and the thread that injects faults into it."""

import argparse
import collections
import contextlib
import multiprocessing
import os
import random
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, WorkerPlugin

from gpuhist_dist import dask as dgh
from gpuhist_dist.dask.cluster.local import LOOPBACK
from gpuhist_dist.errors import GPUHistError
from gpuhist_dist.monitor import Monitor

PARTITION_ROWS = 4000
# These end the attempt that they meet.
INTERRUPTING = ["kill", "freeze", "retire", "restart", "lose_scheduler", "cancel"]
INTERRUPTING += ["slow_reads", "fail_reads"]
FAULTS = [*INTERRUPTING, "add", "pause", "fail_writes", "compete"]
# This share of the faults does not wait for training to run again after the one before.
OVERLAPPING_SHARE = 0.3


def log(text: str) -> None:
    print(time.strftime("%X"), text, file=sys.stderr, flush=True)


def start_fork_server(on_gpu: bool) -> None:
    """New workers are forked with their imports done; they still load their own kernels."""
    backend = "cupy" if on_gpu else "gpuhist_dist.backend.cpu"
    multiprocessing.set_forkserver_preload([__name__, "gpuhist_dist.training.loop", backend])
    multiprocessing.get_context("forkserver").Process().start()
    dask.config.set(
        {
            "distributed.worker.multiprocessing-method": "forkserver",
            "distributed.worker.profile.enabled": False,
            "distributed.deploy.lost-worker-timeout": "1h",
        }
    )


class OwnHost(WorkerPlugin):
    """NCCL lets two ranks share a GPU only if it takes them to be on different hosts."""

    def setup(self, worker: Any) -> None:
        os.environ |= {"NCCL_HOSTID": f"host-{os.getpid()}", "NCCL_IB_DISABLE": "1"}


def read(folder: Path, name: str, begin: int) -> np.ndarray:
    if (folder / "failing").exists():
        raise OSError("503 Slow Down")
    if (folder / "slow").exists():
        time.sleep(1.5)
    return np.load(folder / f"{name}.npy")[begin : begin + PARTITION_ROWS]


class SoakCluster:
    def __init__(self, X: np.ndarray, y: np.ndarray, folder: Path, workers: int) -> None:
        self.workers = workers
        self.folder, self.checkpoints = folder, folder / "checkpoints"
        self.arrays = [self._stored("X", X), self._stored("y", y)]
        self.cluster: Any = None
        self.lock = threading.Lock()

    def _stored(self, name: str, array: np.ndarray) -> da.Array:
        np.save(self.folder / f"{name}.npy", array)
        shape, begins = (PARTITION_ROWS, *array.shape[1:]), range(0, len(array), PARTITION_ROWS)
        reads = [dask.delayed(read, pure=True)(self.folder, name, begin) for begin in begins]
        return da.concatenate([da.from_delayed(each, shape, array.dtype) for each in reads])

    def connect(self) -> tuple[Client, dgh.DaskDMatrix]:
        """Starts another cluster if the last one was lost."""
        with self.lock:
            if self.cluster is None:
                quiet = LOOPBACK | {"silence_logs": 60}
                self.cluster = LocalCluster(n_workers=self.workers, threads_per_worker=1, **quiet)
                self.client, self.other = (Client(self.cluster, set_as_default=False) for _ in "12")
                self.client.register_plugin(OwnHost())
                self.matrix = dgh.DaskDMatrix(self.client, *self.arrays)
            return self.client, self.matrix

    def new_checkpoint_dir(self) -> Path:
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        return self.checkpoints

    def settle(self) -> Client:
        client, _ = self.connect()
        cluster = self.cluster
        cluster.sync(cluster.scale_down, list(cluster.worker_spec)[self.workers :])
        client.wait_for_workers(self.workers, timeout=60)
        return client

    def close(self) -> None:
        with self.lock:
            if self.cluster is not None:
                for each in (self.cluster, self.client, self.other):
                    each.close()
            self.cluster = None


class FaultInjector(threading.Thread):
    """Has a method for each of FAULTS."""

    def __init__(self, soak: SoakCluster, options: argparse.Namespace) -> None:
        super().__init__(daemon=True)
        self.soak, self.options, self.random = soak, options, random.Random(options.seed)
        self.monitor = Monitor()  # of the call under way
        self.done: collections.Counter[str] = collections.Counter()
        self.seconds_after_kill: list[float] = []
        self.starts = self.rounds_since_start = self.during_recovery = 0
        self.finished = False
        self.changed = threading.Condition()

    def on_start(self) -> None:
        with self.changed:
            self.starts, self.rounds_since_start = self.starts + 1, 0

    def on_round(self) -> None:
        with self.changed:
            self.rounds_since_start += 1
            self.changed.notify()

    def wait_for_a_round(self, after_starts: int) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.starts > after_starts and self.rounds_since_start)

    def run(self) -> None:
        recovering, end, kinds = False, time.monotonic() + self.options.seconds, []
        while self.done.total() < self.options.faults and time.monotonic() < end:
            time.sleep(self.random.uniform(0, 0.3 if recovering else 1))
            kinds = kinds or self.random.sample(self.options.kinds, len(self.options.kinds))
            self.soak.connect()
            kind, starts, began = kinds.pop(), self.starts, time.monotonic()
            try:
                getattr(self, kind)()
            except (IndexError, OSError, psutil.NoSuchProcess):  # its worker was lost already
                continue
            self.done[kind] += 1
            log(f"fault {self.done.total()}: {kind}")
            self.during_recovery += recovering
            if kind in INTERRUPTING and self.random.random() < OVERLAPPING_SHARE:
                recovering = True
                continue
            self.wait_for_a_round(starts)
            if kind == "kill" and not recovering:
                self.seconds_after_kill.append(time.monotonic() - began)
            recovering = False
        self.finished = True

    def _nanny(self) -> Any:
        cluster = self.soak.cluster
        present = set(cluster.scheduler.workers)
        nannies = cluster.workers.values()
        return self.random.choice([n for n in nannies if n.worker_address in present and n.pid])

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

        seconds = self.random.choice([0.5, 2]) * self.options.timeout
        self.soak.other.run(pause, seconds=seconds, workers=[self._nanny().worker_address])

    def restart(self) -> None:
        self.soak.other.restart(wait_for_workers=False)

    def lose_scheduler(self) -> None:
        self.soak.close()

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
            time.sleep(2)

    def fail_writes(self) -> None:
        """A folder takes the name of the checkpoint's draft, and the call is made to save."""
        draft = self.soak.checkpoints / "checkpoint.draft"
        draft.mkdir(parents=True)
        self.cancel()
        time.sleep(1)
        shutil.rmtree(draft, ignore_errors=True)

    def compete(self) -> None:
        """Another client's fit takes its turn on the workers."""
        with contextlib.suppress(GPUHistError):  # the fault before may end it
            matrix = dgh.DaskDMatrix(self.soak.other, *self.soak.arrays)
            params = {"device": "cuda" if self.options.nccl else "cpu"}
            dgh.train(self.soak.other, params | {"timeout": self.options.timeout}, matrix, 5)
