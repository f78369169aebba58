import pytest


@pytest.fixture(scope="module")
def four_workers():
    from tests.dask.clusters import cpu_cluster

    with cpu_cluster(4) as client:
        yield client


@pytest.fixture
def client(four_workers):
    four_workers.wait_for_workers(4, timeout=60)
    with four_workers.as_current():
        yield four_workers
