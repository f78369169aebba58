"""What the client and the scheduler spend on each partition, which must not grow with their number.

    python -m benchmarks.partitions --partitions 1000 10000

Partitions are tiny and have 200 categories each. The scheduler and one worker are processes of
their own. Times are CPU times, and memory is the growth of the peak resident size.
"""

import argparse
import contextlib
import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh

ROWS = 20
NAMES = pd.CategoricalDtype([f"name {number}" for number in range(200)])


def partition(number: int) -> pd.DataFrame:
    rng = np.random.default_rng(number)
    names = pd.Categorical.from_codes(rng.integers(0, 200, ROWS), dtype=NAMES)
    return pd.DataFrame({"x": rng.normal(size=ROWS), "name": names, "y": rng.normal(size=ROWS)})


def usage() -> np.ndarray:
    return np.array(
        [time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]
    )


def run_cluster(pipe: Connection) -> None:
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": loopback}
    dask.config.set({"distributed.worker.profile.enabled": False})  # it costs by the second
    with LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=50, **options) as cluster:
        pipe.send(cluster.scheduler_address)
        pipe.recv()


def measure(address: str, count: int) -> None:
    @contextlib.contextmanager
    def step(name: str) -> Iterator[None]:
        before = np.array([usage(), client.run_on_scheduler(usage)])
        yield
        spent = np.array([usage(), client.run_on_scheduler(usage)]) - before
        cells = " | ".join(f"{seconds:.2f} s, {mib:.0f} MiB" for seconds, mib in spent)
        print(f"| {name} | {count:,} | {cells} |", flush=True)

    def fit(partitions: int) -> Any:
        frame = dd.from_map(partition, range(partitions), meta=partition(0)[:0])
        matrix = dgh.DaskDMatrix(client, frame[["x", "name"]], frame["y"])
        return dgh.train(client, {"device": "cpu"}, matrix, 2)

    with Client(address) as client:
        fit(2)  # which does the imports
        model = gh.train({"device": "cpu"}, gh.DMatrix(np.eye(2), np.arange(2)), 1)
        rows = da.zeros((count * ROWS, 2), chunks=(ROWS, 2))
        with step("`inplace_predict(base_margin=)`: the graph"):
            dgh.inplace_predict(client, model, rows, base_margin=rows[:, 0])
        with step("A matrix and a fit"):
            fit(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--partitions", type=int, nargs="+", default=[1000, 10_000])
    context = multiprocessing.get_context("spawn")
    print("| Step | Partitions | Client | Scheduler |\n|---|---|---|---|", flush=True)
    for count in parser.parse_args().partitions:
        ours, theirs = context.Pipe()
        cluster = context.Process(target=run_cluster, args=(theirs,))
        cluster.start()
        try:
            with ProcessPoolExecutor(1, context) as fresh:
                fresh.submit(measure, ours.recv(), count).result()
        finally:
            ours.send(None)
            cluster.join()


if __name__ == "__main__":
    main()
