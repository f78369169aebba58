"""Train again and again on CPU workers that are killed, frozen and added at random moments.

    python -m benchmarks.soak --faults 50 --seed 0

Every fit must end, with the bytes and the history of an undisturbed one-process run.
"""

import argparse
import collections
import contextlib
import faulthandler
import multiprocessing
import random
import statistics
import threading
import time
import warnings

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist.dask.cluster.local import LOOPBACK
from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.monitor import Monitor, Update

PARAMS = {"device": "cpu", "max_depth": 4, "subsample": 0.8, "colsample_bynode": 0.7}
ROUNDS = 150
MIN_WORKERS, MAX_WORKERS = 2, 4
HANG_SECONDS = 180
# This share of the faults does not wait for training to run again after the one before.
OVERLAPPING_SHARE = 0.25


class FaultInjector(threading.Thread):
    def __init__(self, client: Client, faults: int, seed: int) -> None:
        super().__init__(daemon=True)
        self.cluster, self.faults, self.random = client.cluster, faults, random.Random(seed)
        self.done: collections.Counter[str] = collections.Counter()
        self.seconds_after_kill: list[float] = []
        self.starts = self.rounds_since_start = 0
        self.changed = threading.Condition()

    def on_update(self, update: Update) -> None:
        if update.kind == "start":
            self.on_start()
        elif update.kind == "advance":
            self.on_round()

    def on_start(self) -> None:
        with self.changed:
            self.starts, self.rounds_since_start = self.starts + 1, 0

    def on_round(self) -> None:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        with self.changed:
            self.rounds_since_start += 1
            self.changed.notify()

    def run(self) -> None:
        undisturbed = True
        while self.done.total() < self.faults:
            time.sleep(self.random.uniform(0, 1.5))
            kind = self.random.choice(["kill", "kill", "freeze", "add"])
            starts, began = self.starts, time.monotonic()
            if not self.inject(kind):
                continue
            self.done[kind] += 1
            if kind == "add":
                continue
            if self.random.random() < OVERLAPPING_SHARE:
                undisturbed = False
                continue
            with self.changed:
                while not (self.starts > starts and self.rounds_since_start):
                    self.changed.wait()
            if kind == "kill" and undisturbed:
                self.seconds_after_kill.append(time.monotonic() - began)
            undisturbed = True

    def inject(self, kind: str) -> bool:
        cluster = self.cluster
        if kind == "add":
            if len(cluster.worker_spec) == MAX_WORKERS:
                cluster.sync(cluster.scale_down, list(cluster.worker_spec)[MIN_WORKERS:])
            cluster.scale(len(cluster.worker_spec) + 1)
            return True
        present = set(cluster.scheduler.workers)
        nannies = [each for each in cluster.workers.values() if each.worker_address in present]
        with contextlib.suppress(psutil.NoSuchProcess):
            if nannies and (pid := self.random.choice(nannies).pid):
                process = psutil.Process(pid)
                process.kill() if kind == "kill" else process.suspend()
                return True
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=4)
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    X = rng.normal(size=(20_000, 10)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + rng.normal(size=len(X))
    local, history = gh.DMatrix(X, y), {}
    booster = gh.train(
        PARAMS, local, ROUNDS, evals=[(local, "train")], evals_result=history, verbose_eval=False
    )
    params = PARAMS | {"timeout": options.timeout, "max_restarts": options.faults * 2}

    # New workers are forked with their imports done; they still load their own kernels.
    multiprocessing.set_forkserver_preload(["gpuhist_dist.dask", "gpuhist_dist.backend.cpu"])
    multiprocessing.get_context("forkserver").Process().start()
    dask.config.set(
        {
            "distributed.worker.multiprocessing-method": "forkserver",
            "distributed.deploy.lost-worker-timeout": "1h",
            "distributed.scheduler.allowed-failures": options.faults,
        }
    )
    began, fits = time.monotonic(), 0
    cluster = LocalCluster(n_workers=3, threads_per_worker=1, **LOOPBACK | {"silence_logs": 60})
    with cluster, Client(cluster) as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPUHistWarning)
        injector = FaultInjector(client, options.faults, options.seed)
        matrix = dgh.DaskDMatrix(client, da.from_array(X, (3000, -1)), da.from_array(y, 4100))
        with Monitor(injector.on_update):
            while fits < 2 or injector.is_alive():
                evals = [(matrix, "train")]
                out = dgh.train(client, params, matrix, ROUNDS, evals=evals, verbose_eval=False)
                if (out["booster"].save_raw(), out["history"]) != (booster.save_raw(), history):
                    raise SystemExit(f"fit {fits} differs from the undisturbed run")
                fits += 1
                if fits == 1:
                    injector.start()
    faulthandler.cancel_dump_traceback_later()

    if injector.done.total() < options.faults:
        raise SystemExit("the faults stopped early")
    restarts = sum(each.category is GPUHistWarning for each in caught)
    print(f"faults: {dict(injector.done)}, in {time.monotonic() - began:.0f} s")
    print(f"{fits} fits and {restarts} restarts; every fit gave the same bytes and history")
    if seconds := injector.seconds_after_kill:
        print(
            f"from a kill to the next finished round: median {statistics.median(seconds):.1f} s, "
            f"longest {max(seconds):.1f} s, of {len(seconds)}"
        )


if __name__ == "__main__":
    main()
