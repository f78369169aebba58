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
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from distributed import LocalCluster

import gpuhist_dist as gh
from gpuhist_dist.client import Client
from gpuhist_dist.dask.cluster.local import LOOPBACK
from tests.disks import fill, on_small_disk
from tests.service.servers import (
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
EXTERNAL_CLUSTER = LOOPBACK | {
    "n_workers": 1,
    "threads_per_worker": 1,
    "processes": False,
    "protocol": "tcp://",
}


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


def job_processes(scheduler):
    """They come from the same fork server as the scheduler's process."""
    siblings = scheduler.parent().children()
    return [process for process in siblings if process != scheduler and not is_gone(process)]


def last_checkpoint(server, job):
    latest = max((server.state / "jobs" / job / "checkpoints").glob("*.zip"))
    return int(latest.stem.removeprefix("checkpoint-"))


def finish_soon(server, job):
    """Give an endless job, which must not be running, an end just after its checkpoint.

    A number of rounds that was chosen in advance would have to outlast the kills on any machine.
    """
    rounds = last_checkpoint(server, job) + 20
    server.edit_store(
        "UPDATE jobs SET job = json_set(job, '$.rounds', ?) WHERE id = ?", rounds, job
    )
    return rounds


def test_a_job_outlives_everything_that_runs_it(tmp_path):
    with Server(tmp_path, data_root(tmp_path)) as server, ThreadPoolExecutor(2) as pool:
        long = server.submit(ENDLESS, params=PARAMS)
        keyed = {"json": JOB | {"params": PARAMS}, "headers": {"Idempotency-Key": "k"}}
        waiting = server.http.post("/v1/jobs", **keyed).json()["id"]
        with Client(server.url, TOKEN) as client, ExitStack() as stack:
            followed = pool.submit(list, client.get(long).events(follow=True))
            waited = pool.submit(client.get(waiting).wait, progress=False)
            # After a failed assertion, the pool would otherwise follow the endless job for ever.
            stack.callback(lambda: followed.done() or server.cancel(long))
            server.wait_past(long, 0)
            (worker,) = scheduler_of(server).children()
            worker.kill()
            wait_until_resumed(server, long, 1)

            scheduler_of(server).kill()
            wait_until_resumed(server, long, 2)
            assert "the scheduler was lost" in server.notes(long)

            (process,) = job_processes(scheduler_of(server))
            process.kill()
            wait_until_resumed(server, long, 3)
            assert "process was killed" in server.notes(long)

            server.end(kill=True)
            rounds = finish_soon(server, long)
            server.start()
            assert server.http.post("/v1/jobs", **keyed).json()["id"] == waiting
            model, curve = uninterrupted(rounds)
            wait_until_resumed(server, long, 4)
            assert "the service was interrupted" in server.notes(long)

            assert server.model(long) == model
            assert curve_of(followed.result(180)) == curve
            assert waited.result(180).state == "succeeded"
        assert resumed_rounds(server, long) == sorted(resumed_rounds(server, long))
        assert server.job(long)["restarts"] == 4
        assert server.model(waiting) == uninterrupted(JOB["rounds"])[0]
        assert server.job(waiting)["started_at"] >= server.job(long)["finished_at"]

        # SIGTERM saves the very last round, and leaves the job in the queue.
        endless = server.submit(ENDLESS)
        done = server.wait_past(endless, 0)["progress"]["done"]
        assert server.end() == 0
        assert last_checkpoint(server, endless) >= done


def test_a_job_that_always_dies_fails_in_the_end(server):
    beside = server.submit(ENDLESS, workers=1)
    server.wait_past(beside, 0)
    spared = job_processes(scheduler := scheduler_of(server))
    os.mkfifo(server.root / "stuck.json")  # opening it waits for ever
    doomed = server.submit({"model": "stuck.json", "data": "rows.parquet", "workers": 1})

    def killed_enough():
        for process in job_processes(scheduler):
            if process not in spared:
                spared.append(process)
                process.kill()
        return server.job(doomed)["state"] == "failed"

    eventually(killed_enough)
    assert "5 times without progress" in server.job(doomed)["error"]
    assert (server.job(beside)["state"], server.job(beside)["restarts"]) == ("running", 0)


def test_a_job_resumes_after_losing_its_connection_to_a_scheduler_that_lives(server):
    def hang_up(dask_scheduler):
        for lease in dask_scheduler.plugins["gpuhist-coordinator"].table.holders:
            dask_scheduler.client_comms[lease.client].abort()

    job = server.submit(ENDLESS)
    server.wait_past(job, 0)
    with server.dask_client() as client:
        client.run_on_scheduler(hang_up)
    assert wait_until_resumed(server, job, 1)["restarts"] == 1


@contextmanager
def killable_cluster(port):
    """A scheduler and a worker, in a process that is killed at the end of the block."""
    code = (
        "import distributed, sys; cluster = distributed.LocalCluster("
        f"scheduler_port={port}, **{EXTERNAL_CLUSTER!r}); sys.stdin.read()"
    )
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, cwd=PROJECT, stdin=subprocess.PIPE) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_a_service_with_tls_and_its_own_token_waits_for_an_external_scheduler(tmp_path, command):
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
        job, unwanted = server.submit(ENDLESS, params=PARAMS), server.submit()
        full = server.http.post("/v1/jobs", json=JOB)
        assert (full.status_code, full.headers["Retry-After"]) == (429, "10")
        access = ("--url", server.url, "--token-file", server.state / "token", "--ca-cert", cert)
        assert command("jobs", "cancel", unwanted, *access) == f"{unwanted} cancelled\n"

        with killable_cluster(port):
            server.wait_past(job, 0)
        server.wait_until(job, lambda found: found["state"] == "queued")
        rounds = finish_soon(server, job)
        with LocalCluster(scheduler_port=port, **EXTERNAL_CLUSTER):
            assert server.model(job) == uninterrupted(rounds)[0]
        assert resumed_rounds(server, job)[0] > 0
        assert server.job(unwanted)["started_at"] is None


def test_a_full_state_disk_and_an_unwritable_out_cost_no_model(tmp_path):
    def work():
        with Server(tmp_path, data_root(tmp_path)) as server:
            server.finished(old := server.submit())
            (server.root / "models").mkdir()
            job = server.submit(ENDLESS, params=PARAMS, rounds=2000, out="models/m.json")
            server.wait_past(job, 0)
            filler = fill(server.state)
            (server.root / "models").rmdir()
            model, curve = uninterrupted(2000)
            eventually(lambda: server.http.get(f"/v1/jobs/{job}/model").content == model)
            health = {"status": "degraded", "cluster": "ready", "storage": "full"}
            assert server.http.get("/healthz").json() == health
            refused = server.http.post("/v1/jobs", json=JOB)
            assert refused.status_code == 503 and "disk is full" in refused.json()["detail"]
            assert server.http.delete(f"/v1/jobs/{old}").status_code == 204

            filler.unlink()
            found = server.finished(job)
            assert (found["state"], found["model_rounds"], found["restarts"]) == ("failed", 2000, 0)
            assert re.search("m.json: No such file.*can be downloaded", found["error"])
            assert server.http.get(f"/v1/jobs/{job}/model").content == model
            assert server.curve(job, "train") == curve
            assert server.model(server.submit())
            assert server.http.get("/healthz").json() == {"status": "ok", "cluster": "ready"}

            shutil.rmtree(server.state, ignore_errors=True)
            eventually(lambda: server.http.get("/healthz").json().get("storage") == "missing")
            assert server.http.post("/v1/jobs", json=JOB).status_code == 503

    on_small_disk(tmp_path / "state", "8m", work)


def test_workers_that_dask_has_paused_are_reported_and_restarted(server):
    def run_short_of_memory(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9

    with server.dask_client() as client:
        client.run(run_short_of_memory)
    eventually(lambda: server.http.get("/healthz").json()["cluster"] == "waiting")
    assert server.model(server.submit(params=PARAMS)) == uninterrupted(JOB["rounds"])[0]
    eventually(lambda: "\ngpuhist_workers 2" in server.http.get("/metrics").text)
