import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # XGBoost's threads spin while they wait, which makes it crawl on a busy machine.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # An S3 client without credentials would otherwise ask the cloud's metadata address for some.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    # These libraries would otherwise report their use to their makers.
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", ORT_DISABLE_TELEMETRY="1")


def pytest_runtest_setup(item):
    from gpuhist_dist.backend import gpu_problem

    if item.get_closest_marker("gpu") and gpu_problem():
        pytest.skip("needs a GPU")


def make_backend(kind):
    """A back end for the calling thread: "cpu", "emulated" or "cuda"."""
    from gpuhist_dist.backend import open_backend
    from tests.emulator import EmulatedBackend

    if kind.startswith("emulated") and not shutil.which("g++"):
        pytest.skip("the kernel emulator needs g++")
    if kind == "emulated, 227 KiB":
        return EmulatedBackend(shared_bytes=227 * 1024)
    if kind == "emulated, 70 multiprocessors":
        return EmulatedBackend(70)
    return EmulatedBackend() if kind == "emulated" else open_backend(kind, nthread=2)


CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture
def cpu():
    with make_backend("cpu") as backend:
        yield backend


@pytest.fixture(params=["emulated", CUDA])
def gpu(request):
    """The CUDA kernels, to compare with their twins on `cpu`."""
    with make_backend(request.param) as backend:
        yield backend


@pytest.fixture(params=["cpu", "emulated", CUDA])
def backend(request):
    with make_backend(request.param) as backend:
        yield backend


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    """A value for the `device` parameter."""
    return request.param
