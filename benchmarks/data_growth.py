"""Does a job on files grow in step with its rows, while the client stays the same size?

    python -m benchmarks.data_growth [--rows N] [--workers N]

Trains on CSV and on Parquet, at N rows and at ten times as many, each on a fresh local cluster
with a fresh client. Exits with 1 if time or worker memory grows more than elevenfold, or the
client's memory by more than a tenth.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from gpuhist_dist.dask.cluster.local import local_cluster
from gpuhist_dist.jobs.runner import run_job
from gpuhist_dist.jobs.spec import parse_job

MAX_GROWTH = 11
MAX_CLIENT_GROWTH = 1.1
ROUNDS = 10
WARM_UP_ROWS = 40_000
SAMPLE_SECONDS = 0.02
MIB = 2**20


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of the workers and the client; other load on the machine moves it less
    worker_bytes: int  # the peak of all workers together, above what they held when idle
    client_bytes: int  # the peak of the client, with the scheduler that runs in it


def some_rows(count: int, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(10, count)).round(3)
    places = random.integers(0, 200, count)
    columns = {f"x{index}": pa.array(row, mask=row > 2) for index, row in enumerate(numbers)}
    label = numbers[0] * numbers[1] + places % 3 + random.normal(size=count)
    return pa.table({**columns, "place": np.char.add("p", places.astype(str)), "y": label.round(3)})


def write_data(folder: Path, form: str, rows: int, times: int) -> Path:
    """One CSV file, or a folder of Parquet files."""
    path = folder / f"{rows}x{times}.{form}"
    tables = (some_rows(rows, seed) for seed in range(times))
    if form == "csv":
        with csv.CSVWriter(path, some_rows(1, 0).schema) as writer:
            for table in tables:
                writer.write_table(table)
    else:
        path.mkdir()
        for number, table in enumerate(tables):
            pq.write_table(table, path / f"part.{number}.parquet")
    return path


@contextmanager
def peaks(groups: list[list[psutil.Process]]) -> Iterator[list[int]]:
    """The most resident memory that each group of processes has at once."""
    highest, done = [0] * len(groups), threading.Event()

    def watch() -> None:
        while not done.wait(SAMPLE_SECONDS):
            highest[:] = map(max, highest, map(resident, groups))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield highest
    finally:
        done.set()
        watcher.join()


def resident(processes: list[psutil.Process]) -> int:
    return sum(process.memory_info().rss for process in processes)


def cpu_time(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(data: Path, warm_up: Path, workers: int | None) -> Cost:
    fields = {"label": "y", "rounds": ROUNDS, "out": str(data.parent / "model.json")}
    with local_cluster(workers) as client:
        for _ in range(3):  # until every worker has probably loaded the readers and the kernels
            run_job(parse_job({"data": str(warm_up), **fields}), client)
        processes = [psutil.Process(pid) for pid in client.run(process_id).values()]
        everyone = [*processes, psutil.Process()]
        idle, used = resident(processes), cpu_time(everyone)
        with peaks([processes, [psutil.Process()]]) as highest:
            began = time.perf_counter()
            run_job(parse_job({"data": str(data), **fields}), client)
            seconds = time.perf_counter() - began
        used = cpu_time(everyone) - used
    return Cost(seconds, used, highest[0] - idle, highest[1])


def process_id() -> int:
    return psutil.Process().pid


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    within = True
    print("format         rows  seconds    CPU s  workers MiB  client MiB")
    for form in ("csv", "parquet"):
        costs = []
        for times in (1, 10):
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh,
            ):
                data = write_data(Path(folder), form, options.rows, times)
                warm_up = write_data(Path(folder), form, WARM_UP_ROWS // 4, 4)
                cost = fresh.submit(measure, data, warm_up, options.workers).result()
            costs.append(cost)
            print(
                f"{form:8} {options.rows * times:10,} {cost.seconds:8.1f} {cost.cpu_seconds:8.1f} "
                f"{cost.worker_bytes / MIB:12.0f} {cost.client_bytes / MIB:11.0f}"
            )
        duration, cpu, workers, client = np.divide(costs[1], costs[0])
        print(f"{form:8}     growth {duration:7.1f}x {cpu:7.1f}x {workers:11.1f}x {client:10.2f}x")
        within &= max(duration, workers) <= MAX_GROWTH and client <= MAX_CLIENT_GROWTH
    raise SystemExit(0 if within else 1)


if __name__ == "__main__":
    main()
