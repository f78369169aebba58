"""A job through the service, on the LocalCUDACluster that the service starts for itself."""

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


@pytest.mark.gpu
@pytest.mark.timeout(150)
@pytest.mark.skipif(bool(ABSENT), reason=f"needs {ABSENT}")
def test_the_service_trains_the_cpus_trees_on_a_gpu(tmp_path):
    from tests.service.servers import PARAMS, Server, data_root, table, trees

    root, rows = data_root(tmp_path), table(50_000)
    pq.write_table(rows, root / "large.parquet")
    on_gpu = PARAMS | {"device": "cuda"}
    with Server(tmp_path, root, "--workers", 1) as server:
        job = server.submit(data="large.parquet", rounds=20, params=on_gpu)
        matrix = gh.DMatrix(rows.drop_columns("y"), rows["y"].to_numpy())
        expected = gh.train(PARAMS, matrix, 20)
        assert trees(server.model(job)) == trees(expected.save_raw("json"))
        assert "the LocalCUDACluster at tls://127.0.0.1:" in server.log.read_text()

        scoring = {"model": f"job://{job}", "data": "large.parquet", "params": {"device": "cuda"}}
        job = server.submit(scoring)
        assert server.finished(job)["error"] is None
        scores = csv.read_csv(io.BytesIO(server.http.get(f"/v1/jobs/{job}/predictions").content))
        np.testing.assert_allclose(scores["prediction"], expected.predict(matrix), rtol=1e-6)
