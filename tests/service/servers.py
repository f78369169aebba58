"""Real services, each a process on loopback, and small data for them."""

import contextlib
import copy
import json
import os
import re
import secrets
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, Security

from gpuhist_dist.service.users import UserFile
from tests.waiting import eventually

TOKEN = "a-token-for-the-tests"
FINISHED = ("succeeded", "failed", "cancelled")
PARAMS = {"max_depth": 3, "max_bin": 32, "subsample": 0.8, "seed": 7, "device": "cpu"}
JOB = {"data": "rows.parquet", "label": "y", "rounds": 5, "params": PARAMS}
# Overfits within a few rounds, so the best round is well before the last.
EARLY_STOPPED = JOB | {
    "rounds": 200,
    "valid_fraction": 0.3,
    "early_stopping_rounds": 8,
    "params": PARAMS | {"eta": 1},
}
TUNING = {
    "kind": "tune",
    "data": "rows.parquet",
    "label": "y",
    "trials": 3,
    "nfold": 2,
    "space": {"max_depth": [1, 2, 3]},
    "params": {"eta": 0.8, "device": "cpu"},
}
ENDLESS = JOB | {"rounds": 10**6, "params": PARAMS | {"max_depth": 1}}
COMMAND = [sys.executable, "-m", "gpuhist_dist.cli"]
PROJECT = Path(__file__).parents[2]


def table(rows=600, names="abcd"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(names), rows)).astype(np.float32)
    y = (2 * X[0] + X[1] * X[2] + rng.normal(size=rows)).astype(np.float32)
    return pa.table({**dict(zip(names, X, strict=True)), "y": y})


def data_root(folder):
    root = folder / "data"
    root.mkdir()
    pq.write_table(table(), root / "rows.parquet")
    return root


def trees(model):
    return json.loads(model)["learner"]["gradient_booster"]


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Server:
    def __init__(self, folder, root, *options, token=TOKEN, verify=True):
        self.state, self.log, self.root = folder / "state", folder / "service.log", root
        self.options, self.token, self.verify = options, token, verify
        self.port = 0
        self._pipes = []

    def arguments(self):
        locations = ["--state", self.state, "--data-root", self.root, "--port", self.port]
        return ["serve", *map(str, (*locations, *self.options))]

    def start(self):
        """On the same port as the last time."""
        environment = os.environ | {"GPUHIST_TOKEN": self.token or ""}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *self.arguments()],
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                cwd=PROJECT,
            )
        with self.process.stdout as output:
            line = output.readline().decode()
        assert line.startswith("Serving on "), self.log.read_text()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        token = self.token or (self.state / "token").read_text().strip()
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=180,
            verify=self.verify,
            trust_env=False,
        )
        return self

    def scheduler(self):
        return eventually(lambda: re.findall(r"tls://127\.0\.0\.1:\d+", self.log.read_text()))[-1]

    def dask_client(self):
        """With the credentials that the service leaves for its own user."""
        address, pem = self.scheduler(), str(self.state / "cluster.pem")
        security = Security(require_encryption=True, tls_ca_file=pem, tls_client_cert=pem)
        return Client(address, security=security, set_as_default=False)

    def new_token(self, name, role="user"):
        return UserFile(self.state / "users.json").create(name, role)

    def as_user(self, token):
        """The same service, to which all requests go with this token."""
        other = copy.copy(self)
        headers = {"Authorization": f"Bearer {token}"}
        other.http = httpx.Client(base_url=self.url, headers=headers, timeout=180, trust_env=False)
        other.token = token
        return other

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def end(self, kill=False):
        """Signal the service alone. Its descendants must follow by themselves."""
        descendants = self.descendants()
        self.process.kill() if kill else self.process.terminate()
        try:
            status = self.process.wait(90)
            # A fork server that has just started ends only after its imports.
            eventually(lambda: all(map(is_gone, descendants)))
        finally:
            self.http.close()
            self.process.kill()
            for process in descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        return status

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        if self.process.poll() is None:
            self.end(kill=True)  # quicker, and the recovery tests cover SIGTERM
        print(self.log.read_text())

    def submit(self, job=JOB, **changes):
        response = self.http.post("/v1/jobs", json=job | changes)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def block(self, **changes):
        """Occupy the workers until `unblock`. Unlike an endless job, this one takes no CPU."""
        os.mkfifo(pipe := self.root / f"{secrets.token_hex(8)}.json")  # opening it waits
        self._pipes.append(pipe)
        job = self.submit({"model": pipe.name, "data": JOB["data"]}, **changes)
        self.wait_until(job, lambda found: found["state"] == "running")
        return job

    def unblock(self):
        """Each blocking job fails, for want of a model."""
        while self._pipes:
            with (pipe := self._pipes.pop()).open("r+b", buffering=0):
                pipe.unlink()

    def job(self, job):
        return self.http.get(f"/v1/jobs/{job}").raise_for_status().json()

    def wait_until(self, job, condition):
        def reached():
            found = self.job(job)
            assert condition(found) or found["state"] not in FINISHED, found
            return condition(found) and found

        return eventually(reached, 400)

    def wait_past(self, job, rounds):
        return self.wait_until(job, lambda found: found["progress"]["done"] > rounds)

    def finished(self, job):
        return self.wait_until(job, lambda found: found["state"] in FINISHED)

    def model(self, job):
        found = self.finished(job)
        assert found["state"] == "succeeded", found
        return self.http.get(f"/v1/jobs/{job}/model").raise_for_status().content

    def cancel(self, job):
        self.http.post(f"/v1/jobs/{job}/cancel").raise_for_status()
        return self.finished(job)

    def events(self, job, kind):
        text = self.http.get(f"/v1/jobs/{job}/events?follow=false").text
        blocks = (block.split("\n") for block in text.split("\n\n") if block)
        return [json.loads(data[6:]) for _, name, data in blocks if name == f"event: {kind}"]

    def edit_store(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.state / "jobs.sqlite")) as store, store:
            store.execute(statement, values)

    def as_first_release_stored_it(self, job):
        """That release wrote the same rows, but its events named no best round."""
        self.edit_store(
            "UPDATE events SET data = json_remove(data, '$.best_round') WHERE job = ?", job
        )

    def curve(self, job, name="valid"):
        curve = []
        for event in self.events(job, "progress"):
            curve[event["first"] :] = event["history"].get(name, {}).get("rmse", [])
        return curve

    def notes(self, job):
        return "\n".join(event["text"] for event in self.events(job, "log"))
