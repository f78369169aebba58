"""The Python client, against a real server process."""

import pickle
import socket

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import gpuhist_dist as gh
from gpuhist_dist.client import Client, InvalidRequest, ServiceError, Unreachable
from gpuhist_dist.client.predictions import read_predictions
from gpuhist_dist.tuning.space import parse_space
from tests.service.servers import ENDLESS, JOB, PARAMS, TOKEN, TUNING, table


@pytest.fixture
def client(server):
    with Client(server.url, token=TOKEN) as client:
        yield client


def test_a_model_and_its_predictions_from_one_pipeline(server, client, capsys):
    rows = table(6).drop_columns("y")
    ids = {"code": ["007", None, "1", "", "2", "3"], "n": [2**60, 2, 3, 4, 5, None]}
    ids["text"] = ["=1+1", 'a "b",\nc', "NA", "-5", "@ana", "é"]
    pq.write_table(pa.table(ids | rows.to_pydict()), server.root / "ids.parquet")
    fields = {"data": server.root / "rows.parquet", "params": PARAMS | {"seed": np.int64(7)}}
    training = client.submit(JOB | fields)
    scoring = client.submit({"model": training, "data": "ids.parquet", "id": list(ids)})

    assert training.wait() is training and training.state == "succeeded"
    shown = capsys.readouterr()
    assert "round 5/5  train-rmse" in shown.err and shown.err.endswith("succeeded\n")
    booster = training.model()
    assert booster.save_raw("json") == server.model(training.id)

    frame = scoring.wait(progress=False).predictions()
    assert capsys.readouterr() == ("", "")
    assert pa.Table.from_pandas(frame[list(ids)]).to_pydict() == ids
    np.testing.assert_array_equal(frame["prediction"], booster.inplace_predict(rows), strict=True)
    assert client.list(limit=1)[0].predictions().equals(frame)
    assert [job.id for job in client.list("succeeded", limit=2)] == [scoring.id, training.id]


@pytest.mark.parametrize(
    ("cell", "expected"), [(b'"01"', "01"), (b"true", True), (b"16777217", 16777217)]
)
def test_a_predicted_class_keeps_its_type(cell, expected):
    frame = read_predictions(b'"prediction","probability_a"\n' + cell + b",1\n", ())
    assert frame["prediction"].tolist() == [expected]
    assert frame["probability_a"].dtype == np.float32


def test_a_job_from_a_file_is_waited_for_cancelled_retried_and_deleted(server, client):
    (path := server.root / "client.yaml").write_text(yaml.safe_dump(ENDLESS | {"out": "c.json"}))
    job = client.submit(path)
    with pytest.warns(gh.GPUHistWarning, match=f"job {job.id} of admin also writes"):
        client.submit(str(path)).cancel()
    with pytest.raises(TimeoutError, match=f"job {job.id} has not finished after 0.5 s"):
        job.wait(0.5)
    server.wait_past(job.id, 0)
    assert job.state == "running" and job.cancel().state == "cancelled"
    with pytest.raises(ServiceError, match="has no model: its state is cancelled"):
        job.model()
    with pytest.raises(TimeoutError):  # its earlier end does not count
        job.retry().wait(0.5)
    job.cancel().delete()
    with pytest.raises(ServiceError, match="there is no job") as raised:
        client.get(job.id)
    assert raised.value.status == 404


def test_pythons_values_keep_their_meaning(server, client):
    space = {"eta": (0.1, 0.9, "log"), "subsample": (0.5, 1), "max_depth": range(1, 4)}
    space |= {"gamma": [0, 1], "max_bin": range(8, 25, 8), "alpha": np.arange(2)}
    job = client.submit(TUNING | {"space": space, "params": {}, "ignore": {"b", "a"}}).cancel()
    stored = client.get(f"job://{job.id}").record["job"]
    assert parse_space(stored["space"], {}) == parse_space(space, {})
    assert stored["ignore"] == ["a", "b"]
    with pytest.raises(InvalidRequest, match=r"a DataFrame cannot be sent.*to a file") as raised:
        client.submit(JOB | {"data": table(3).to_pandas()})
    assert raised.value.field == "data"
    with pytest.raises(TypeError, match="id is a str, not RemoteJob"):
        client.get(job)


def test_errors_are_ours_and_name_the_field(server, client):
    with pytest.raises(gh.ParameterError, match="lable: no such field") as raised:
        client.submit(JOB | {"lable": "y"})
    assert pickle.loads(pickle.dumps(raised.value)).field == "lable"
    failed = client.submit(JOB | {"label": "z"}).wait(progress=False)
    assert failed.state == "failed"
    with pytest.raises(ServiceError, match=r"it failed: .*no column 'z'"):
        failed.model()
    other = Client(server.url, server.new_token("stranger"))
    with other, pytest.raises(ServiceError, match="only admin or an administrator") as raised:
        other.get(failed.id).retry()
    assert raised.value.status == 403
    with pytest.raises(TypeError, match="a dict or the name of a file"):
        client.submit([JOB])
    with pytest.raises(gh.ParameterError, match=r"absent\.yaml"):
        client.submit("absent.yaml")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="cannot reach"):
            Client(f"http://127.0.0.1:{closed.getsockname()[1]}", TOKEN).submit(JOB)


def test_settings_come_from_the_environment(server, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUHIST_URL", server.url)
    monkeypatch.setenv("GPUHIST_TOKEN", TOKEN)
    with Client() as client:
        assert client.list(owner="nobody") == [] and TOKEN not in repr(client)
    monkeypatch.setenv("GPUHIST_TOKEN_FILE", str(tmp_path / "absent"))
    with pytest.raises(gh.ParameterError, match="cannot read the token"):
        Client()
