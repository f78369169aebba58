"""A real API server with the real Dask operator. No kubelet runs, so pods are run as processes."""

import base64
import contextlib
import importlib.util
import json
import re
import secrets
import sys
from pathlib import Path

from tests.deploy.programs import (
    HOSTS,
    attempt,
    environment,
    require_private_network,
    run,
    running,
)
from tests.waiting import eventually

ETCD, API = "http://127.0.0.1:23790", "https://127.0.0.1:16443"


class Namespace:
    def __init__(self, env, name):
        self.env, self.name = env, name

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--namespace", self.name, *arguments, env=self.env, **options)

    def helm(self, *arguments):
        return attempt("helm", "--namespace", self.name, *arguments, env=self.env)

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", *arguments, "--output=json"))
        return found.get("items", found)

    def secret(self, name):
        return {
            key: base64.b64decode(text) for key, text in self.get("secret", name)["data"].items()
        }


@contextlib.contextmanager
def api_server(folder):
    """Gives the environment in which kubectl and helm find it."""
    require_private_network()
    token, key, certificate = secrets.token_hex(), folder / "sa.key", folder / "apiserver.crt"
    run("openssl", "genrsa", "-out", key, 2048)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    env = environment(KUBECONFIG=folder / "kubeconfig", KUBECACHEDIR=folder / "cache")
    etcd = [f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}", "--log-level=error"]
    api = f"""--etcd-servers={ETCD} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port=16443 --endpoint-reconciler-type=none --cert-dir={folder}
        --token-auth-file={folder}/tokens.csv --authorization-mode=RBAC
        --service-account-key-file={key} --service-account-signing-key-file={key}
        --service-account-issuer={API} --service-cluster-ip-range=10.96.0.0/24"""
    package = Path(importlib.util.find_spec("dask_kubernetes").origin).parent
    definitions = package / "operator/deployment/helm/dask-kubernetes-operator/crds"
    operator = ["run", "--standalone", "-A", "-m", "dask_kubernetes.operator.controller"]
    with contextlib.ExitStack() as stack:
        quiet = {"stderr": stack.enter_context((folder / "servers.log").open("w"))}
        stack.enter_context(running("etcd", f"--data-dir={folder}/etcd", *etcd, **quiet))
        stack.enter_context(running("kube-apiserver", *api.split(), **quiet))
        eventually(certificate.exists)
        for step in (
            f"set-cluster test --server={API} --certificate-authority={certificate}",
            f"set-credentials admin --token={token}",
            "set-context test --cluster=test --user=admin",
            "use-context test",
        ):
            run("kubectl", "config", *step.split(), env=env)
        eventually(lambda: attempt("kubectl", "get", "--raw=/readyz", env=env).returncode == 0)
        run("kubectl", "apply", "--server-side", "-f", definitions, env=env)
        run("kubectl", "wait", "--for=condition=Established", "crd", "--all", env=env)
        stack.enter_context(running(sys.executable, "-m", "kopf", *operator, env=env))
        yield env


def as_process(namespace, pod, container, folder):
    """A container's command and environment, with its volumes as folders in `folder`."""
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    del mounts["/tmp"]

    def local(text):
        paths = "|".join([*mounts, "/opt/gpuhist"])
        text = re.sub(rf"(?<![\w/])({paths})\b", rf"{folder}\1", text)
        return re.sub(r"//[\w-]+-scheduler:", "//127.0.0.1:", text)

    files = {f"/opt/gpuhist/hosts/{path.name}": path.read_text() for path in HOSTS.glob("*.*")}
    for path, volume in mounts.items():
        Path(local(path)).mkdir(parents=True, exist_ok=True)
        if "secret" in volume:
            found = namespace.secret(volume["secret"]["secretName"])
            files |= {f"{path}/{name}": content.decode() for name, content in found.items()}
        elif "configMap" in volume:
            found = namespace.get("configmap", volume["configMap"]["name"])["data"]
            files |= {f"{path}/{name}": text for name, text in found.items()}
    for name, text in files.items():
        if not (path := Path(local(name))).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text if "BEGIN" in text else local(text))

    variables = {}
    for variable in container["env"]:
        if source := variable.get("valueFrom", {}).get("secretKeyRef"):
            variables[variable["name"]] = namespace.secret(source["name"])[source["key"]].decode()
        else:
            variables[variable["name"]] = local(variable["value"])
    words = [*container["command"], *container.get("args", ())]
    command = [re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], local(w)) for w in words]
    if command[:2] == ["dask", "scheduler"]:
        command += ["--host", "127.0.0.1"]
    return command, environment(**variables)
