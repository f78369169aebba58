"""`from_files` is the command's reader."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import gpuhist_dist as gh
from gpuhist_dist import dask as dgh
from gpuhist_dist.dask.cluster.local import local_cluster
from gpuhist_dist.dask.cluster.task_runner import DaskTaskRunner
from gpuhist_dist.errors import DataError, GPUHistWarning, ParameterError
from gpuhist_dist.jobs.runner import run_job
from gpuhist_dist.jobs.spec import parse_job
from tests.jobs.running import train
from tests.monitors import monitoring

RNG = np.random.default_rng(4)
ROWS = pd.DataFrame(
    {
        "x": RNG.normal(size=400).round(2),
        "shop": np.sort(RNG.choice(list("abcdef"), 400))[::-1],
        "zip": RNG.choice([10, 20, 30], 400),
        "q": RNG.integers(0, 20, 400),
        "grade": RNG.integers(1, 4, 400),
        "pet": RNG.choice(["cat", "dog"], 400),
    }
)
CASES = {
    "words": ({"label": "pet", "categorical": "zip"}, {"objective": "binary:logistic"}),
    "from 1": (
        {"label": "grade", "weight": "zip"},
        {"objective": "multi:softprob", "num_class": 3},
    ),
    "queries": ({"label": "grade", "query": "q", "ignore": ["pet"]}, {"objective": "rank:ndcg"}),
    "two labels": ({"label": ["x", -2], "missing": 30}, {"objective": "reg:squarederror"}),
}


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, "cpu") as client:
        yield client


@pytest.fixture
def data(write, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", 1500)
    return write(ROWS.to_csv(index=False))


@pytest.mark.parametrize("case", CASES)
def test_each_matrix_gives_the_model_of_the_command(tmp_path, data, client, case):
    fields, params = CASES[case]
    params = {**params, "device": "cpu"}
    expected = train(tmp_path, data, params=params, **fields)
    for kind in gh.DMatrix, gh.QuantileDMatrix:
        matrix = kind.from_files(data, params=params, **fields)
        assert type(matrix) is kind and gh.train(params, matrix, 3).save_raw("json") == expected
    for kind in dgh.DaskDMatrix, dgh.DaskQuantileDMatrix:
        matrix = kind.from_files(client, data, params=params, **fields)
        assert type(matrix) is kind and matrix.num_row() == len(ROWS)
        assert dgh.train(client, params, matrix, 3)["booster"].save_raw("json") == expected


def test_numbers_are_classes_only_for_an_objective_that_needs_them(write, data):
    assert gh.DMatrix.from_files(data, "grade").get_label().tolist() == ROWS["grade"].tolist()
    pets = gh.DMatrix.from_files(data, "pet")
    assert pets.get_label().tolist() == (ROWS["pet"] == "dog").tolist()
    assert gh.train({}, pets, 1).attributes() == {}
    bare = write(ROWS.to_csv(index=False, header=False), "bare.csv")
    model = gh.train({"objective": "binary:logistic"}, gh.DMatrix.from_files(bare, -1), 1)
    assert model.save_raw("json") == train(bare.parent, bare, label=-1, rounds=1)


def test_an_evaluation_set_is_read_like_its_ref(tmp_path, write, data, client):
    valid = write(ROWS[ROWS["pet"] == "dog"][:60].iloc[:, ::-1].to_csv(index=False), "valid.csv")
    params = {"objective": "binary:logistic", "max_bin": 16, "device": "cpu"}
    fields = {"label": "pet", "categorical": "zip", "params": params}
    job = {"data": str(data), "valid": str(valid), "rounds": 3, "out": str(tmp_path / "m.json")}
    expected = run_job(parse_job(job | fields)).history["valid"]
    for kind in gh.DMatrix, gh.QuantileDMatrix:
        rows, scores = kind.from_files(data, **fields), {}
        evals = [(kind.from_files(valid, ref=rows), "valid")]
        gh.train(params, rows, 3, evals, evals_result=scores, verbose_eval=False)
        assert scores["valid"] == expected
    for kind in dgh.DaskDMatrix, dgh.DaskQuantileDMatrix:
        rows = kind.from_files(client, data, **fields)
        evals = [(kind.from_files(client, valid, ref=rows), "valid")]
        result = dgh.train(client, params, rows, 3, evals, verbose_eval=False)
        assert result["history"]["valid"] == expected


def test_a_matrix_of_files_predicts_in_the_order_of_its_rows(data, client):
    local = gh.DMatrix.from_files(data, "x")
    booster = gh.train({}, local, 3)
    expected = booster.inplace_predict(ROWS.drop(columns="x"))
    np.testing.assert_array_equal(booster.predict(local), expected)
    matrix = dgh.DaskDMatrix.from_files(client, data, "x", params={"device": "cpu"})
    np.testing.assert_array_equal(dgh.predict(client, booster, matrix).compute(), expected)


def test_an_asynchronous_client_awaits_the_matrix(data, client):
    async def rows():
        options = {"asynchronous": True, "set_as_default": False, "security": client.security}
        async with Client(client.scheduler.address, **options) as own:
            return (await dgh.DaskQuantileDMatrix.from_files(own, data, "x")).num_row()

    assert asyncio.run(rows()) == len(ROWS)


def test_advice_names_the_option_as_the_caller_gives_it(tmp_path, write, client):
    data = write("x;y\n1,5;1\n2,5;0\n")
    job = {"data": str(data), "label": "y", "out": str(tmp_path / "m.json")}
    for option, call in [
        ("decimal_comma=True", lambda: gh.DMatrix.from_files(data, "y")),
        ("decimal_comma=True", lambda: dgh.DaskDMatrix.from_files(client, data, "y")),
        ("decimal_comma: true", lambda: run_job(parse_job(job), client)),
        ("--decimal-comma", lambda: train(tmp_path, data, label="y")),
    ]:
        with pytest.raises(DataError, match=f"'1,5', which is not a plain number; use {option} if"):
            call()
    with pytest.raises(DataError, match=r"as in encoding='cp1252'") as raised:
        dgh.DaskDMatrix.from_files(client, write(b"x,y\n\xe9,1\n"), "y")
    assert "encoding" not in raised.value.cause.replace(str(data), "")
    with pytest.raises(DataError, match=r"has '--header', .* use missing='--header' if"):
        gh.DMatrix.from_files(write("x,y\n1,1\n2,1\n--header,0\n"), "y")


def test_bad_keywords_are_named(data):
    with pytest.raises(ParameterError, match="delimeter: no such field; did you mean 'delimiter'"):
        gh.DMatrix.from_files(data, "x", delimeter=",")
    with pytest.raises(ParameterError, match="as in label='COLUMN'"):
        gh.DMatrix.from_files(data)
    with pytest.raises(ParameterError, match="path must name a file"):
        gh.DMatrix.from_files(ROWS, "x")
    with pytest.raises(ParameterError, match="label must be as it was for ref"):
        gh.DMatrix.from_files(data, "q", ref=gh.DMatrix.from_files(data, "x"))


def test_the_pieces_of_a_lost_worker_are_read_again(tmp_path, data, client):
    params = {"device": "cpu"}
    expected = train(tmp_path, data, label="x", rounds=150, params=params)
    matrix = dgh.DaskQuantileDMatrix.from_files(client, data, "x", params=params)
    victims = [min(client.run(os.getpid).values())]
    with (
        monitoring(lambda update: victims and os.kill(victims.pop(), signal.SIGKILL)),
        pytest.warns(GPUHistWarning, match="training goes on"),
    ):
        booster = dgh.train(client, params, matrix, 150)["booster"]
    assert booster.save_raw("json") == expected
    client.wait_for_workers(2)


def test_a_worker_may_be_lost_while_the_files_are_read(tmp_path, data, client, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.data.files.survey.SECONDS_BETWEEN_REPORTS", 0)
    params, victims = {"device": "cpu"}, [min(client.run(os.getpid).items())]

    def kill(text):
        if victims:
            address, pid = victims.pop()
            os.kill(pid, signal.SIGKILL)
            while address in client.nthreads():
                time.sleep(0.05)

    with monitoring(log=kill):
        matrix = dgh.DaskDMatrix.from_files(client, data, "x", params=params)
    client.wait_for_workers(2)
    booster = dgh.train(client, params, matrix, 3)["booster"]
    assert not victims and booster.save_raw("json") == train(
        tmp_path, data, label="x", params=params
    )


@pytest.mark.parametrize("lose_worker", [False, True])
def test_a_long_task_hands_over_its_first_results_before_it_ends(tmp_path, client, lose_worker):
    def calls(flag):
        yield from (os.getpid, lambda: "second")
        while not flag.exists():
            time.sleep(0.01)
        yield from (lambda: "third", lambda: "last")

    results = DaskTaskRunner(client).stream(calls, [tmp_path / "go on"])
    pid = next(results)
    if lose_worker:
        os.kill(pid, signal.SIGKILL)
    (tmp_path / "go on").touch()
    assert list(results) == ["second", "third", "last"]
    client.wait_for_workers(2)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_rows_that_wait_on_the_gpu_give_the_model_of_the_cpu(tmp_path, data, case):
    fields, params = CASES[case]
    for extra in {"valid_fraction": 0.3}, {"valid": str(data)}, {}:
        expected = train(tmp_path, data, params={**params, "device": "cpu"}, **fields, **extra)
        for memory in "auto", "host":
            on_gpu = {**params, "device": "cuda", "external_memory": memory}
            assert train(tmp_path, data, params=on_gpu, **fields, **extra) == expected
    for kind in gh.DMatrix, gh.QuantileDMatrix:
        matrix = kind.from_files(data, params=params, **fields)
        for device in "cuda", "cpu":
            assert gh.train({**params, "device": device}, matrix, 3).save_raw("json") == expected


@pytest.mark.gpu
def test_sparse_rows_on_the_gpu_give_the_model_of_the_cpu(tmp_path, write, pieces):
    data = write("".join(f"{row % 3}.5 {row % 5}:{row} 6:1\n" for row in range(40)), "rows.svm")
    for extra in {"valid_fraction": 0.3}, {"valid": str(write("1 1:2 9:1\n", "wide.svm"))}:
        models = [train(tmp_path, data, params={"device": one}, **extra) for one in ("cpu", "cuda")]
        assert models[0] == models[1]


def test_no_batch_is_converted_while_pandas_is_half_imported(data):
    """In a new process, in which the import is made slow enough for other threads to meet it."""
    script = f"""
import sys, time, gpuhist_dist as gh
from gpuhist_dist.cli.startup import keep_pandas_unloaded
from gpuhist_dist.data.files import source

class Slow:
    def find_spec(name, *details):
        time.sleep(0.3 * (name == "pandas.core"))

keep_pandas_unloaded()
sys.meta_path.insert(0, Slow)
source.PIECE_BYTES = 500
gh.DMatrix.from_files({str(data)!r}, "x", query="pet", params=dict(nthread=8, device="cpu"))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_column_is_given_by_name_or_position_and_not_by_its_values(write):
    path = write("x,y\n1,10.5\n2,20.5\n")
    assert gh.DMatrix.from_files(path, np.int64(1)).get_label().tolist() == [10.5, 20.5]
    with pytest.raises(ParameterError, match="label: give a column's name or position"):
        gh.DMatrix.from_files(path, np.array([0, 1]))
    with pytest.raises(ParameterError, match="weight: give a column's name or position"):
        gh.DMatrix.from_files(path, "y", weight=pd.Series([1.0, 2.0]))
    with pytest.raises(ParameterError, match="not be empty"):
        gh.DMatrix.from_files("", "y")
