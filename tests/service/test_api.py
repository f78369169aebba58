"""The routes, against a real server process."""

import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pyarrow.parquet as pq
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import gpuhist_dist as gh
from tests.service.servers import ENDLESS, JOB, TOKEN, table


def refusal(server, status=422, **request):
    response = server.http.post("/v1/jobs", **request)
    assert response.status_code == status, response.text
    return response.json()["detail"]


def test_a_job_from_submission_to_deletion(server):
    written = yaml.safe_dump(JOB | {"name": "first", "valid_fraction": 0.3, "out": "first.ubj"})
    response = server.http.post("/v1/jobs", content=written)
    assert response.status_code == 201
    path = response.headers["Location"]
    stream = server.http.get(f"{path}/events")
    assert stream.headers["content-type"].startswith("text/event-stream")
    job = server.http.get(path).json()
    assert (job["state"], job["workers"], job["restarts"]) == ("succeeded", 2, 0)
    assert job["progress"] == {"done": 5, "total": 5}
    assert job["result"]["importances"][0]["feature"] == "a"
    states = [event["state"] for event in server.events(job["id"], "state")]
    assert states == ["queued", "running", "succeeded"]
    batches = [event["history"] for event in server.events(job["id"], "progress")]
    curve = [score for batch in batches if batch for score in batch["valid"]["rmse"]]
    assert len(curve) == 5 and curve[-1] == job["metrics"]["valid"]["rmse"] < curve[0]

    first, _, rest = stream.text.replace(": still here\n\n", "").partition("\n\n")
    again = server.http.get(f"{path}/events", headers={"Last-Event-ID": first.split()[1]})
    assert again.text == rest
    copy = gh.Booster(model_file=server.root / "first.ubj")
    assert copy.save_raw("json") == server.model(job["id"])
    assert server.http.post(f"{path}/cancel").status_code == 409
    assert server.http.get(f"{path}/predictions").status_code == 409

    assert server.http.delete(path).status_code == 204
    assert server.http.get(path).status_code == 404
    assert not (server.state / "jobs" / job["id"]).exists()
    assert (server.root / "first.ubj").exists()


def test_a_prediction_job_writes_where_it_is_told(server):
    trained = server.submit()
    booster = gh.Booster(model_file=bytearray(server.model(trained)))
    scoring = {"model": f"job://{trained}", "data": "rows.parquet", "out": "scores.parquet"}
    job = server.finished(server.submit(scoring))
    assert (job["kind"], job["error"], job["progress"]["done"]) == ("predict", None, 600)
    scores = pq.read_table(server.root / "scores.parquet")["prediction"].to_pylist()
    assert scores == booster.inplace_predict(table().drop_columns("y")).tolist()
    assert "scores.parquet" in server.http.get(f"/v1/jobs/{job['id']}/predictions").json()["detail"]
    assert "not a training job" in refusal(server, json=scoring | {"model": f"job://{job['id']}"})


def test_one_key_makes_one_job(server):
    def post(job):
        return server.http.post("/v1/jobs", json=job, headers={"Idempotency-Key": "night 7"})

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(post, [JOB, dict(reversed(JOB.items()))] * 4))
    assert sorted(response.status_code for response in responses) == [200] * 7 + [201]
    assert len({response.json()["id"] for response in responses}) == 1
    assert post(JOB | {"rounds": 6}).status_code == 409


def test_jobs_that_fit_run_side_by_side_and_none_overtakes(server):
    long = server.submit(ENDLESS, workers=1)
    server.wait_past(long, 0)
    with server.dask_client() as client:
        # A job's pieces may be on any worker, also on one that another job is training on.
        for worker in client.nthreads():
            assert client.submit(len, worker, workers=[worker]).result(60) == len(worker)
    for beside in [server.submit(workers=1) for _ in range(2)]:
        assert server.finished(beside)["state"] == "succeeded"
    large, small = server.submit(), server.submit(workers=1)
    server.wait_past(long, server.job(long)["progress"]["done"] + 100)
    assert [server.job(job)["state"] for job in (large, small)] == ["queued", "queued"]
    assert server.http.get(f"/v1/jobs/{long}/model").status_code == 409
    assert server.http.delete(f"/v1/jobs/{long}").status_code == 409

    assert server.cancel(long)["state"] == "cancelled"
    assert server.model(large) == server.model(small)
    assert server.job(large)["finished_at"] <= server.job(small)["started_at"]
    assert not (server.state / "jobs" / large / "checkpoints").exists()


def test_a_failure_touches_no_other_job(server):
    long = server.submit(ENDLESS, workers=1)
    failed = server.finished(server.submit(label="why", workers=1))
    assert failed["state"] == "failed" and "no column 'why'" in failed["error"]
    job = server.wait_past(long, server.job(long)["progress"]["done"])
    assert (job["state"], job["restarts"]) == ("running", 0)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rounds": -1}, "rounds: "),
        ({"lable": "y"}, "lable: no such field; did you mean 'label'?"),
        ({"priority": 101}, "priority: "),
        ({"valid": "rows.parquet", "valid_fraction": 0.5}, "valid_fraction: "),
        ({"label": None}, "label: "),
        ({"data": "absent.csv"}, "data: "),
        ({"data": "x" * 300}, "data: "),
        ({"out": "absent/model.json"}, "out: "),
        ({"out": "./rows.parquet"}, "out: "),
        ({"params": {"max_dept": 3}}, "params: unknown or unsupported parameter 'max_dept'"),
        ({"params": {"eval_metric": "rsme"}}, "params: eval_metric='rsme'"),
        ({"params": {"base_score": "{[]: 1}"}}, "params: base_score"),
        ({"params": {"eta": float("nan")}}, "params: "),
        ({"name": "\ud800"}, "name: "),
        ({"early_stopping_rounds": 3}, "early_stopping_rounds needs"),
        ({"valid": "../service.log"}, "valid: '../service.log' is outside the data roots"),
        ({"out": "../model.json"}, "out: '../model.json' is outside"),
        ({"checkpoint_dir": "../kept"}, "checkpoint_dir: '../kept' is outside"),
        ({"params": {"checkpoint_dir": "../kept"}}, "params.checkpoint_dir: '../kept' is outside"),
        ({"data": "memory://rows.csv"}, "data: 'memory://rows.csv' is outside"),
    ],
)
def test_a_bad_job_is_refused_by_field(server, changes, words):
    response = server.http.post("/v1/jobs", content=json.dumps(JOB | changes))
    assert response.status_code == 422 and response.json()["detail"].startswith(words)
    assert response.json()["field"] == words.split()[0].rstrip(":")


def test_a_job_is_data_within_limits(server):
    assert "cannot be read" in refusal(server, content="data: !!python/name:os.getcwd")
    assert "cannot be read" in refusal(server, content=b"\xff\xfe\x00")
    assert "aliases" in refusal(server, content="a: &a [1]\nb: *a")
    assert "16 levels" in refusal(server, content="[" * 100_000)
    assert "mapping" in refusal(server, content="")
    assert "1,048,576" in refusal(server, 413, content=iter([b" " * 2**16] * 17))
    # The refusal comes although none of the body is ever sent.
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": 2**40}
    connection.request("POST", "/v1/jobs", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize(
    "body",
    [
        '{"data": "rows.parquet", "label": "y", "label": "a"}',
        "data: rows.parquet\nlabel: y\n'label': a",
        "{data: rows.parquet, label: y, params: {eta: 0.1, eta: 0.2}}",
        "{data: rows.parquet, label: y, <<: {label: a}}",
    ],
)
def test_a_key_given_twice_is_refused(server, body):
    assert re.search("'(label|eta)' is given 2 times", refusal(server, content=body))


def test_a_parameter_or_header_with_two_values_is_refused(server):
    for path, name in [
        ("?state=queued&state=running", "state"),
        ("?limit=1&limit=2", "limit"),
        ("?cursor=1&cursor=9", "cursor"),
        ("/any/events?follow=true&follow=false", "follow"),
    ]:
        response = server.http.get(f"/v1/jobs{path}")
        assert response.status_code == 422
        assert response.json()["detail"].startswith(f"{name}: it is given 2 times")
    keys = [("Idempotency-Key", "a"), ("idempotency-key", "b")]
    assert refusal(server, json=JOB, headers=keys).startswith("Idempotency-Key: it is given 2")
    assert server.http.get("/v1/jobs?limit=1&limit=1&unknown=1&unknown=2").status_code == 200


def test_links_lead_no_job_out_of_the_roots(server, tmp_path):
    pq.write_table(table(), tmp_path / "secret.parquet")
    (tmp_path / "precious").write_text("kept")
    for name in ("parts", "saved"):
        (server.root / name).mkdir()
    (server.root / "parts" / "0.parquet").symlink_to(tmp_path / "secret.parquet")
    (server.root / "saved" / "checkpoint.draft").symlink_to(tmp_path / "precious")
    (server.root / "door").symlink_to(tmp_path)
    assert "outside" in refusal(server, json=JOB | {"data": "door/*.parquet"})
    assert "outside" in refusal(server, json=JOB | {"out": "door/precious"})
    assert "outside" in refusal(server, json={"model": "door/precious", "data": "rows.parquet"})

    blocker = server.submit(ENDLESS)
    late = server.submit(out="late.json")
    (server.root / "late.json").symlink_to(tmp_path / "precious")
    ways = [{"data": "parts"}, {"valid": "parts/*.parquet"}, {"checkpoint_dir": "saved"}]
    jobs = [late, *(server.submit(**way) for way in ways)]
    server.cancel(blocker)
    for job in jobs:
        error = server.finished(job)["error"]
        assert "outside the data roots" in error and "secret" not in error
    assert (tmp_path / "precious").read_text() == "kept"


def test_everything_else_needs_the_token(server):
    described = server.http.get("/openapi.json").json()["paths"]
    calls = [(method, path) for path in described for method in described[path]]
    assert len(calls) == 14
    for header in (
        "",
        "Bearer",
        "Bearer wrong",
        f"Basic {TOKEN}",
        f"Bearer {TOKEN}x",
        b"Bearer \xe9",
    ):
        with httpx.Client(base_url=server.url, headers={"Authorization": header}) as outsider:
            for method, path in [*calls, ("get", "/openapi.json"), ("get", "/docs"), ("get", "/")]:
                expected = 200 if path in ("/", "/healthz") else 401
                assert outsider.request(method, path).status_code == expected, path


def test_a_name_stays_text_in_headers_and_logs(server):
    job = server.submit(name='../é"\r\nSet-Cookie: a=b\n\nevent: forged\x1b[2J')
    server.model(job)
    headers = server.http.get(f"/v1/jobs/{job}/model").headers
    rest = "Set-Cookie-a-b-event-forged-2J.json"
    expected = f"attachment; filename=\"e-{rest}\"; filename*=utf-8''%C3%A9-{rest}"
    assert headers["content-disposition"] == expected
    assert "set-cookie" not in headers
    log = server.log.read_text()
    assert r"\r\nSet-Cookie" in log and "\nSet-Cookie" not in log and "\x1b" not in log
    assert TOKEN not in log


def test_pages_hold_each_job_once(server):
    server.block()
    added = [server.submit(name=f"job {number}") for number in range(5)]
    seen, query = [], {"limit": 2, "state": "queued"}
    while query.get("cursor", True):
        page = server.http.get("/v1/jobs", params=query).json()
        seen += [job["id"] for job in page["jobs"]]
        query["cursor"] = page["next"]
        server.submit()
    assert seen[:5] == added[::-1] and len(seen) <= 6
    assert server.http.get("/v1/jobs?limit=501").json()["detail"].startswith("limit: ")


def test_metrics_count_jobs_and_workers(server):
    server.wait_past(server.submit(ENDLESS, workers=1), 0)
    server.submit()
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    found = {(one.name, *one.labels.values()): one.value for f in families for one in f.samples}
    assert found["gpuhist_jobs", "running"] == found["gpuhist_jobs", "queued"] == 1
    assert (found["gpuhist_workers",], found["gpuhist_workers_busy",]) == (2, 1)
    assert found["gpuhist_http_request_seconds_count", "submit_job", "201"] >= 2


def test_a_second_service_cannot_have_the_state_folder(server, command):
    error = command(*server.arguments(), status=1)
    assert f"another service (process {server.process.pid} " in error
    assert server.http.get("/healthz").json()["status"] == "ok"
