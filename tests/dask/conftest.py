import pytest


@pytest.fixture(scope="package")
def four_workers():
    from tests.dask.clusters import cpu_cluster

    with cpu_cluster(4) as client:
        yield client


@pytest.fixture
def client(four_workers):
    """Once the workers that an earlier test killed have been replaced."""
    four_workers.wait_for_workers(4, timeout=60)
    with four_workers.as_current():
        yield four_workers
