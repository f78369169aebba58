"""Priorities, turns, pipelines, retries and expiry, against a real server process."""

import json

import pytest

import gpuhist_dist as gh
from tests.service.servers import ENDLESS, JOB, TUNING, Server, data_root
from tests.service.test_recovery import PARAMS, finish_soon, resumed_rounds, uninterrupted
from tests.waiting import eventually


def scoring(job):
    return {"model": f"job://{job}", "data": "rows.parquet"}


def test_a_job_gives_back_the_workers_that_its_layout_does_not_use(server):
    long = server.submit(ENDLESS)
    assert server.finished(server.submit(workers=1))["state"] == "succeeded"
    assert server.job(long)["state"] == "running"
    assert "Training on 1 of 2 workers" in server.notes(long)


def test_a_job_is_suspended_cancelled_and_retried_to_the_same_bytes(server):
    ana, ben = (server.as_user(server.new_token(name)) for name in ("patient", "urgent"))
    long = ana.submit(ENDLESS, params=PARAMS)
    server.wait_past(long, 0)
    urgent = ben.submit(ENDLESS, priority=1)
    server.wait_until(urgent, lambda job: job["state"] == "running")
    found = server.job(long)
    assert (found["state"], found["suspensions"], found["waiting"]["place"]) == ("queued", 1, 1)
    assert found["waiting"]["text"].startswith("suspended for a higher priority; needs 2 workers")
    assert f"suspended for job {urgent} of urgent" in server.notes(long)
    ben.cancel(urgent)
    server.wait_past(long, found["progress"]["done"])
    assert resumed_rounds(server, long) == [found["progress"]["done"]]

    done = ana.cancel(long)["progress"]["done"]
    model, curve = uninterrupted(finish_soon(server, long))
    assert ana.http.post(f"/v1/jobs/{long}/retry").json()["state"] == "queued"
    assert server.model(long) == model and server.curve(long, "train") == curve
    assert resumed_rounds(server, long)[1:] == [done]
    found = server.job(long)
    assert (found["restarts"], found["retries"], found["cancel_requested"]) == (0, 1, False)
    assert ana.http.post(f"/v1/jobs/{long}/retry").status_code == 409


def test_a_suspended_tuning_job_gives_the_same_model_to_its_users(server, gpuhist, tmp_path):
    fields = TUNING | {"data": str(server.root / "rows.parquet"), "params": {"eta": 0.06}}
    job = server.submit(fields, out="tuned.ubj")
    scored = server.submit(scoring(job))
    eventually(lambda: any(event["trials"] for event in server.events(job, "progress")), 400)
    server.finished(server.submit(priority=1))
    (tmp_path / "job.json").write_text(json.dumps(fields))
    gpuhist("tune", "job.json", "--out", "direct.json")
    assert server.model(job) == (tmp_path / "direct.json").read_bytes()
    found = server.job(job)
    assert (found["suspensions"], found["progress"]) == (1, {"done": 3, "total": 3})
    assert sum(trial["weight"] for trial in found["result"]["trials"]) == pytest.approx(1)
    assert server.finished(scored)["result"]["rounds"] == found["model_rounds"]
    gpuhist("jobs", "download", job, "--out", "served.ubj")
    assert (tmp_path / "served.ubj").read_bytes() == (server.root / "tuned.ubj").read_bytes()
    assert server.http.post("/v1/jobs", json=fields | {"metric": "x"}).json()["field"] == "metric"


def test_users_take_turns_in_the_order_that_is_shown(server):
    busy, other = (server.as_user(server.new_token(name)) for name in ("busy", "occasional"))
    busy.block()
    first, second, theirs = (user.submit(rounds=1) for user in (busy, busy, other))
    expected = [theirs, first, second]
    assert [server.job(job)["waiting"]["place"] for job in expected] == [1, 2, 3]
    busy.unblock()
    assert sorted(expected, key=lambda job: server.finished(job)["started_at"]) == expected


def test_a_pipeline_waits_fails_as_one_and_is_retried(server):
    source = server.submit(ENDLESS, workers=1)
    middle = server.submit(base_model=f"job://{source}", workers=1)
    last = server.submit(scoring(middle), workers=1)
    assert server.finished(server.submit(workers=1))["state"] == "succeeded"  # not held up by them
    assert server.job(last)["waiting"]["text"] == f"waits for the model of job {middle}"

    server.wait_past(source, 0)
    server.cancel(source)
    assert server.job(middle)["error"].endswith(f"job {source} was cancelled, and left no model")
    assert f"job {middle} failed, and left no model" in server.job(last)["error"]
    refused = server.http.post("/v1/jobs", json=scoring(source)).json()
    assert refused["field"] == "model" and "was cancelled" in refused["detail"]
    assert middle in server.http.post(f"/v1/jobs/{last}/retry").json()["detail"]

    rounds = finish_soon(server, source)
    for job in (source, middle, last):
        server.http.post(f"/v1/jobs/{job}/retry").raise_for_status()
    assert server.finished(last)["result"]["rounds"] == rounds + JOB["rounds"]
    found = server.job(middle)
    assert (found["base_rounds"], found["progress"]["done"]) == (rounds, JOB["rounds"])


def test_a_failure_is_passed_on_with_its_cause(server):
    blocker = server.block()
    source = server.submit(label="absent")
    waiting = server.submit(scoring(source))
    server.unblock()
    error = server.finished(waiting)["error"]
    assert f"job {source} failed" in error and "no column 'absent'" in error
    for name in ("", "unknown", f"{source}/../{blocker}"):
        assert "model: there is no job" in server.http.post("/v1/jobs", json=scoring(name)).text


def test_a_model_that_a_waiting_job_needs_cannot_be_deleted(server):
    server.finished(trained := server.submit())
    server.block()
    waiting = server.submit(scoring(trained))
    refused = server.http.delete(f"/v1/jobs/{trained}")
    assert refused.status_code == 409 and f"job {waiting} of admin" in refused.json()["detail"]
    server.cancel(waiting)
    assert server.http.delete(f"/v1/jobs/{trained}").status_code == 204
    assert "there is no job" in server.http.post(f"/v1/jobs/{waiting}/retry").json()["detail"]


def test_a_job_whose_data_has_changed_is_retried_from_its_start(server, gpuhist):
    (data := server.root / "changing.csv").write_text("x,y\n" + "1,2.5\n2,3.5\n" * 9)
    job = server.submit(ENDLESS, data=data.name)
    server.wait_past(job, 0)
    server.cancel(job)
    server.edit_store("UPDATE jobs SET job = json_set(job, '$.rounds', 3) WHERE id = ?", job)
    data.write_text("x,y\n" + "1,7.5\n2,9.5\n" * 9)
    assert "checkpoint" in gpuhist("jobs", "retry", job, "--follow", status=1).splitlines()[-1]
    found = json.loads(gpuhist("jobs", "retry", job, "--from-start", "--follow", "--json"))
    assert (found["state"], found["model_rounds"], found["retries"]) == ("succeeded", 3, 2)
    assert gh.Booster(model_file=bytearray(server.model(job))).inplace_predict([[1.0]]) > 7


def test_two_jobs_with_one_out_are_warned_of(server):
    first = server.submit(ENDLESS, out="shared.json")
    second = server.submit(out=str(server.root / "x" / ".." / "shared.json"))
    assert server.job(first)["warnings"] == []
    assert f"job {first} of admin also writes" in server.job(second)["warnings"][0]
    server.cancel(first)
    server.finished(second)
    assert f"was written by job {second}" in server.notes(server.submit(out="shared.json"))


def test_finished_jobs_are_deleted_after_their_age(tmp_path, command):
    with Server(tmp_path, data_root(tmp_path), "--delete-after", "2s") as server:
        (server.root / "kept").mkdir()
        old = server.submit(out="kept/model.json")
        blocker = server.submit(ENDLESS)
        waiting = server.submit(scoring(old))
        server.finished(old)
        later = server.submit()
        server.http.post(f"/v1/jobs/{later}/cancel")
        eventually(lambda: server.http.get(f"/v1/jobs/{later}").status_code == 404)
        assert [server.job(job)["state"] for job in (old, blocker)] == ["succeeded", "running"]
        server.http.post(f"/v1/jobs/{waiting}/cancel")
        eventually(lambda: not (server.state / "jobs" / old).exists())
        assert server.http.get(f"/v1/jobs/{old}").status_code == 404
        assert (server.root / "kept" / "model.json").exists()
        for age in ("30", "0d", "1.5h", "-1d", ""):
            wrong = [*server.arguments()[:-1], age]
            assert "--delete-after takes" in command(*wrong, status=1)
