"""Models in MLflow's folders: saved, logged, loaded and served."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

import gpuhist_dist as gh
from tests.mixed_tables import mixed_table
from tests.waiting import eventually

mlflow = pytest.importorskip("mlflow")
scoring_server = pytest.importorskip("mlflow.pyfunc.scoring_server")
X, SIGNAL = mixed_table()
X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(X["visits"], "D")
LABELS = np.array(["low", "mid", "top"])[np.digitize(SIGNAL, [-1, 1])]


@pytest.fixture(scope="module")
def classifier():
    return gh.XGBClassifier(n_estimators=4).fit(X, LABELS)


def test_a_booster_comes_back_and_its_pyfunc_uses_the_best_rounds(store):
    evals = [(gh.DMatrix(X[500:], SIGNAL[500:]), "valid")]
    booster = gh.train({"eta": 1}, gh.DMatrix(X[:500], SIGNAL[:500]), 30, evals, None, None, 2)
    with mlflow.start_run():
        uri = gh.mlflow.log_model(booster, name="model", extra_pip_requirements=["six"]).model_uri
    assert gh.mlflow.load_model(uri).save_raw() == booster.save_raw()
    pyfunc = mlflow.pyfunc.load_model(uri)
    assert pyfunc.metadata.signature.inputs.input_names() == list(X.columns)
    best = booster.inplace_predict(X, (0, booster.best_iteration + 1))
    for frame in X, X.astype({"home city": "category", "visits": float})[X.columns[::-1]]:
        np.testing.assert_array_equal(pyfunc.predict(frame), best)
    with pytest.raises(mlflow.MlflowException, match="visits"):
        pyfunc.predict(X.drop(columns="visits"))
    required = Path(mlflow.pyfunc.get_model_dependencies(uri)).read_text().split()
    assert {f"gpuhist_dist=={gh.__version__}", "six"} <= set(required)


def test_an_estimator_keeps_its_class_and_an_example_types_the_signature(classifier, tmp_path):
    example = X.astype({"shop": int})
    gh.mlflow.save_model(classifier, tmp_path / "m", input_example=example[:5], model_format="json")
    loaded = gh.mlflow.load_model(tmp_path / "m")
    assert isinstance(loaded, gh.GPUHistClassifier)
    np.testing.assert_array_equal(loaded.predict_proba(X), classifier.predict_proba(X))
    pyfunc = mlflow.pyfunc.load_model(tmp_path / "m")
    assert pyfunc.metadata.signature.inputs.input_types()[:2] == [
        mlflow.types.DataType.double,
        mlflow.types.DataType.string,
    ]
    assert pyfunc.predict(example).tolist() == classifier.predict(X).tolist()


def test_a_model_without_names(tmp_path):
    rows = X[["amount", "visits"]].to_numpy()
    booster = gh.train({}, gh.DMatrix(rows, SIGNAL), 3)
    gh.mlflow.save_model(booster, tmp_path / "m")
    pyfunc = mlflow.pyfunc.load_model(tmp_path / "m")
    for same in rows, pd.DataFrame(rows):
        np.testing.assert_array_equal(pyfunc.predict(same), booster.inplace_predict(rows))


@pytest.mark.filterwarnings("error::UserWarning")
def test_columns_that_are_numbered(tmp_path):
    frame = X.set_axis(range(1, 6), axis=1)
    booster = gh.train({}, gh.DMatrix(frame, SIGNAL), 3)
    gh.mlflow.save_model(booster, tmp_path / "m")
    pyfunc = mlflow.pyfunc.load_model(tmp_path / "m")
    for same in frame, frame.rename(columns=str), frame.iloc[:, ::-1]:
        np.testing.assert_array_equal(pyfunc.predict(same), booster.inplace_predict(frame))


def test_the_pyfunc_takes_the_frame_that_its_example_came_from(classifier, tmp_path):
    frame = X.astype({"home city": "category", "visits": "Int64"})
    gh.mlflow.save_model(classifier, tmp_path / "m", input_example=frame[:3].assign(unused=1))
    pyfunc = mlflow.pyfunc.load_model(tmp_path / "m")
    assert pyfunc.metadata.signature.inputs.input_names() == list(X.columns)
    assert pyfunc.predict(frame).tolist() == classifier.predict(X).tolist()


def test_a_request_has_its_times_as_text(tmp_path):
    days = pd.Series(pd.date_range("2024-01-01", periods=40, freq="h", tz="Asia/Tokyo"))
    frame = pd.DataFrame({"day": days, "wait": days.sample(frac=1, random_state=0).array - days[0]})
    frame.loc[3] = pd.NaT
    booster = gh.train({"colsample_bynode": 0.5}, gh.DMatrix(frame, np.arange(40)), 9)
    gh.mlflow.save_model(booster, tmp_path / "m")
    pyfunc = mlflow.pyfunc.load_model(tmp_path / "m")

    def answer(body, kind):
        reply = scoring_server.invocations(body, kind, pyfunc, pyfunc.metadata.get_input_schema())
        return json.loads(reply.response)["predictions"]

    def as_json(rows):
        return f'{{"dataframe_records": {rows.to_json(orient="records", date_format="iso")}}}'

    expected = booster.inplace_predict(frame).tolist()
    assert answer(as_json(frame), "application/json") == expected
    assert answer(as_json(frame[3:4]), "application/json") == expected[3:4]
    assert answer(frame.to_csv(index=False), "text/csv") == expected
    for day, message in (1704067200000, "holds numbers here"), ("soon", "a date in ISO 8601"):
        with pytest.raises(mlflow.MlflowException) as caught:
            answer(as_json(frame.assign(day=day)), "application/json")
        assert message in str(caught.value.__context__)


def test_what_is_not_ours_is_refused(classifier, tmp_path):
    with pytest.raises(TypeError, match="a Booster or an estimator of ours"):
        gh.mlflow.save_model({"booster": classifier}, tmp_path / "m")
    gh.mlflow.save_model(classifier, tmp_path / "m")
    file = tmp_path / "m" / "MLmodel"
    file.write_text(file.read_text().replace("GPUHistClassifier", "train"))
    with pytest.raises(gh.ModelError, match="unknown class 'train'"):
        gh.mlflow.load_model(tmp_path / "m")


def test_mlflow_serves_text_and_gaps(classifier, tmp_path):
    gh.mlflow.save_model(classifier, tmp_path / "m")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["-m", "mlflow", "models", "serve", "-m", tmp_path / "m", "--env-manager=local"]
    paths = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    server = subprocess.Popen(
        [sys.executable, *command, "--host=127.0.0.1", f"--port={port}"],
        env=os.environ | paths,
        cwd=tmp_path,
        start_new_session=True,
    )

    def is_up():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(is_up, 180)
        rows = json.loads(X.to_json(orient="records", date_format="iso"))
        url, body = f"http://127.0.0.1:{port}/invocations", {"dataframe_records": rows}
        answer = httpx.post(url, json=body, timeout=180, trust_env=False)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert answer.json() == {"predictions": classifier.predict(X).tolist()}


def test_a_folder_that_cannot_be_written_is_a_storage_error(classifier, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(gh.StorageError, match=r"cannot write .*model: Not a directory"):
        gh.mlflow.save_model(classifier, tmp_path / "file" / "model")
