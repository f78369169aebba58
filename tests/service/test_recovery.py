"""An accepted job is never lost: real kills of the service, a job, a worker and the scheduler."""

import os
import re
import shutil
import socket
import ssl
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import httpx
import psutil
import pytest
from distributed import Client

import gpuhist_dist as gh
from gpuhist_dist.service.client import ServiceClient
from tests.service.servers import (
    COMMAND,
    ENDLESS,
    JOB,
    PROJECT,
    TOKEN,
    Server,
    data_root,
    is_gone,
    table,
)
from tests.waiting import eventually

PARAMS = ENDLESS["params"] | {"eta": 0.01, "nthread": 1}


def uninterrupted(rounds):
    rows, history = table(), {}
    matrix = gh.DMatrix(rows.drop_columns("y"), rows["y"].to_numpy())
    options = {"evals": [(matrix, "train")], "evals_result": history, "verbose_eval": False}
    return gh.train(PARAMS, matrix, rounds, **options).save_raw("json"), history["train"]["rmse"]


def curve_of(events):
    curve = []
    for event in events:
        if event["event"] == "progress":
            assert event["first"] <= len(curve)
            curve[event["first"] :] = event["history"].get("train", {}).get("rmse", [])
    return curve


def wait_until_resumed(server, job, restarts):
    """Wait until the job has been restarted so often, and has then finished more rounds."""
    server.wait_until(job, lambda found: found["restarts"] >= restarts)
    eventually(lambda: len(resumed_rounds(server, job)) >= restarts)
    return server.wait_past(job, resumed_rounds(server, job)[-1])


def resumed_rounds(server, job):
    """The round from which each attempt but the first began."""
    found = re.findall(r"Resuming after round ([\d,]+)", server.notes(job))
    return [int(rounds.replace(",", "")) for rounds in found]


def scheduler_of(server):
    port = int(server.scheduler().rpartition(":")[2])
    (found,) = [
        process
        for process in server.descendants()
        if any(
            (one.status, one.laddr.port) == ("LISTEN", port) for one in process.net_connections()
        )
    ]
    return found


def job_processes(server):
    (fork_server,) = [
        child
        for child in psutil.Process(server.process.pid).children()
        if "forkserver" in " ".join(child.cmdline())
    ]
    return [process for process in fork_server.children() if not is_gone(process)]


def test_a_job_outlives_everything_that_runs_it(tmp_path):
    rounds = 4000
    with Server(tmp_path, data_root(tmp_path)) as server, ThreadPoolExecutor(1) as pool:
        long = server.submit(rounds=rounds, params=PARAMS)
        keyed = {"json": JOB | {"params": PARAMS}, "headers": {"Idempotency-Key": "k"}}
        waiting = server.http.post("/v1/jobs", **keyed).json()["id"]
        with closing(ServiceClient(server.url, TOKEN)) as client:
            followed = pool.submit(list, client.events(long, follow=True))
            server.wait_past(long, 0)
            scheduler_of(server).kill()
            wait_until_resumed(server, long, 1)
            assert "the scheduler was lost" in server.notes(long)

            server.end(kill=True)
            server.start()
            assert server.http.post("/v1/jobs", **keyed).json()["id"] == waiting
            wait_until_resumed(server, long, 2)
            assert "the service was interrupted" in server.notes(long)

            (process,) = job_processes(server)
            process.kill()
            wait_until_resumed(server, long, 3)
            assert "process was killed" in server.notes(long)

            (worker,) = scheduler_of(server).children()
            worker.kill()
            wait_until_resumed(server, long, 4)

            model, curve = uninterrupted(rounds)
            assert server.model(long) == model
            assert curve_of(followed.result(180)) == curve
        assert resumed_rounds(server, long) == sorted(resumed_rounds(server, long))
        assert server.job(long)["restarts"] == 4
        assert server.model(waiting) == uninterrupted(JOB["rounds"])[0]
        assert server.job(waiting)["started_at"] >= server.job(long)["finished_at"]

        # SIGTERM saves the very last round, and leaves the job in the queue.
        endless = server.submit(ENDLESS)
        done = server.wait_past(endless, 0)["progress"]["done"]
        assert server.end() == 0
        latest = max((server.state / "jobs" / endless / "checkpoints").glob("*.zip"))
        assert int(latest.stem.removeprefix("checkpoint-")) >= done


def test_a_job_that_always_dies_fails_in_the_end(server):
    beside = server.submit(ENDLESS, workers=1)
    server.wait_past(beside, 0)
    spared = job_processes(server)
    os.mkfifo(server.root / "stuck.json")  # opening it waits for ever
    doomed = server.submit({"model": "stuck.json", "data": "rows.parquet", "workers": 1})

    def killed_enough():
        for process in job_processes(server):
            if process not in spared:
                spared.append(process)
                process.kill()
        return server.job(doomed)["state"] == "failed"

    eventually(killed_enough)
    assert "5 times without progress" in server.job(doomed)["error"]
    assert (server.job(beside)["state"], server.job(beside)["restarts"]) == ("running", 0)


def test_a_job_resumes_after_losing_its_connection_to_a_scheduler_that_lives(server):
    def hang_up(dask_scheduler):
        for lease in dask_scheduler.plugins["gpuhist-coordinator"].holders:
            dask_scheduler.client_comms[lease.client].abort()

    job = server.submit(ENDLESS)
    server.wait_past(job, 0)
    with Client(server.scheduler(), set_as_default=False) as client:
        client.run_on_scheduler(hang_up)
    assert wait_until_resumed(server, job, 1)["restarts"] == 1


@contextmanager
def dask_process(*arguments):
    command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1"]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=PROJECT) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def own_cluster(port):
    address = f"tcp://127.0.0.1:{port}"
    with (
        dask_process("scheduler", "--port", port) as scheduler,
        dask_process("worker", address, "--no-nanny", "--nthreads", 1),
    ):
        yield scheduler


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_a_service_with_tls_and_its_own_token_waits_for_somebody_elses_scheduler(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    making += " subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    subprocess.run([*making.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    with ExitStack() as stack:
        # Bound but not listening: the port is ours throughout, and the scheduler can still take it.
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        options = ("--scheduler", f"tcp://127.0.0.1:{port}", "--max-queued", 2)
        options += ("--tls-cert", cert, "--tls-key", key)
        trust = ssl.create_default_context(cafile=cert)
        server = Server(tmp_path, data_root(tmp_path), *options, token=None, verify=trust)
        stack.enter_context(server)

        assert stat.S_IMODE((server.state / "token").stat().st_mode) == 0o600
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            httpx.get(f"{server.url}/healthz")
        assert server.http.get("/healthz").json() == {"status": "ok", "cluster": "waiting"}
        job, unwanted = server.submit(rounds=1500, params=PARAMS), server.submit()
        full = server.http.post("/v1/jobs", json=JOB)
        assert (full.status_code, full.headers["Retry-After"]) == (429, "10")
        access = ("--url", server.url, "--token-file", server.state / "token", "--ca-cert", cert)
        said = subprocess.check_output([*COMMAND, "jobs", "cancel", unwanted, *access], text=True)
        assert said == f"{unwanted} cancelled\n"

        with own_cluster(port) as scheduler:
            server.wait_past(job, 0)
            scheduler.kill()
            server.wait_until(job, lambda found: found["state"] == "queued")
        with own_cluster(port):
            assert server.model(job) == uninterrupted(1500)[0]
        assert resumed_rounds(server, job)[0] > 0
        assert server.job(unwanted)["started_at"] is None
