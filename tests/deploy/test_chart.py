"""What the chart renders, which needs only helm. Part of `make test-kubernetes`."""

import pytest
import yaml

from tests.deploy.programs import ROOT, attempt

pytestmark = pytest.mark.deployment

ON_S3 = "--set=dataRoots={s3://lake/team/,s3://models},s3.secret=keys,s3.region=eu-west-1"


def template(*options):
    return attempt(
        "helm", "template", "trees", ROOT / "deploy/kubernetes", "--set=image=i", *options
    )


def rendered(*options):
    done = template(*options)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def pods(node):
    """Every pod's spec in a document, by its container's name."""
    if isinstance(node, dict) and "containers" in node:
        return {node["containers"][0]["name"]: node}
    inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return {name: pod for one in inner for name, pod in pods(one).items()}


@pytest.mark.parametrize(
    "form, client, locations",
    [
        ([], "service", ["--data-root=s3://lake/team/", "--data-root=s3://models"]),
        (["--set=job=text"], "train", ["--checkpoint-dir=s3://lake/team/checkpoints/trees"]),
    ],
)
def test_only_the_pods_that_read_data_get_access_to_s3(form, client, locations):
    account = "--set=serviceAccount.create=true,serviceAccount.annotations.role=arn"
    documents = rendered(ON_S3, account, "--set=s3.endpoint=http://127.0.0.1:9000", *form)
    [made] = [one["metadata"] for one in documents if one["kind"] == "ServiceAccount"]
    assert made == {"name": "trees", "annotations": {"role": "arn"}}
    found = pods(documents)
    for name in client, "worker":
        [container] = found[name]["containers"]
        assert found[name]["serviceAccountName"] == "trees"
        assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
        assert {"name": "AWS_ENDPOINT_URL", "value": "http://127.0.0.1:9000"} in container["env"]
        assert {"name": "AWS_DEFAULT_REGION", "value": "eu-west-1"} in container["env"]
    assert not any(
        word in str(found["scheduler"]) for word in ("AWS", "keys", "serviceAccountName")
    )
    assert [
        word for word in found[client]["containers"][0]["command"] if "s3:" in word
    ] == locations
    assert "/data" not in str(found) and "'data'" not in str(found)


def test_a_claim_is_the_first_root_and_an_account_may_exist():
    documents = rendered(ON_S3, "--set=dataClaim=tables,serviceAccount.name=ours")
    service = pods(documents)["service"]
    roots = [word for word in service["containers"][0]["command"] if "data-root" in word]
    assert roots[0] == "--data-root=/data" and len(roots) == 3
    assert service["serviceAccountName"] == "ours"
    assert "ServiceAccount" not in [one["kind"] for one in documents]


@pytest.mark.parametrize("lock", [False, True])
def test_only_workers_get_an_adapter_and_may_lock_memory(lock):
    rdma = f"--set=workers.rdma.resource=rdma/hca,workers.rdma.ipcLock={str(lock).lower()}"
    found = pods(rendered(ON_S3, rdma))
    assert found["worker"]["containers"][0]["resources"]["limits"] == {
        "nvidia.com/gpu": "1",
        "rdma/hca": "1",
    }
    for name, pod in found.items():
        root, user = lock and name == "worker", pod["securityContext"]
        assert (user["runAsUser"], user["runAsNonRoot"]) == (0 if root else 1000, not root)
        capabilities = pod["containers"][0]["securityContext"]["capabilities"]
        assert capabilities == {"drop": ["ALL"]} | ({"add": ["IPC_LOCK"]} if root else {})


@pytest.mark.parametrize(
    "options, message",
    [
        ([], "or dataRoots"),
        (["--set=job=text"], "or dataRoots"),
        (["--set=dataRoots={lake/team}"], "dataRoots"),
        ([ON_S3, "--set=s3.endpoint=minio:9000"], "endpoint"),
        ([ON_S3, "--set=s3.secrets=keys"], "secrets"),
    ],
)
def test_bad_values_are_named(options, message):
    done = template(*options)
    assert done.returncode != 0 and message in done.stderr
