"""`make test-docker`. Buildah needs no engine; the Compose file's commands run in its image."""

import contextlib
import json
import shutil
import ssl

import psutil
import pytest

from tests.deploy.programs import (
    ROOT,
    attempt,
    environment,
    run,
    running,
    undisturbed_model,
    write_job,
)
from tests.waiting import eventually

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(3600)]

DOCKER = ROOT / "docker"


class Images:
    def __init__(self, folder):
        self.folder = folder
        storage = [f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=vfs"]
        self.buildah = ["env", "BUILDAH_ISOLATION=chroot", "buildah", *storage]

    def make_base(self):
        run("debootstrap", "--variant=minbase", "bookworm", self.folder / "debian")
        empty = run(*self.buildah, "from", "scratch").strip()
        run(*self.buildah, "copy", empty, self.folder / "debian", "/")
        run(*self.buildah, "commit", "--rm", empty, "base")

    def container_of(self, target):
        authorities = ssl.get_default_verify_paths().cafile
        options = f"""--format=docker --pull-never --target={target} --tag=gpuhist:{target}
            --build-arg=BASE=base --build-arg=PIP_CERT=/authorities.crt
            --volume={authorities}:/authorities.crt:ro
            --file=docker/Dockerfile --ignorefile=docker/Dockerfile.dockerignore"""
        run(*self.buildah, "build", *options.split(), ".", cwd=ROOT)
        return run(*self.buildah, "from", "--pull-never", f"gpuhist:{target}").strip()

    def config(self, container):
        return json.loads(run(*self.buildah, "inspect", container))["Docker"]["config"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    images = Images(tmp_path_factory.mktemp("images"))
    images.make_base()
    yield images
    shutil.rmtree(images.folder)  # many gigabytes


@pytest.fixture(scope="module")
def cpu_container(images):
    return images.container_of("cpu")


@pytest.fixture
def inside(images, tmp_path):
    """Makes commands that run in a container, all in one network that has only loopback."""
    for volume in ("data", "state", "tls"):
        (tmp_path / volume).mkdir()
        shutil.chown(tmp_path / volume, 1000)
    volumes = [f"--volume={tmp_path / name}:/{name}" for name in ("data", "state", "tls")]
    with running(ROOT / "tests/deploy/loopback", "sleep", "infinity") as network:
        eventually(
            lambda: any(child.name() == "sleep" for child in network.children(recursive=True))
        )

        def command(container, *words, env=(), options=()):
            variables = [f"--env={name}={value}" for name, value in dict(env).items() if value]
            enter = ["nsenter", f"--net=/proc/{network.pid}/ns/net", *images.buildah, "run"]
            return [*enter, *options, *volumes, *variables, container, "--", *words]

        yield command
        with contextlib.suppress(psutil.NoSuchProcess):
            network.kill()


def compose(*files, **variables):
    options = [f"--file={DOCKER / file}" for file in files]
    return attempt(
        "docker-compose", *options, "config", "--format=json", env=environment(**variables)
    )


def services(*files, **variables):
    done = compose(*files, GPUHIST_TOKEN="t" * 32, DATA="/tables", **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def test_compose_publishes_only_the_service_and_asks_for_gpus():
    found = services("compose.yaml")
    ports = [(name, port["host_ip"]) for name in found for port in found[name].get("ports", ())]
    assert ports == [("service", "127.0.0.1")]
    [devices] = found["workers"]["deploy"]["resources"]["reservations"]["devices"]
    assert devices["capabilities"] == ["gpu"]
    assert "deploy" not in services("compose.yaml", "compose.cpu.yaml")["workers"]
    assert "set GPUHIST_TOKEN" in compose("compose.yaml", DATA="/tables", GPUHIST_TOKEN="").stderr


def test_compose_passes_s3s_settings_to_those_that_read_data(monkeypatch):
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    given = {"AWS_ACCESS_KEY_ID": "key", "AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}
    found = services("compose.yaml", "compose.cpu.yaml", S3_ROOT="s3://lake/team", **given)
    for name in "service", "workers":
        assert found[name]["environment"].items() >= given.items()
        assert found[name]["environment"]["DASK_CONFIG"] == "/tls/dask.yaml"
        assert found[name]["environment"].get("AWS_SESSION_TOKEN") is None
    assert list(found["scheduler"]["environment"]) == ["DASK_CONFIG"]
    assert "--data-root=s3://lake/team" in found["service"]["command"]


def test_the_image_can_read_s3_and_delta_tables(cpu_container, inside):
    run(*inside(cpu_container, "python", "-c", "import deltalake, gpuhist_dist.s3"))


def test_the_image_serves_as_it_stands(images, cpu_container, inside):
    config = images.config(cpu_container)
    check = inside(cpu_container, *config["Healthcheck"]["Test"][1:])
    assert run(*inside(cpu_container, "id", "-u")) == "1000\n"
    assert "refused" in attempt(*check).stderr
    with running(*inside(cpu_container, *config["Cmd"])):
        eventually(lambda: attempt(*check).returncode == 0)


def test_any_user_trains_a_job_file(cpu_container, inside, tmp_path):
    """As `docker run --user` does, with a number that the image has no account for."""
    job = write_job(tmp_path / "data")
    # The other tests share this container, and their user could not write in this one's caches.
    (tmp_path / "tmp").mkdir()
    for folder in ("data", "tmp"):
        shutil.chown(tmp_path / folder, 4321)
    options = ["--user=4321", f"--volume={tmp_path}/tmp:/tmp"]
    run(*inside(cpu_container, "gpuhist", "train", "job.yaml", env={"HOME": "/"}, options=options))
    assert job.with_name("model.json").read_bytes() == undisturbed_model(job)


def test_composes_commands_train_a_job(cpu_container, inside, tmp_path):
    job = write_job(tmp_path / "data")
    found = services("compose.yaml", "compose.cpu.yaml", TARGET="cpu")

    def command(name, *more):
        words = [word.replace("//scheduler:", "//127.0.0.1:") for word in found[name]["command"]]
        return inside(cpu_container, *words, *more, env=found[name].get("environment", ()))

    def healthy(*check):
        eventually(lambda: attempt(*inside(cpu_container, *check)).returncode == 0)

    run(*command("certificates"))
    with running(*command("scheduler", "--host=127.0.0.1")):
        healthy(*found["scheduler"]["healthcheck"]["test"][1:])
        with running(*command("workers")), running(*command("service")):
            healthy("healthy", "http://127.0.0.1:8765/healthz")
            submit = ["gpuhist", "submit", "/data/job.yaml", "--follow"]
            run(*inside(cpu_container, *submit, env=found["service"]["environment"]))
    assert job.with_name("model.json").read_bytes() == undisturbed_model(job)


def test_the_gpu_image_has_cudas_libraries(images, inside):
    container = images.container_of("gpu")
    program = """
import ctypes, cupy.cuda.nccl
ctypes.CDLL("libibverbs.so.1"), ctypes.CDLL("libmlx5.so.1")
from gpuhist_dist.backend.runtime.cuda.compiler import compile_cubin
from gpuhist_dist.backend.runtime.cuda.source import joined_source
print(compile_cubin(joined_source("root"), "sm_90")[1:4].decode(), cupy.cuda.nccl.get_version())
"""
    kind, nccl = run(*inside(container, "python", "-c", program)).split()
    assert kind == "ELF" and int(nccl) >= 22605
    worker = services("compose.yaml")["workers"]["command"]
    assert "--no-dashboard" in run(*inside(container, *worker, "--help"))
