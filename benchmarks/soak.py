"""Train again and again on real workers, while faults of every kind come at random moments.

    python -m benchmarks.soak --faults 1000 --seed 0
    python -m benchmarks.soak --keep-cluster  # one worker and the scheduler outlive every fault
    python -m benchmarks.soak --faults 10 --nccl --workers 2 --timeout 10  # ranks share one GPU

No call may hang or lose a round. One that fails must carry the model so far, and is made again to
resume. Every fit must end with the bytes and the history of an undisturbed one-process run.
"""

import argparse
import asyncio
import collections
import ctypes
import faulthandler
import gc
import re
import statistics
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from dask.utils import key_split
from distributed import KilledWorker
from distributed.core import ConnectionPool

import gpuhist_dist as gh
from benchmarks.soak_faults import (
    FAULTS,
    HANG_SECONDS,
    PARAMS,
    FaultInjector,
    SoakCluster,
    log,
    start_fork_server,
)
from gpuhist_dist import dask as dgh
from gpuhist_dist.errors import CollectiveError, GPUHistWarning, StorageError, TrainingStopped
from gpuhist_dist.monitor import Monitor, Update

EXPECTED_ERRORS = (CollectiveError, KilledWorker, OSError, StorageError, TrainingStopped)
NAMES = r" tcp:\S+| \(.*?\)|(?<=rank) \d+"  # of workers and ranks, in a warning
USAGE = "threads, sockets, MiB, thousands of Python objects"
# From the end of the first stage, in which caches fill and code is loaded, to the end of the last.
MAX_GROWTH = (4, 8, 16, 20)


def usage() -> tuple[int, ...]:
    process = psutil.Process()
    sockets = len(process.net_connections("all"))
    mebibytes, objects = process.memory_info().rss >> 20, sys.getallocatedblocks() // 1000
    return threading.active_count(), sockets, mebibytes, objects


async def usage_at_rest() -> tuple[int, ...]:
    """Dask keeps as many idle connections as were ever in use at once. They are counted apart."""
    pools = list(ConnectionPool._instances)
    idle = [each for pool in pools for some in pool.available.values() for each in some]
    for connection in idle:
        connection.abort()
    await asyncio.sleep(0.5)
    key_split.cache_clear()  # Dask's, of the last 100,000 tasks
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or memory that is free would count
    return *usage(), len(idle)


class Soak:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        rng = np.random.default_rng(options.seed)
        X = rng.normal(size=(5000, 10)).astype(np.float32)
        y = X[:, 0] * X[:, 1] + rng.normal(size=len(X))
        params = PARAMS | {"device": "cuda" if options.nccl else "cpu"}
        local, self.history = gh.DMatrix(X, y), {}
        scored = {"evals": [(local, "train")], "evals_result": self.history, "verbose_eval": False}
        self.booster = gh.train(params, local, options.rounds, **scored)
        self.params = params | {"timeout": options.timeout, "max_restarts": 5}
        self.params |= {"collective": "nccl" if options.nccl else "tcp"}
        self.cluster = SoakCluster(X, y, folder, options.workers)
        self.injector = FaultInjector(self.cluster, options, self.rival_fit)
        self.fits, self.rival_fits, self.errors = 0, 0, collections.Counter[str]()
        self.restarts, self.faulty = collections.Counter[str](), False
        self.rounds, self.saved_rounds = 0, 0  # of this fit: that arrived, and are surely saved

    def on_update(self, update: Update) -> None:
        if update.kind == "start":
            if update.done < self.saved_rounds:
                raise SystemExit(f"round {self.saved_rounds} is lost: it resumed at {update.done}")
            self.injector.on_start()
        elif update.kind == "advance":
            if update.done != self.rounds + 1:
                raise SystemExit(f"round {update.done} came after round {self.rounds}")
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            self.injector.on_round()
        if update.kind in ("start", "advance"):
            self.rounds = self.saved_rounds = update.done

    def fit(self) -> None:
        self.rounds = self.saved_rounds = 0
        checkpoints = self.cluster.new_checkpoint_dir()
        while (out := self.call(self.params | {"checkpoint_dir": checkpoints})) is None:
            time.sleep(0.2)
        if (out["booster"].save_raw(), out["history"]) != (self.booster.save_raw(), self.history):
            raise SystemExit(f"fit {self.fits} differs from the undisturbed run")
        log(f"fit {self.fits} has the undisturbed bytes; {USAGE}: {usage()}")
        self.fits += 1

    def fit_under_faults(self, total: int, seconds: float) -> None:
        self.faulty = True
        injecting = Future[None]()

        def inject() -> None:
            try:
                injecting.set_result(self.injector.run(total, seconds))
            except BaseException as error:
                injecting.set_exception(error)

        # A daemon, since it waits for rounds that never come once a check has failed.
        threading.Thread(target=inject, daemon=True).start()
        count, counted_at = -1, 0.0
        while not injecting.done():
            if count != self.injector.done.total():
                count, counted_at = self.injector.done.total(), time.monotonic()
            elif time.monotonic() - counted_at > HANG_SECONDS:
                faulthandler.dump_traceback()
                raise SystemExit(f"fits go on, but fault {count + 1} does not come")
            self.fit()
        injecting.result()

    def count_restart(self, warning: Warning | str, *origin: Any) -> None:
        if "training goes on" in str(warning):
            self.restarts[re.sub(NAMES, "", str(warning).partition(";")[0])] += 1

    def rival_fit(self) -> None:
        """It has no checkpoints, and is not made again after an error."""
        client, rounds = self.cluster.other, self.booster.num_boosted_rounds()
        try:
            matrix = dgh.DaskDMatrix(client, *self.cluster.arrays)
            booster = dgh.train(client, self.params, matrix, rounds)["booster"]
        except EXPECTED_ERRORS as error:
            log(f"the other client's fit failed: {error!r}")
            return
        if booster.save_raw() != self.booster.save_raw():
            raise SystemExit("the other client's fit differs from the undisturbed run")
        self.rival_fits += 1

    def call(self, params: dict[str, Any]) -> Any:
        client, matrix = self.cluster.connect()
        starts = self.injector.starts
        try:
            with Monitor(self.on_update) as self.injector.monitor:
                evals, rounds = [(matrix, "train")], self.booster.num_boosted_rounds()
                return dgh.train(client, params, matrix, rounds, evals=evals, verbose_eval=False)
        except EXPECTED_ERRORS as error:
            log(f"the call failed: {error!r}")
            if not self.faulty:  # no fault can be the cause
                raise
            self.errors[type(error).__name__] += 1
            if self.injector.starts > starts and self.rounds:
                if error.booster.save_raw() != self.booster[: self.rounds].save_raw():
                    raise SystemExit(
                        f"{error!r} lacks the model of {self.rounds} rounds"
                    ) from error
                if "resumes from there" not in str(error.__notes__):  # its checkpoint failed
                    self.saved_rounds = 0
            return None

    def settled_usage(self) -> np.ndarray:
        """Of this process, which is client and scheduler, and the most of any worker."""
        client = self.cluster.settle()
        self.fit()
        self.cluster.end_stray_workers()
        time.sleep(1.5)  # for the ranks' last polls to end
        of_workers = np.max(list(client.run(usage_at_rest).values()), axis=0)
        return np.array([client.sync(usage_at_rest), of_workers])

    def report(self, seconds: float) -> None:
        injector = self.injector
        print(f"{injector.done.total()} faults in {seconds:.0f} s, ", end="")
        print(f"{injector.during_recovery} of them during recovery: {dict(injector.done)}")
        print(f"{self.fits} fits, and {self.rival_fits} of another client")
        print(f"{self.restarts.total()} restarts: {dict(self.restarts)}")
        print(f"{self.errors.total()} failed calls: {dict(self.errors)}")
        print("no round was lost, and every fit gave the same bytes and history")
        if times := injector.seconds_after_kill:
            middle, most = statistics.median(times), max(times)
            print(f"from a kill to the next round: median {middle:.1f} s, longest {most:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--keep-cluster", action="store_true", help="so that a leak adds up")
    parser.add_argument("--seconds", type=float, default=np.inf, help="for the faults, at most")
    parser.add_argument("--stages", type=int, default=4, help="each ends in a measure of usage")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=4)
    parser.add_argument("--nccl", action="store_true")
    options = parser.parse_args()
    if options.keep_cluster:
        options.kinds = [k for k in options.kinds if k not in ("restart", "lose_scheduler")]

    start_fork_server(options.nccl)
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    with tempfile.TemporaryDirectory() as folder:
        soak, measures, began = Soak(options, Path(folder)), [], time.monotonic()
        warnings.simplefilter("always", GPUHistWarning)
        warnings.showwarning = soak.count_restart
        try:
            for stage in range(options.stages + 1):
                if stage:
                    total = options.faults * stage // options.stages
                    soak.fit_under_faults(total, options.seconds / options.stages)
                measures.append(soak.settled_usage())
                print(f"{USAGE} and idle connections after {soak.injector.done.total()} faults:")
                print("  client and scheduler {}, a worker {}".format(*measures[-1]), flush=True)
        finally:
            soak.cluster.close()
    soak.report(time.monotonic() - began)
    if ((measures[-1] - measures[options.stages > 1])[:, :-1] > MAX_GROWTH).any():
        threads = [thread.name for thread in threading.enumerate()]
        raise SystemExit(f"that is a growth of more than {MAX_GROWTH}; threads left: {threads}")


if __name__ == "__main__":
    main()
