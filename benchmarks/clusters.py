"""Clusters for the benchmarks, and generated rows that lie on their workers."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin, wait

from benchmarks.workloads import Workload, generate
from gpuhist_dist.dask.cluster.local import LOOPBACK

# Runs a command in namespaces of its own, where it can wire hosts that nothing outside can see.
PRIVATE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
HUB = "10.77.0.254"


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


def wire(n_hosts: int, rate: str | None = None) -> dict[str, str]:
    """Inside `PRIVATE`, hosts on a bridge, by name and address. `rate`, such as "1gbit", limits
    what each sends and what it receives."""
    hosts = {f"host{number}": f"10.77.0.{number}" for number in range(1, n_hosts + 1)}
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    for command in ("link set lo up", "link add hub type bridge", "link set hub up"):
        ip(command)
    ip(f"addr add {HUB}/24 dev hub")
    for host, address in hosts.items():
        ip(f"netns add {host}")
        ip(f"link add {host} type veth peer name eth0 netns {host}")
        ip(f"link set {host} master hub up")
        for command in (f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            ip(f"-n {host} {command}")
        for end in (f"qdisc add dev {host}", f"-n {host} qdisc add dev eth0") if rate else ():
            throttle = f"tc {end} root tbf rate {rate} burst 96kb latency 100ms"
            subprocess.run(throttle.split(), check=True)
    return hosts


@contextlib.contextmanager
def throttled_cluster(workers: int, rate: str) -> Iterator[Client]:
    """Inside `PRIVATE`, a CPU worker on each host. They end with the namespace.

    Each has a core to itself, as on hosts of their own. Linux would otherwise move a rank to the
    core of the peer that wakes it.
    """
    hosts, cores = wire(workers, rate), sorted(os.sched_getaffinity(0))
    if len(cores) < workers:
        raise SystemExit(f"{workers} workers need a core each, and there are {len(cores)}")
    os.sched_setaffinity(0, cores[:-workers] or cores)
    cluster = LocalCluster(n_workers=0, **LOOPBACK | {"host": HUB})
    worker = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    with cluster, Client(cluster) as client:
        for (host, address), core in zip(hosts.items(), cores[-workers:], strict=True):
            flags = f"--host {address} --no-nanny --no-dashboard --nthreads 1 --memory-limit 0"
            command = ["ip", "netns", "exec", host, "taskset", "-c", str(core), *worker]
            subprocess.Popen([*command, *flags.split()], stderr=subprocess.DEVNULL)
        client.wait_for_workers(workers, timeout=300)
        yield client


class OwnHost(WorkerPlugin):
    """NCCL refuses two ranks on one GPU of one host. Distinct host ids select its socket path."""

    def setup(self, worker: Any) -> None:
        os.environ |= {"NCCL_HOSTID": f"host-{os.getpid()}", "NCCL_IB_DISABLE": "1"}


@contextlib.contextmanager
def sharing_a_gpu(workers: int, **options: Any) -> Iterator[Client]:
    from dask_cuda import LocalCUDACluster

    with LocalCUDACluster(n_workers=1, **LOOPBACK | options) as cluster, Client(cluster) as client:
        client.register_plugin(OwnHost())
        grow(client, workers)
        yield client


def grow(client: Client, workers: int) -> None:
    cluster = client.cluster
    spec = next(iter(cluster.worker_spec.values()))
    cluster.worker_spec |= {f"extra-{number}": spec for number in range(1, workers)}
    cluster.scale(workers)
    client.wait_for_workers(workers, timeout=60)


def _draw(on_gpu: bool, load: Workload, rows: int, seed: int) -> tuple[Any, Any]:
    return generate(_array_module(on_gpu), load, rows, seed)


def _array_module(on_gpu: bool) -> Any:
    return __import__("cupy") if on_gpu else np


def persisted(client: Client, load: Workload, on_gpu: bool) -> tuple[da.Array, da.Array]:
    """One partition on each worker. Each call makes new ones, of which no worker has a copy."""
    workers, xp = sorted(client.nthreads()), _array_module(on_gpu)
    rows, parts = load.rows // len(workers), []
    for seed, worker in enumerate(workers):
        drawn = client.submit(_draw, on_gpu, load, rows, seed, workers=[worker], pure=False)
        part, shapes = dask.delayed(drawn), ((rows, load.columns), (rows,))
        metas = (xp.empty((0,) * len(shape), np.float32) for shape in shapes)
        parts.append([da.from_delayed(part[i], shapes[i], meta=m) for i, m in enumerate(metas)])
    x, y = client.persist([da.concatenate(arrays) for arrays in zip(*parts, strict=True)])
    wait([x, y])
    return x, y
