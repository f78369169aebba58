import math

import pytest


@pytest.fixture(autouse=True)
def no_advice_on_workers(monkeypatch):
    """Whether a small fit is warned that one worker would be quicker depends on the machine."""
    monkeypatch.setattr("gpuhist_dist.dask.layout.planner.MIN_LOST_SECONDS", math.inf)


@pytest.fixture(scope="package")
def four_workers():
    from tests.dask.clusters import cpu_cluster

    with cpu_cluster(4) as client:
        yield client


@pytest.fixture
def client(four_workers):
    """Once the workers that an earlier test killed have been replaced."""
    try:
        four_workers.wait_for_workers(4, timeout=60)
    except TimeoutError:
        # `client.restart()` closes a nanny for good if it is slow to end its worker.
        cluster = four_workers.cluster
        cluster.scale(len(cluster.worker_spec) + 4 - len(four_workers.nthreads()))
        four_workers.wait_for_workers(4, timeout=60)
    with four_workers.as_current():
        yield four_workers
