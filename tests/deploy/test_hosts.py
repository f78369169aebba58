"""A scheduler and workers started by hand with TLS, and the multi-node example on them."""

import http.client
import shutil
import socket
import ssl
import sys

import psutil
import pytest
import yaml

from gpuhist_dist import Booster
from tests.deploy.hosts import tls_cluster
from tests.deploy.programs import HOSTS, ROOT, attempt, run, undisturbed_model, write_job
from tests.flights import load_flights

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts")


@pytest.fixture(scope="module")
def cluster(folder):
    with tls_cluster(folder, ["worker", "--nworkers", 2, "--nthreads", 1], 2) as cluster:
        yield cluster


def status_of(port, path):
    """The answer to plain HTTP, or None from a port that speaks none."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except (ConnectionError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def greets(port, authority, holder):
    """Dask speaks first, to a peer that it has admitted."""
    context = ssl.create_default_context(cafile=authority / "ca.crt")
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
    if holder:
        context.load_cert_chain(holder / "tls.crt", holder / "tls.key")
    with socket.create_connection(("127.0.0.1", port), timeout=60) as plain:
        try:
            with context.wrap_socket(plain) as secured:
                return bool(secured.recv(1))
        except (ssl.SSLError, ConnectionError):
            return False


def test_every_port_needs_the_certificate_or_tells_only_its_health(cluster, folder, tmp_path):
    ours, another = folder / "tls", tmp_path
    run(HOSTS / "make-certificates.sh", another)
    sockets = [one for process in cluster.processes for one in process.net_connections()]
    ports = {one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN}
    pages = {port for port in ports if status_of(port, "/health") == 200}
    assert len(pages) == 3 and len(ports - pages) == 5  # two nannies have no page
    for port in pages:
        for path in ("/status", "/metrics", "/info/main/logs.html", "/json/identity.json"):
            assert status_of(port, path) == 404
    for port in ports - pages:
        admitted = [greets(port, ours, holder) for holder in (ours, another, None)]
        assert admitted == [True, False, False]


def test_the_multi_node_example_trains_and_resumes(cluster, tmp_path):
    for name, split in zip(("train", "valid"), load_flights(every=40), strict=True):
        (tmp_path / name).mkdir()
        for month, rows in split.X.assign(late=split.late).groupby(split.X["month"] % 3):
            rows.to_parquet(tmp_path / name / f"{month}.parquet", index=False)
    example = [sys.executable, ROOT / "examples" / "multi_node.py", cluster.address, tmp_path]
    first = run(*example, "--workers", 2, "--rounds", 3, env=cluster.env, cwd=tmp_path)
    second = run(*example, "--rounds", 6, env=cluster.env, cwd=tmp_path)
    assert "[0]" in first and "[0]" not in second
    model = Booster(model_file=tmp_path / "model.json")
    assert model.num_boosted_rounds() == 6 and model.best_score > 0.55


def test_waiting_for_too_many_workers_ends_with_the_count(cluster):
    wait = [HOSTS / "wait_for_workers.py", cluster.address, 3, "--timeout", 5]
    done = attempt(sys.executable, *wait, env=cluster.env)
    assert done.returncode == 1 and "2/3 workers" in done.stderr


def test_certificates_are_private_and_made_once(tmp_path):
    folder = tmp_path / 'Q&A "b" \\ $HOME'
    run(HOSTS / "make-certificates.sh", folder)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert set(files) == {"ca.crt", "tls.crt", "tls.key", "dask.yaml"}
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()])
    tls = yaml.safe_load(files["dask.yaml"])["distributed"]["comm"]["tls"]
    assert tls["worker"]["key"] == str(folder / "tls.key")
    run(HOSTS / "make-certificates.sh", folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == files


@pytest.mark.gpu
@pytest.mark.timeout(150)
def test_a_job_on_dask_cuda_worker(tmp_path):
    job = write_job(tmp_path)
    with tls_cluster(tmp_path, ["cuda", "worker"], 1) as cluster:
        options = ["--scheduler", cluster.address, "-p", "device=cuda"]
        run(sys.executable, "-m", "gpuhist_dist.cli", "train", job, *options, env=cluster.env)
    assert (tmp_path / "model.json").read_bytes() == undisturbed_model(job)
