"""Does the service lose nothing when it is killed, and answer quickly while it is full and busy?

    python -m benchmarks.service_load [--jobs N] [--stored N] [--only kills|status]

First, 8 clients submit 200 small jobs while the service is killed three times with SIGKILL. Each
job must be stored once, succeed once, and give the model of an undisturbed run. Then status
requests are timed with 10,000 jobs stored and one training. Exits with 1 if a job is lost,
duplicated or wrong, or the 99th percentile is over 100 ms.
"""

import argparse
import contextlib
import io
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gpuhist_dist as gh
from gpuhist_dist.monitor import Update
from gpuhist_dist.service.client import ServiceClient, Unreachable
from gpuhist_dist.service.records import Importance, Result
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import Store

CLIENTS = 8
KILLS = 3
WORKERS = 2
IN_FLIGHT = 3  # jobs of one client, so that submitting goes on until after the last kill
ROUNDS = 5
REQUESTS = 1000
MAX_MILLISECONDS = 100


class Service:
    def __init__(self, folder: Path, workers: int) -> None:
        self._options = ["--state", folder / "state", "--data-root", folder, "--workers", workers]
        self._token, self._port = secrets.token_hex(), "0"

    def start(self) -> None:
        options = map(str, [*self._options, "--port", self._port])
        self.process = subprocess.Popen(
            [sys.executable, "-m", "gpuhist_dist.cli", "serve", *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"GPUHIST_TOKEN": self._token},
            text=True,
        )
        assert self.process.stdout
        self._url = self.process.stdout.readline().split()[-1]
        self._port = self._url.rpartition(":")[2]

    def client(self) -> ServiceClient:
        return ServiceClient(self._url, self._token)

    def __enter__(self) -> "Service":
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.process.terminate()
        self.process.wait()


def write_rows(path: Path, count: int, width: int) -> pa.Table:
    numbers = np.random.default_rng(0).normal(size=(width, count)).astype(np.float32)
    columns = {f"x{index}": column for index, column in enumerate(numbers)}
    rows = pa.table(columns | {"y": numbers[0] * numbers[1] + numbers[2]})
    pq.write_table(rows, path)
    return rows


def small_job(number: int) -> dict[str, Any]:
    """Each has its own seed, so a model that went to the wrong job would show."""
    params = {"seed": number, "subsample": 0.5, "max_depth": 3}
    named = {"name": f"job {number}", "data": "rows.parquet", "label": "y"}
    return named | {"rounds": ROUNDS, "params": params, "workers": 1}


def retrying(request: Callable[..., Any], *arguments: Any) -> Any:
    while True:
        with contextlib.suppress(Unreachable):
            return request(*arguments)
        time.sleep(0.2)


def survives_kills(folder: Path, n_jobs: int, workers: int) -> bool:
    rows = write_rows(folder / "rows.parquet", 1000, 5)
    accepted: dict[int, str] = {}

    def submit_share(first: int) -> None:
        client, in_flight = service.client(), []
        for number in range(first, n_jobs, CLIENTS):
            accepted[number] = retrying(client.submit, small_job(number), f"key {number}")["id"]
            in_flight.append(accepted[number])
            if len(in_flight) == IN_FLIGHT:
                retrying(lambda job: list(client.events(job, follow=True)), in_flight.pop(0))

    began = time.monotonic()
    with Service(folder, workers) as service, ThreadPoolExecutor(CLIENTS) as pool:
        shares = [pool.submit(submit_share, first) for first in range(CLIENTS)]
        for kill in range(1, KILLS + 1):
            while len(accepted) < n_jobs * kill // (KILLS + 1) and not all(
                s.done() for s in shares
            ):
                time.sleep(0.1)
            service.process.kill()
            service.process.wait()
            service.start()
        for share in shares:
            share.result()
        client = service.client()
        states = {
            job: [e.get("state") for e in client.events(job, True)] for job in accepted.values()
        }
        seconds = time.monotonic() - began
        stored = client.jobs()
        names = Counter(job["name"] for job in stored)
        lost = sum("succeeded" not in states[accepted[number]] for number in range(n_jobs))
        duplicated = sum(count - 1 for count in names.values())
        duplicated += sum(seen.count("succeeded") > 1 for seen in states.values())
        matrix, wrong = gh.DMatrix(rows.drop_columns("y"), rows["y"].to_numpy()), 0
        for number, job in accepted.items():
            if "succeeded" in states[job]:
                client.download(job, "model", model := io.BytesIO())
                expected = gh.train(small_job(number)["params"], matrix, ROUNDS)
                wrong += model.getvalue() != expected.save_raw("json")
    print(
        f"{n_jobs} jobs from {CLIENTS} clients, {KILLS} kills, {seconds:.0f} s: {lost} lost, "
        f"{duplicated} duplicated, {wrong} wrong models; "
        f"{sum(job['restarts'] for job in stored)} were interrupted and resumed"
    )
    return not (lost or duplicated or wrong)


def fill_store(folder: StateFolder, count: int) -> list[str]:
    """Finished jobs, written through the store as the service would, but not trained."""
    shares = [Importance(feature=f"x{index}", share=0.05) for index in range(20)]
    result = Result(file=None, out=None, rows=1, rounds=ROUNDS, objective="", importances=shares)
    with folder.locked(), contextlib.closing(Store(folder.database)) as store:
        for number in range(count):
            job, _ = store.add(small_job(number) | {"kind": "train"}, f"key {number}", 1)
            store.start(job.id, 1)
            history = {"train": {"rmse": [1.0] * ROUNDS}}
            store.advance(job.id, Update("advance", done=ROUNDS, total=ROUNDS, history=history))
            store.finish(job.id, "succeeded", None, result, {"train": {"rmse": 1.0}})
        return store.ids("succeeded")


def answers_quickly(folder: Path, n_stored: int, workers: int) -> bool:
    write_rows(folder / "rows.parquet", 200_000, 20)
    stored = fill_store(StateFolder(folder / "state"), n_stored)
    with Service(folder, workers) as service:
        client = service.client()
        training = client.submit({"data": "rows.parquet", "label": "y", "rounds": 10**6})["id"]
        next(event for event in client.events(training, follow=True) if event.get("done"))
        first = client.job(training)["progress"]["done"]
        requests = {
            "the running job": lambda: client.job(training),
            "a stored job": lambda: client.job(random.choice(stored)),
            "a page of 50": lambda: client.jobs(limit=50),
        }
        worst = 0.0
        for name, request in requests.items():
            milliseconds = []
            for _ in range(REQUESTS):
                began = time.perf_counter()
                request()
                milliseconds.append(1000 * (time.perf_counter() - began))
            median, tail = np.percentile(milliseconds, [50, 99])
            worst = max(worst, tail)
            print(f"{name:<16} median {median:5.1f} ms   99th percentile {tail:5.1f} ms")
        job = client.job(training)
    rounds = job["progress"]["done"] - first
    print(f"{len(stored):,} jobs were stored, and one trained {rounds:,} rounds meanwhile")
    return worst < MAX_MILLISECONDS and job["state"] == "running" and rounds > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--stored", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=WORKERS)
    parser.add_argument("--only", choices=["kills", "status"])
    options = parser.parse_args()
    parts = {"kills": (survives_kills, options.jobs), "status": (answers_quickly, options.stored)}
    passed = True
    for name, (measure, count) in parts.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                passed &= measure(Path(folder), count, options.workers)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
