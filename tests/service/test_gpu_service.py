"""Jobs through the service, on the LocalCUDACluster that the service starts for itself."""

import importlib.util
import io

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import gpuhist_dist as gh

ABSENT = [
    name for name in ("dask_cuda", "fastapi", "uvicorn") if not importlib.util.find_spec(name)
]
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.timeout(150),
    pytest.mark.skipif(bool(ABSENT), reason=f"needs {ABSENT}"),
]
ON_GPU = {"device": "cuda"}


@pytest.fixture(scope="module")
def gpu_server(tmp_path_factory):
    from tests.service.servers import Server, data_root

    folder = tmp_path_factory.mktemp("gpu-service")
    with Server(folder, data_root(folder), "--workers", 1) as server:
        yield server


def test_the_service_trains_the_cpus_trees_on_a_gpu(gpu_server):
    from tests.service.servers import PARAMS, table, trees

    server, rows = gpu_server, table(50_000)
    pq.write_table(rows, server.root / "large.parquet")
    job = server.submit(data="large.parquet", rounds=20, params=PARAMS | ON_GPU)
    matrix = gh.DMatrix(rows.drop_columns("y"), rows["y"].to_numpy())
    expected = gh.train(PARAMS, matrix, 20)
    assert trees(server.model(job)) == trees(expected.save_raw("json"))
    assert "the LocalCUDACluster at tls://127.0.0.1:" in server.log.read_text()

    job = server.submit({"model": f"job://{job}", "data": "large.parquet", "params": ON_GPU})
    assert server.finished(job)["error"] is None
    scores = csv.read_csv(io.BytesIO(server.http.get(f"/v1/jobs/{job}/predictions").content))
    np.testing.assert_allclose(scores["prediction"], expected.predict(matrix), rtol=1e-6)


def test_a_gpu_job_is_suspended_for_tuning_then_retried_and_continued(gpu_server):
    from tests.service.servers import ENDLESS, JOB, TUNING, table, trees
    from tests.service.test_recovery import PARAMS, finish_soon, resumed_rounds, uninterrupted

    server, rows = gpu_server, table()
    long = server.submit(ENDLESS, params=PARAMS | ON_GPU)
    server.wait_past(long, 0)
    tuned = server.model(server.submit(TUNING, params=TUNING["params"] | ON_GPU, priority=1))
    server.wait_until(long, lambda _: resumed_rounds(server, long))
    server.wait_past(long, resumed_rounds(server, long)[0])
    assert server.cancel(long)["suspensions"] == 1
    rounds = finish_soon(server, long)
    server.http.post(f"/v1/jobs/{long}/retry").raise_for_status()
    continued = server.submit(base_model=f"job://{long}", params=PARAMS | ON_GPU)

    matrix = gh.DMatrix(rows.drop_columns("y"), rows["y"].to_numpy())
    search = {name: TUNING[name] for name in ("trials", "nfold", "space")}
    expected = gh.tune(TUNING["params"], matrix, **search, verbose=False).booster
    assert trees(tuned) == trees(expected.save_raw("json"))
    base = gh.Booster(model_file=bytearray(uninterrupted(rounds)[0]))
    assert trees(server.model(long)) == trees(base.save_raw("json"))
    assert len(resumed_rounds(server, long)) == 2
    expected = gh.train(PARAMS, matrix, JOB["rounds"], xgb_model=base)
    assert trees(server.model(continued)) == trees(expected.save_raw("json"))
