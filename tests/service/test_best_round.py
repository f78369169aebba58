"""Every report of an early-stopped job gives the rounds and scores of the model that it left."""

import io
import json
import re

import numpy as np
import pytest
from pyarrow import csv

import gpuhist_dist as gh
from tests.service.servers import EARLY_STOPPED, table


def job_file(server, **changes):
    path = server.root / "stopping.json"
    path.write_text(json.dumps(EARLY_STOPPED | changes))
    return path


def assert_all_reports_agree(server, gpuhist, job, trained):
    booster = gh.Booster(model_file=bytearray(server.model(job)))
    best, curve = booster.num_boosted_rounds(), server.curve(job)
    assert best == np.argmin(curve) + 1 == booster.best_iteration + 1 < trained == len(curve)

    found = server.job(job)
    (listed,) = [one for one in server.http.get("/v1/jobs").json()["jobs"] if one["id"] == job]
    for record in (found, listed, server.events(job, "state")[-1]):
        assert record["model_rounds"] == best
        assert record["metrics"]["valid"]["rmse"] == curve[best - 1]
    assert curve[best - 1] == pytest.approx(booster.best_score)
    assert (found["result"]["rounds"], found["progress"]["done"]) == (best, trained)
    gains = booster.get_score(importance_type="total_gain")
    shares = {one["feature"]: one["share"] for one in found["result"]["importances"]}
    assert shares == pytest.approx({name: gains[name] / sum(gains.values()) for name in gains})

    score = re.escape(f"valid-rmse {booster.best_score:.5g}")
    rounds = rf"{best} \(best of {trained}\)"
    assert re.search(rf"^{job} .* {rounds} .* {score}$", gpuhist("jobs", "list"), re.MULTILINE)
    assert re.search(rf"progress +{rounds}\nmetrics .* {score}\n", gpuhist("jobs", "show", job))
    assert re.search(rf"the model has {best} rounds .* {score}\n$", gpuhist("jobs", "logs", job))
    return booster


def test_a_job_that_stops_early(server, gpuhist):
    printed = gpuhist("submit", job_file(server), "--follow", both=True)
    job = printed.out.strip()
    best = server.job(job)["result"]["rounds"]
    booster = assert_all_reports_agree(server, gpuhist, job, trained=best + 8)
    assert server.events(job, "progress")[-1]["best_round"] == best
    *_, last_round, note, end = printed.err.splitlines()
    assert last_round.endswith(f"best round {best}")
    assert note.endswith(f"The model ends at round {best}, the best of {best + 8}")
    assert end.endswith(f"valid-rmse {booster.best_score:.5g}")

    printed = gpuhist("train", job_file(server), "--out", "direct.json", both=True)
    assert printed.err.endswith(f"The model ends at round {best}, the best of {best + 8}\n")
    assert printed.out == f"Wrote direct.json: {end.partition('the model has ')[2]}\n"

    scored = server.finished(server.submit({"model": f"job://{job}", "data": "rows.parquet"}))
    assert (scored["result"]["rounds"], scored["model_rounds"]) == (best, None)
    rows = csv.read_csv(io.BytesIO(server.http.get(f"/v1/jobs/{scored['id']}/predictions").content))
    expected = booster.inplace_predict(table().drop_columns("y"))
    np.testing.assert_array_equal(rows["prediction"].to_numpy().astype(np.float32), expected)

    server.as_first_release_stored_it(job)
    assert_all_reports_agree(server, gpuhist, job, trained=best + 8)


def test_a_job_that_runs_out_of_rounds_and_then_resumes(server, gpuhist):
    fields = EARLY_STOPPED | {"early_stopping_rounds": 30, "checkpoint_dir": "resumed"}
    first = server.submit(fields, rounds=20)
    best = assert_all_reports_agree(server, gpuhist, first, trained=20).num_boosted_rounds()
    # The second goes on until it stops early, and the third finds nothing left to train.
    for done in (20, best + 30):
        job = server.submit(fields)
        assert_all_reports_agree(server, gpuhist, job, trained=best + 30)
        assert f"Resuming after round {done}" in server.notes(job)
        assert {event["best_round"] for event in server.events(job, "progress")} == {best}
        assert server.model(job) == server.model(first)


def test_a_cancelled_job_has_no_model(server, gpuhist):
    job = server.submit(EARLY_STOPPED, rounds=10**6, early_stopping_rounds=10**6)
    assert server.wait_past(job, 20)["model_rounds"] is None
    assert server.cancel(job)["model_rounds"] is None
    assert server.http.get(f"/v1/jobs/{job}/model").status_code == 409
    assert server.events(job, "progress")[-1]["best_round"] == np.argmin(server.curve(job)) + 1
    assert "no model; last round: " in gpuhist("jobs", "show", job)
    assert "no model; last round: " in gpuhist("jobs", "list", "--limit", 1)
