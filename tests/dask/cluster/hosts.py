"""Run in namespaces of its own by test_hosts.py: three hosts on a bridge, which train over TLS."""

import ctypes
import json
import math
import multiprocessing
import ssl
import sys
import warnings
from pathlib import Path

from distributed import Client, LocalCluster, Security
from distributed.cli import dask_worker

from benchmarks.clusters import HUB, ip, wire
from gpuhist_dist import dask as dgh
from gpuhist_dist.dask.layout import planner
from gpuhist_dist.errors import GPUHistWarning
from tests.collective.groups import self_signed
from tests.dask.clusters import WaitForFile, chunked, table, train_locally, train_on_cluster
from tests.monitors import monitoring

PORT = 8786


def run_worker(host, address, files):
    """In a forked process, which spares it the imports. It waits for the scheduler to start."""
    with Path("/run/netns", host).open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    options = f"--host {address} --name {host} --no-nanny --no-dashboard --nthreads 1".split()
    options += ["--tls-ca-file", files["tls_ca_file"], "--tls-cert", files["tls_worker_cert"]]
    dask_worker.main([f"tls://{HUB}:{PORT}", *options, "--tls-key", files["tls_worker_key"]])


def sum_of_squares(margins, dtrain):
    """Squared error, from a rank that first makes sure its peers are reached over TLS."""
    import gc

    import numpy as np

    from gpuhist_dist.collective.tcp import TcpGroup

    (group,) = (each for each in gc.get_objects() if type(each) is TcpGroup)
    assert len(group._links) == 2
    assert all(isinstance(link, ssl.SSLSocket) and link.cipher() for link in group._links.values())
    return margins - dtrain.get_label(), np.ones_like(margins)


def main(folder):
    hosts = wire(3)
    planner.MIN_LOST_SECONDS = math.inf  # whether one worker is quicker depends on the machine
    files, (X, y) = self_signed(folder), table()
    expected = train_locally(X, y, {"nthread": 1})  # no threads may run at the fork
    for host in hosts.items():
        multiprocessing.get_context("fork").Process(target=run_worker, args=(*host, files)).start()
    security = Security(require_encryption=True, **files)
    cluster = LocalCluster(
        n_workers=0,
        host=HUB,
        scheduler_port=PORT,
        protocol="tls",
        security=security,
        dashboard_address=None,
    )
    client = Client(cluster, security=security)
    client.wait_for_workers(3, timeout=120)
    matrix = dgh.DaskDMatrix(client, chunked(X, 90), chunked(y, 110))

    def fit(name, cut):
        def after(finished):
            if finished.done == 1:
                ip(cut)
                (folder / name).touch()

        with warnings.catch_warnings(record=True) as caught, monitoring(after):
            warnings.simplefilter("always")
            found = train_on_cluster(
                client, matrix, {"timeout": 5}, callbacks=[WaitForFile(folder / name)]
            )
        messages = [str(each.message) for each in caught if each.category is GPUHistWarning]
        return {"same": found == expected, "warnings": messages, "left": len(client.nthreads())}

    train_on_cluster(client, matrix, rounds=1, obj=sum_of_squares)
    report = {"whole": train_on_cluster(client, matrix) == expected}
    # Packets from one host to another vanish, while both still reach the scheduler.
    vanish = f"-n host1 neigh replace {hosts['host2']} lladdr 02:00:00:00:00:99 dev eth0"
    report["between two"] = fit("between", vanish)
    report["to one"] = fit("to", "link set host3 down")
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    import os

    from tests.dask.cluster import hosts  # so that workers can import what is sent to them

    hosts.main(Path(sys.argv[1]))
    os._exit(0)  # the workers end with the namespace
