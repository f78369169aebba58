"""Searching and sorting, the comparison, and the stream of all jobs."""

import json
import random
from contextlib import closing

import pytest

from gpuhist_dist.service.reading import JobFilter
from gpuhist_dist.service.records import Result
from gpuhist_dist.service.store import Store, Submission
from tests.service.servers import EARLY_STOPPED, ENDLESS, JOB, PARAMS

NAMES = ["Prévision", "PRE\u0301VISION 2", "100% x_y", "100 xzy", "STRASSE", "it's", " ", None]
RESULT = Result(file=None, out=None, rows=1, rounds=1, objective="", importances=[])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rng = random.Random(0)
    with closing(Store(tmp_path_factory.mktemp("search") / "jobs")) as store:
        for name in NAMES * 8:
            fields = {"kind": "train"} | ({"name": name} if name else {})
            job, _ = store.add(Submission(fields, rng.choice(["ana", "anabel"])), 100)
            scores = {rng.choice(["auc", "rmse", "ndcg@5-"]): rng.choice([None, *range(-2, 5)])}
            metrics = {"train": scores} | rng.choice([{}, {"valid": scores}])
            if (state := rng.choice(["queued", "failed", *["succeeded"] * 4])) != "queued":
                store.finish(job.id, state, None, RESULT if state == "succeeded" else None, metrics)
        yield store


def search(store, **wanted):
    found, cursor = [], None
    while (page := store.page(5, cursor, JobFilter(**wanted))).next:
        found, cursor = found + page.jobs, page.next
    return found + page.jobs


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("prévis", NAMES[:2]),
        ("0% x", NAMES[2:3]),
        ("x_y", NAMES[2:3]),
        ("straße", ["STRASSE"]),
        ("'", ["it's"]),
    ],
)
def test_a_name_is_found_by_any_part_in_any_case(store, text, names):
    assert search(store, name=text) == [job for job in search(store) if job.name in names] != []


@pytest.mark.parametrize("sort", ["newest", "score"])
def test_filters_add_up(store, sort):
    every = search(store, sort=sort)
    assert len({job.id for job in every}) == len(every) == 64
    assert search(store, name=every[3].id, sort=sort) == [every[3]]
    for state in ("queued", "succeeded"):
        expected = [job for job in every if (job.owner, job.state) == ("ana", state)]
        assert search(store, owner="ana", state=state, sort=sort) == expected != []


def test_the_best_score_of_each_metric_comes_first(store):
    scores = [job.score for job in search(store, sort="score")]
    known = [score for score in scores if score and score.value is not None]
    assert scores[: len(known)] == known != scores
    assert [score.data for score in known] == sorted((score.data for score in known), reverse=True)
    for metric, higher_is_better in (("auc", True), ("ndcg@5-", True), ("rmse", False)):
        found = [job.score for job in search(store, sort="score", metric=metric)]
        assert found == [score for score in known if score.metric == metric]
        values = [score.value for score in found if score.data == "valid"]
        assert values == sorted(values, reverse=higher_is_better) and len(set(values)) > 1


def test_jobs_are_searched_and_compared(server, gpuhist):
    changes = {"learning_rate": 0.3, "max_depth": 2}
    jobs = [
        server.submit(EARLY_STOPPED, name="trial A"),
        server.submit(name="trial B", valid_fraction=0.3, params=PARAMS | changes, rounds=1),
        server.submit(name="trial C", valid_fraction=0.3),
    ]
    scores = {job: server.finished(job)["metrics"]["valid"]["rmse"] for job in jobs}
    listed = json.loads(gpuhist("jobs", "list", "--name", "TRIAL", "--sort", "score", "--json"))
    assert [job["id"] for job in listed] == sorted(jobs, key=scores.get)
    assert gpuhist("jobs", "list", "--owner", "nobody", "--json") == "[]\n"

    found = server.http.get("/v1/comparison", params={"jobs": ",".join(jobs)}).json()
    assert found["differences"] == {
        "rounds": [200, 1, JOB["rounds"]],
        "early_stopping_rounds": [8, None, None],
        "params.eta": [1, 0.3, 0.3],
        "params.max_depth": [3, 2, 3],
    }
    curves = {curve["job"]: curve for curve in found["curves"] if curve["data"] == "valid"}
    for job in jobs:
        assert curves[job]["scores"] == server.curve(job)
        assert curves[job]["rounds"] == list(range(1, len(server.curve(job)) + 1))
    assert server.http.get("/v1/comparison?jobs=absent").status_code == 404
    assert server.http.get(f"/v1/comparison?jobs={'x,' * 9}").json()["field"] == "jobs"


def test_one_stream_tells_of_every_job(server):
    def events(lines):
        for line in lines:
            if line.startswith("event: "):
                yield line[7:], json.loads(next(lines)[6:])

    with server.http.stream("GET", "/v1/events") as response:
        live = events(response.iter_lines())
        assert next(live)[0] == "health"
        long, short = server.submit(ENDLESS, workers=1), server.submit(workers=1)
        seen = []
        for kind, data in live:
            seen.append((kind, data))
            if kind == "job" and (data["id"], data["state"]) == (short, "succeeded"):
                break
        own = [(kind, data) for kind, data in seen if data.get("job") == short]
        assert [data["state"] for kind, data in own if kind == "state"] == [
            "queued",
            "running",
            "succeeded",
        ]
        assert [data["done"] for kind, data in own if kind == "progress"] == [
            event["done"] for event in server.events(short, "progress")
        ]
        assert any(data.get("id") == long for _, data in seen)
        assert next(kind for kind, _ in live if kind == "changed")
        assert next(data for kind, data in live if kind == "health")["cluster"] == "ready"
