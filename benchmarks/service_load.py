"""Does the service lose nothing when it is killed, and answer quickly while it is full and busy?

    python -m benchmarks.service_load [--jobs N] [--stored N] [--pages N] [--only kills|status]

First, 20 users submit 500 small jobs of three priorities, while the service is killed five times
with SIGKILL. Each job must be stored once under its owner, succeed once, and give the model of an
undisturbed run. Then searches and status requests are timed with 100,000 jobs stored, 1,000
waiting, one training, one more submitted or cancelled each second, and 100 pages open. Exits with 1
if a job is lost, doubled or changed, a page misses a change, or a 99th percentile is over 100 ms.
"""

import argparse
import asyncio
import contextlib
import functools
import io
import itertools
import json
import multiprocessing
import os
import random
import secrets
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gpuhist_dist as gh
from gpuhist_dist.client import Client, RemoteJob
from gpuhist_dist.client.connection import through_outage
from gpuhist_dist.monitor import Update
from gpuhist_dist.service.records import Importance, Result
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import Store, Submission
from gpuhist_dist.service.users import UserFile

USERS = [f"user{number}" for number in range(20)]
KILLS = 5
IN_FLIGHT = 2  # jobs of one user, so that submitting goes on until after the last kill
ROUNDS = 5
WAITING = 1000
# As in the page's live.js: the least time between two fetches of the list, and the longest delay.
PAGE_REFRESH_SECONDS = 2
PAGE_DELAY_SECONDS = 1.5
MAX_MILLISECONDS = 100


class Service:
    def __init__(self, folder: Path, workers: int) -> None:
        self._options = ["--state", folder / "state", "--data-root", folder, "--workers", workers]
        self._options += ["--max-queued", 2 * WAITING]
        self.token, self._port = secrets.token_hex(), "0"
        users = UserFile(StateFolder(folder / "state").users_file)
        self._tokens = {user: users.create(user, "user") for user in USERS}

    def start(self) -> None:
        options = map(str, [*self._options, "--port", self._port])
        self.process = subprocess.Popen(
            [sys.executable, "-m", "gpuhist_dist.cli", "serve", *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"GPUHIST_TOKEN": self.token},
            text=True,
        )
        assert self.process.stdout
        self.url = self.process.stdout.readline().split()[-1]
        self._port = self.url.rpartition(":")[2]

    def client(self, user: str) -> Client:
        return Client(self.url, self._tokens[user])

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
    return named | {"rounds": ROUNDS, "params": params, "workers": 1, "priority": number % 3}


def survives_kills(folder: Path, options: argparse.Namespace) -> bool:
    rows, n_jobs = write_rows(folder / "rows.parquet", 1000, 5), options.jobs
    accepted: dict[int, RemoteJob] = {}

    def submit_share(first: int) -> None:
        client, in_flight = service.client(USERS[first]), []
        for number in range(first, n_jobs, len(USERS)):
            submit = functools.partial(client.submit, small_job(number), f"key {number}")
            accepted[number] = through_outage(submit)
            in_flight.append(accepted[number])
            if len(in_flight) == IN_FLIGHT:
                in_flight.pop(0).wait(progress=False)
        for job in in_flight:
            job.wait(progress=False)

    began = time.monotonic()
    with Service(folder, options.workers) as service, ThreadPoolExecutor(len(USERS)) as pool:
        shares = [pool.submit(submit_share, first) for first in range(len(USERS))]
        for kill in range(1, KILLS + 1):
            due = n_jobs * kill // (KILLS + 1)
            while len(accepted) < due and not all(share.done() for share in shares):
                time.sleep(0.1)
            time.sleep(random.random())  # so that it meets jobs at any stage
            service.process.kill()
            service.process.wait()
            service.start()
        for share in shares:
            share.result()
        seconds = time.monotonic() - began
        stored = [job.record for job in service.client(USERS[0]).list()]
        doubled = len(stored) - len({job["name"] for job in stored})
        matrix, lost, changed = gh.DMatrix(rows.drop_columns("y"), rows["y"].to_numpy()), 0, 0
        for number, job in accepted.items():
            successes = Counter(event.get("state") for event in job.events())["succeeded"]
            lost, doubled = lost + (not successes), doubled + (successes > 1)
            if successes:
                job.download(model := io.BytesIO())
                expected = gh.train(small_job(number)["params"], matrix, ROUNDS).save_raw("json")
                owner = USERS[number % len(USERS)]
                changed += (model.getvalue(), job.record["owner"]) != (expected, owner)
    print(
        f"{n_jobs} jobs from {len(USERS)} users, {KILLS} kills, {seconds:.0f} s: {lost} lost, "
        f"{doubled} doubled, {changed} changed; {sum(job['restarts'] for job in stored)} restarts "
        f"and {sum(job['suspensions'] for job in stored)} suspensions"
    )
    return not (lost or doubled or changed)


def fill_store(folder: StateFolder, count: int) -> list[str]:
    """Jobs that have finished, without being trained, and some that wait.

    Each user's first job goes through the store as in the service, and the others are its copies.
    """
    shares = [Importance(feature=f"x{index}", share=0.05) for index in range(20)]
    result = Result(file=None, out=None, rows=1, rounds=ROUNDS, objective="", importances=shares)
    with folder.locked(), contextlib.closing(Store(folder.database)) as store:
        for number, user in enumerate(USERS):
            job, _ = store.add(Submission(small_job(number) | {"kind": "train"}, user), 1)
            metric = ("rmse", "mae")[number % 2]
            history = {"valid": {metric: [1.0] * ROUNDS}}
            store.start(job.id, 1)
            store.advance(job.id, Update("advance", done=ROUNDS, total=ROUNDS, history=history))
            store.finish(job.id, "succeeded", None, result, {"valid": {metric: 1.0}})
        with contextlib.closing(sqlite3.connect(folder.database)) as database, database:
            database.row_factory = sqlite3.Row
            originals = list(map(dict, database.execute("SELECT * FROM jobs")))
            copies = map(_copy, itertools.cycle(originals), range(len(USERS), count))
            marks = ", ".join(f":{column}" for column in originals[0])
            database.executemany(f"INSERT INTO jobs VALUES ({marks})", copies)
        for number in range(WAITING):
            fields = small_job(number) | {"kind": "train"}
            store.add(Submission(fields, USERS[number % len(USERS)]), WAITING)
        return store.ids("succeeded")


def _copy(row: dict[str, Any], number: int) -> dict[str, Any]:
    name, score = f"nightly arrival delay, trial {number}", random.random()
    return row | {
        "number": None,
        "id": secrets.token_hex(8),
        "name": name,
        "folded_name": name,
        "metrics": row["metrics"].replace("1.0", repr(score)),
        "score_order": score,
    }


def open_pages(url: str, token: str, count: int, parent: Connection) -> None:
    """Each makes the requests of the web page, in a browser of its own that shows the list."""
    seen: list[set[str]] = [set() for _ in range(count)]
    silences, trusted = [0.0] * count, ssl.create_default_context()

    async def page(number: int, connected: asyncio.Event) -> None:
        changed, headers = asyncio.Event(), {"Authorization": f"Bearer {token}"}

        async def refresh() -> None:
            while True:
                if not changed.is_set():
                    await changed.wait()
                    await asyncio.sleep(PAGE_DELAY_SECONDS * random.random())
                changed.clear()
                (await http.get("/v1/jobs")).raise_for_status()
                await asyncio.sleep(PAGE_REFRESH_SECONDS * random.uniform(1, 1.5))

        await asyncio.sleep(PAGE_REFRESH_SECONDS * random.random())
        async with (
            httpx.AsyncClient(base_url=url, headers=headers, timeout=60, verify=trusted) as http,
            http.stream("GET", "/v1/events") as response,
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(refresh())
            connected.set()
            heard = time.monotonic()
            async for line in response.aiter_lines():
                before, heard = heard, time.monotonic()
                silences[number] = max(silences[number], heard - before)
                if line == "event: changed":
                    changed.set()
                elif line.startswith('data: {"id"'):
                    seen[number].add(json.loads(line[6:])["id"])

    async def run() -> None:
        connected = [asyncio.Event() for _ in range(count)]
        tasks = [asyncio.create_task(page(*each)) for each in enumerate(connected)]
        await asyncio.wait_for(asyncio.gather(*(each.wait() for each in connected)), 60)
        parent.send("open")
        await asyncio.to_thread(parent.recv)
        open_now = [jobs for jobs, task in zip(seen, tasks, strict=True) if not task.done()]
        parent.send((open_now, max(silences, default=0)))

    asyncio.run(run())


def answers_quickly(folder: Path, options: argparse.Namespace) -> bool:
    write_rows(folder / "rows.parquet", 200_000, 20)
    stored = fill_store(StateFolder(folder / "state"), options.stored)
    added: list[str] = []
    finished = threading.Event()

    def submit_and_cancel() -> None:
        client = service.client(USERS[1])
        while not finished.wait(1):
            added.append((job := client.submit(small_job(0))).id)
            finished.wait(1)
            job.cancel()

    with Service(folder, options.workers) as service, ThreadPoolExecutor(1) as pool:
        client = service.client(USERS[0])
        endless = {"data": "rows.parquet", "label": "y", "rounds": 10**6, "priority": 100}
        training = client.submit(endless | {"params": {"nthread": 1}})
        next(event for event in training.events(follow=True) if event.get("done"))
        pages, theirs = multiprocessing.Pipe()
        arguments = (service.url, service.token, options.pages, theirs)
        multiprocessing.get_context("spawn").Process(target=open_pages, args=arguments).start()
        theirs.close()
        pages.recv()
        first, changes = (
            training.refresh().record["progress"]["done"],
            pool.submit(submit_and_cancel),
        )
        page = functools.partial(client.list, limit=50)
        requests: dict[str, Callable[[], Any]] = {
            "the running job": training.refresh,
            "a stored job": lambda: client.get(random.choice(stored)),
            "the newest 50": page,
            "50 waiting jobs": lambda: page("queued"),
            "by owner": lambda: page("succeeded", owner=random.choice(USERS)),
            "by a rare name": lambda: page(name=f"TRIAL {random.randrange(len(stored))}"),
            "the best 50": lambda: page(sort="score", metric="mae"),
            "the best, no match": lambda: page(sort="score", name="nightly departure"),
        }
        milliseconds, end = defaultdict(list), time.monotonic() + options.seconds
        try:
            while time.monotonic() < end:
                for name, request in requests.items():
                    began = time.perf_counter()
                    request()
                    milliseconds[name].append(1000 * (time.perf_counter() - began))
        finally:
            finished.set()
        changes.result()
        time.sleep(PAGE_REFRESH_SECONDS)
        pages.send("close")
        seen, silence = pages.recv()
        job = training.refresh().record
    tails = {name: np.percentile(times, 99) for name, times in milliseconds.items()}
    for name, times in milliseconds.items():
        figures = f"median {np.median(times):5.1f} ms   99th percentile {tails[name]:5.1f} ms"
        print(f"{name:<20} {len(times):,} requests   {figures}")
    rounds, live = job["progress"]["done"] - first, sum(jobs >= set(added) for jobs in seen)
    print(
        f"{len(stored):,} jobs were stored, {WAITING:,} waited, and one trained {rounds:,} rounds. "
        f"{live} of {options.pages} pages saw all {len(added)} new jobs; none went over "
        f"{silence:.1f} s without an event"
    )
    quick = max(tails.values()) < MAX_MILLISECONDS
    return quick and live == options.pages and job["state"] == "running" and rounds > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--pages", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=30, help="of timed requests")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", choices=["kills", "status"])
    options = parser.parse_args()
    passed = True
    for name, measure in {"kills": survives_kills, "status": answers_quickly}.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                passed &= measure(Path(folder), options)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
