import pytest


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    from tests.service.servers import Server, data_root

    folder = tmp_path_factory.mktemp("service")
    with Server(folder, data_root(folder), "--workers", 2) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A service with two workers. No test leaves it a job to do."""
    yield shared_server
    for state in ("queued", "running"):
        for job in shared_server.http.get("/v1/jobs", params={"state": state}).json()["jobs"]:
            shared_server.http.post(f"/v1/jobs/{job['id']}/cancel")
            shared_server.finished(job["id"])
