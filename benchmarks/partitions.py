"""What the client and the scheduler spend on each partition, which must not grow with their number.

    python -m benchmarks.partitions --partitions 1000 10000

Partitions are tiny and have 200 categories each. The scheduler and one worker are processes of
their own. Times are CPU times, and memory is the growth of the peak resident size.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh

ROWS = 20
NAMES = pd.CategoricalDtype([f"name {number}" for number in range(200)])
FEATURES = ["x", "name"]
PARAMS = {"device": "cpu"}
# These cost by the second, and not by the partition.
IDLE_CHEAPLY = {
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}

Step = Callable[[str], contextlib.AbstractContextManager[Any]]


def partition(number: int) -> pd.DataFrame:
    rng = np.random.default_rng(number)
    names = pd.Categorical.from_codes(rng.integers(0, 200, ROWS), dtype=NAMES)
    return pd.DataFrame({"x": rng.normal(size=ROWS), "name": names, "y": rng.normal(size=ROWS)})


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def usage() -> np.ndarray:
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return np.array([time.process_time(), int(peak_kib) / 1024])


def run_cluster(pipe: Connection) -> None:
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": loopback}
    dask.config.set(IDLE_CHEAPLY)
    with LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=50, **options) as cluster:
        pipe.send(cluster.scheduler_address)
        pipe.recv()


def frame_of(count: int) -> Any:
    return dd.from_map(partition, range(count), meta=partition(0)[:0])


def on_arrays(client: Client, count: int, step: Step) -> None:
    model = gh.train(PARAMS, gh.DMatrix(np.eye(2), np.arange(2)), 1)
    rows = da.zeros((count * ROWS, 2), chunks=(ROWS, 2))
    with step("Arrays: `inplace_predict(base_margin=)`, its graph"):
        lazy = dgh.inplace_predict(client, model, rows, base_margin=rows[:, 0])
    with step("Arrays: computing that"):
        wait(client.persist(lazy))


def on_frames(client: Client, count: int, step: Step) -> None:
    frame = frame_of(count)
    with step("Frames: a matrix and a fit"):
        matrix = dgh.DaskDMatrix(client, frame[FEATURES], frame["y"])
        model = dgh.train(client, PARAMS, matrix, 2)
    with step("Frames: `predict` of that matrix"):
        wait(client.persist(dgh.predict(client, model, matrix)))
    del matrix
    with step("Frames: `predict`"):
        wait(client.persist(dgh.predict(client, model, frame)))


def with_margins(client: Client, count: int, step: Step) -> None:
    frame, some = frame_of(count), pd.concat(map(partition, range(100)), ignore_index=True)
    model = gh.train(PARAMS, gh.DMatrix(some[FEATURES], some["y"]), 1)
    with step("Frames: `inplace_predict(base_margin=)`"):
        wait(client.persist(dgh.inplace_predict(client, model, frame, base_margin=frame["y"])))


def with_a_classifier(client: Client, count: int, step: Step) -> None:
    rows = da.random.default_rng(0).normal(size=(count * ROWS, 2), chunks=(ROWS, 2))
    with step("Arrays: a classifier's `fit`"):
        dgh.DaskXGBClassifier(n_estimators=2, **PARAMS).fit(rows, rows[:, 0] > 0)


def on_files(client: Client, count: int, step: Step) -> None:
    with tempfile.TemporaryDirectory() as folder:
        partition(0).to_parquet(first := Path(folder, "0.parquet"))
        for number in range(1, count):
            shutil.copy(first, Path(folder, f"{number}.parquet"))
        with step("Files: a matrix and a fit"):
            matrix = dgh.DaskDMatrix.from_files(client, folder, "y")
            model = dgh.train(client, PARAMS, matrix, 2)
        with step("Files: `predict` of that matrix"):
            wait(client.persist(dgh.predict(client, model, matrix)))


CASES = {
    "arrays": on_arrays,
    "classifier": with_a_classifier,
    "frames": on_frames,
    "margins": with_margins,
    "files": on_files,
}


def measure(address: str, case: str, count: int) -> None:
    @contextlib.contextmanager
    def step(name: str) -> Iterator[None]:
        client.run_on_scheduler(reset_peak)
        reset_peak()
        before = np.array([usage(), client.run_on_scheduler(usage)])
        yield
        spent = np.array([usage(), client.run_on_scheduler(usage)]) - before
        cells = " | ".join(f"{seconds:.2f} s, {mib:.0f} MiB" for seconds, mib in spent)
        print(f"| {name} | {count:,} | {cells} |", flush=True)

    with dask.config.set(IDLE_CHEAPLY), Client(address) as client:
        CASES[case](client, 2, contextlib.nullcontext)  # which does the imports
        CASES[case](client, count, step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--partitions", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options, context = parser.parse_args(), multiprocessing.get_context("spawn")
    print("| Step | Partitions | Client | Scheduler |\n|---|---|---|---|", flush=True)
    for case, count in itertools.product(options.cases, options.partitions):
        ours, theirs = context.Pipe()
        cluster = context.Process(target=run_cluster, args=(theirs,))
        cluster.start()
        try:
            with ProcessPoolExecutor(1, context) as fresh:
                fresh.submit(measure, ours.recv(), case, count).result()
        finally:
            ours.send(None)
            cluster.join()


if __name__ == "__main__":
    main()
