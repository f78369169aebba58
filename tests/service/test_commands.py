"""`gpuhist submit` and `gpuhist jobs`, and one model from every way of training."""

import json
import re
import subprocess
import sys

import dask.dataframe as dd
import pytest
import yaml

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from tests.service.servers import ENDLESS, JOB, PARAMS, table, trees


def job_file(server, job=JOB, **changes):
    path = server.root / "job.yaml"
    path.write_text(yaml.safe_dump(job | changes))
    return path


def test_library_dask_command_line_and_service_grow_the_same_trees(server, gpuhist, tmp_path):
    frame = table().to_pandas()
    booster = gh.train(PARAMS, gh.DMatrix(frame.drop(columns="y"), frame["y"]), JOB["rounds"])

    path = job_file(server)
    job = gpuhist("submit", path, "--follow").strip()
    gpuhist("jobs", "download", job)
    gpuhist("train", path, "--out", "direct.json")

    with server.dask_client() as client:
        rows = dd.from_pandas(frame, npartitions=3)
        matrix = dgh.DaskDMatrix(client, rows.drop(columns="y"), rows["y"])
        on_dask = dgh.train(client, PARAMS, matrix, JOB["rounds"])["booster"]

    served = (tmp_path / f"{job}.json").read_bytes()
    assert served == (tmp_path / "direct.json").read_bytes()
    assert trees(served) == trees(booster.save_raw("json")) == trees(on_dask.save_raw("json"))
    assert len(trees(served)["model"]["trees"]) == JOB["rounds"]
    gpuhist("jobs", "download", job, "--out", "model.ubj")
    assert (tmp_path / "model.ubj").read_bytes() == booster.save_raw("ubj")

    path = job_file(server, {"model": f"job://{job}", "data": "rows.parquet"})
    scored = json.loads(gpuhist("submit", path, "--follow", "--json"))
    gpuhist("jobs", "download", scored["id"], "--out", "served.csv")
    gpuhist("predict", "direct.json", server.root / "rows.parquet", "--out", "direct.csv")
    assert (tmp_path / "served.csv").read_text() == (tmp_path / "direct.csv").read_text()


def test_a_job_is_listed_shown_cancelled_and_deleted(server, gpuhist, tmp_path):
    path = job_file(server, ENDLESS, name="two\nlines\x1b[2J")
    job = gpuhist("submit", path, "--key", "once").strip()
    assert json.loads(gpuhist("submit", path, "--key", "once", "--json"))["id"] == job
    server.wait_past(job, 0)

    _, line = gpuhist("jobs", "list", "--state", "running").splitlines()
    assert line.split()[:3] == [job, r"two\nlines\x1b[2J", "running"]
    assert [one["id"] for one in json.loads(gpuhist("jobs", "list", "--limit=1", "--json"))] == [
        job
    ]
    assert re.search(r"^workers +2$", gpuhist("jobs", "show", job), re.MULTILINE)
    assert "Read 600 rows with 4 features" in gpuhist("jobs", "logs", job)
    assert "has no model" in gpuhist("jobs", "download", job, status=1)
    assert not list(tmp_path.iterdir())

    assert gpuhist("jobs", "cancel", job) == f"{job} cancelled\n"
    last = json.loads(gpuhist("jobs", "logs", job, "--json", "--follow").splitlines()[-1])
    assert last["state"] == json.loads(gpuhist("jobs", "show", job, "--json"))["state"]
    gpuhist("jobs", "delete", job)
    assert "there is no job" in gpuhist("jobs", "show", job, status=1)


def test_errors_name_their_cause(server, gpuhist, monkeypatch, tmp_path):
    assert "error: rounds: " in gpuhist("submit", job_file(server, rounds="many"), status=1)
    assert "no column 'z'" in gpuhist("submit", job_file(server, label="z"), "-f", status=1)
    for key in (" spaced", "two\nlines", "é"):
        assert "a key is up to 200" in gpuhist("submit", job_file(server), "--key", key, status=1)
    assert "http://HOST:PORT" in gpuhist("jobs", "list", "--url", "http://127.0.0.1:x", status=1)
    assert "error: state: " in gpuhist("jobs", "list", "--state", "done", status=1)
    (tmp_path / "token").write_text("wrong\n")
    assert "not accept this token" in gpuhist("jobs", "list", "--token-file", "token", status=1)
    serve = ("serve", "--state", "state", "--port", server.port, "--data-root")
    assert "cannot listen on 127.0.0.1" in gpuhist(*serve, ".", status=1)
    assert "neither a folder nor a URL" in gpuhist(*serve, "absent", status=1)
    assert "--tls-cert" in gpuhist(*serve, ".", "--tls-cert", "token", status=1)
    monkeypatch.delenv("GPUHIST_TOKEN", raising=False)
    assert "set GPUHIST_TOKEN" in gpuhist("jobs", "list", status=1)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install '.[service]'" in gpuhist(*serve, ".", status=1)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("cli", {"fastapi", "uvicorn", "httpx", "sqlite3", "gpuhist_dist.service"}),
        ("service.server", {"dask", "distributed", "numba", "cupy"}),
    ],
)
def test_start_up_loads_only_what_it_needs(module, unwanted):
    code = f"import sys, gpuhist_dist.{module}; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
