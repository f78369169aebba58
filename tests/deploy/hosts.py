"""The recipe for plain hosts, on loopback."""

import contextlib
import re
import sys
from typing import Any, NamedTuple

from tests.deploy.programs import DASK, HOSTS, environment, run, running, text_of
from tests.waiting import eventually

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


class Cluster(NamedTuple):
    address: str
    env: dict[str, str]
    processes: list[Any]


@contextlib.contextmanager
def tls_cluster(folder, worker, workers):
    run(HOSTS / "make-certificates.sh", folder / "tls")
    env = environment(DASK_CONFIG=folder / "tls" / "dask.yaml")
    card = folder / "scheduler.json"
    options = ["--protocol", "tls", "--no-dashboard", "--port", 0, "--scheduler-file", card]
    with running(*DASK, "scheduler", *options, *LOOPBACK, env=env) as scheduler:
        address = eventually(lambda: re.search(r'(tls://.*?)"', text_of(card)))[1]
        with running(*DASK, *worker, address, "--no-dashboard", *LOOPBACK, env=env) as nannies:
            wait = [HOSTS / "wait_for_workers.py", address, workers, "--timeout", 120]
            run(sys.executable, *wait, env=env)
            yield Cluster(address, env, [scheduler, nannies, *nannies.children()])
