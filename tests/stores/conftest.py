import os

import pytest

from tests.cli.conftest import empty_folder, gpuhist, run  # noqa: F401


@pytest.fixture(scope="package")
def s3_server():
    from tests.stores.server import S3Server

    with S3Server().running() as server:
        yield server


@pytest.fixture(autouse=True)
def s3(s3_server, monkeypatch):
    """Every test here is pointed at the server, whatever the shell has set."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.variables().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("fsspec.config.conf", {})
    monkeypatch.setattr(s3_server, "fails", s3_server.fails)
    s3_server.served.clear()
    return s3_server


@pytest.fixture
def bucket(s3):
    return s3.new_bucket()


@pytest.fixture(scope="package")
def two_workers(s3_server):
    from tests.dask.clusters import cpu_cluster

    with cpu_cluster(2, env=s3_server.variables()) as client:
        yield client


@pytest.fixture
def client(two_workers):
    two_workers.wait_for_workers(2, timeout=60)
    return two_workers
