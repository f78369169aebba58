"""`make test-kubernetes`."""

import contextlib
import json
import uuid

import httpx
import pytest

from tests.deploy.kubernetes import Namespace, api_server, as_process
from tests.deploy.programs import ROOT, run, running, undisturbed_model, write_job
from tests.waiting import eventually

pytestmark = pytest.mark.deployment

CHART = ROOT / "deploy" / "kubernetes"
REQUIRED = "--set=image=gpuhist:gpu,dataClaim=tables"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as env:
        yield env


@pytest.fixture
def namespace(server):
    namespace = Namespace(server, f"test-{uuid.uuid4().hex[:8]}")
    namespace.kubectl("create", "namespace", namespace.name)
    strictest = "pod-security.kubernetes.io/enforce=restricted"
    namespace.kubectl("label", "namespace", namespace.name, strictest)
    namespace.kubectl("create", "serviceaccount", "default")
    return namespace


def install(namespace, *options, pods):
    """The pods of a release, by their first container's name, once the operator has made them."""
    release = ["trees", CHART, REQUIRED, *options]
    rendered = namespace.helm("template", *release)
    assert rendered.returncode == 0, rendered.stderr
    strictly = ["create", "--dry-run=server", "--validate=strict", "--filename=-"]
    namespace.kubectl(*strictly, input=rendered.stdout)
    installed = namespace.helm("install", *release)
    assert installed.returncode == 0, installed.stderr

    eventually(lambda: len(namespace.get("deployments,pods")) == pods)
    by_name = {}
    for made in namespace.get("deployments,pods"):
        pod = made["spec"].get("template", made)
        bare = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "bare"},
            "spec": pod["spec"],
        }
        namespace.kubectl(*strictly, input=json.dumps(bare))
        by_name.setdefault(pod["spec"]["containers"][0]["name"], []).append(pod)
    return by_name


def selects(selector, pod):
    return selector.get("matchLabels", selector).items() <= pod["metadata"]["labels"].items()


def admits(policies, target, source):
    """Whether a pod may connect to every port of another in its namespace."""
    specs = [one["spec"] for one in policies if selects(one["spec"]["podSelector"], target)]
    rules = [rule for spec in specs for rule in spec.get("ingress", ()) if "ports" not in rule]
    return not specs or any(
        selects(peer["podSelector"], source) for rule in rules for peer in rule["from"]
    )


@contextlib.contextmanager
def started(namespace, pods, folder):
    with contextlib.ExitStack() as stack:
        for spec in (pod["spec"] for pod in pods):
            [container] = spec["containers"]
            command, env = as_process(namespace, spec, container, folder)
            stack.enter_context(running(*command, env=env))
            if probe := container.get("readinessProbe", {}).get("httpGet"):
                ports = {port["name"]: port["containerPort"] for port in container["ports"]}
                url = f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}"
                eventually(lambda url=url: answers(url))
        yield


def answers(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success


def test_the_service_with_gpu_workers(namespace):
    pods = install(namespace, "--set=workers.gpus=4,workers.env.NCCL_IB_DISABLE=1", pods=4)
    [worker] = pods["worker"][0]["spec"]["containers"]
    assert worker["command"] == ["dask", "cuda", "worker"]
    assert worker["resources"]["limits"] == {"nvidia.com/gpu": "4"}
    assert {"name": "NCCL_IB_DISABLE", "value": "1"} in worker["env"]
    for service, role in (("trees", "service"), ("trees-scheduler", "scheduler")):
        selector = namespace.get("service", service)["spec"]["selector"]
        assert [name for name in pods if selects(selector, pods[name][0])] == [role]

    policies, stranger = namespace.get("networkpolicies"), {"metadata": {"labels": {}}}
    for target in (*pods["scheduler"], *pods["worker"]):
        assert all(admits(policies, target, alike[0]) for alike in pods.values())
        assert not admits(policies, target, stranger)

    before = [namespace.secret(name) for name in ("trees-tls", "trees-token")]
    upgraded = namespace.helm("upgrade", "trees", CHART, REQUIRED, "--set=workers.replicas=3")
    assert upgraded.returncode == 0, upgraded.stderr
    assert [namespace.secret(name) for name in ("trees-tls", "trees-token")] == before
    eventually(lambda: len(namespace.get("deployments")) == 5)
    assert namespace.helm("uninstall", "trees").returncode == 0
    assert "deletionTimestamp" not in namespace.get("pvc", "trees-state")["metadata"]


def test_the_services_pods_train_a_job(namespace, tmp_path):
    job = write_job(tmp_path / "data")
    pods = install(namespace, "--set=workers.gpus=0", pods=4)
    token = namespace.secret("trees-token")["token"].decode()
    with started(namespace, [*pods["service"], *pods["scheduler"], *pods["worker"]], tmp_path):
        run("gpuhist", "submit", job, "--follow", env=namespace.env | {"GPUHIST_TOKEN": token})
    assert job.with_name("model.json").read_bytes() == undisturbed_model(job)


def test_a_dask_jobs_pods_train_it(namespace, tmp_path):
    job = write_job(tmp_path / "data")
    in_pod = tmp_path / "in-pod.yaml"
    paths = {"data": "/data/rows", "out": "/data/model.json"}
    in_pod.write_text(json.dumps(json.loads(job.read_text()) | paths))
    pods = install(namespace, "--set=workers.gpus=0", f"--set-file=job={in_pod}", pods=4)
    runner = pods["train"][0]["spec"]
    with started(namespace, [*pods["scheduler"], *pods["worker"]], tmp_path):
        for container in (*runner["initContainers"], *runner["containers"]):
            command, env = as_process(namespace, runner, container, tmp_path)
            run(*command, env=env)
    assert job.with_name("model.json").read_bytes() == undisturbed_model(job)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set=dataClaim=tables"], "set image"),
        (["--set=image=gpuhist:gpu"], "set dataClaim"),
        ([REQUIRED, "--set=workers.replica=3"], "replica"),
        ([REQUIRED, "--set=user=0"], "user"),
    ],
)
def test_bad_values_are_named(namespace, options, message):
    done = namespace.helm("install", "trees", CHART, *options)
    assert done.returncode != 0 and message in done.stderr
