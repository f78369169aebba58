"""Running the programs that the recipes name, and a small job for them to train."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from gpuhist_dist.jobs.documents import read_job_file
from gpuhist_dist.jobs.runner import run_job
from gpuhist_dist.jobs.spec import parse_job

ROOT = Path(__file__).parents[2]
HOSTS = ROOT / "deploy" / "hosts"
DASK = [sys.executable, "-m", "dask"]


def environment(**variables):
    """As with this Python's environment active."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}


def attempt(*command, env=None, **options):
    options |= {"env": env or environment(), "capture_output": True, "text": True}
    return subprocess.run(list(map(str, command)), **options)


def run(*command, **options):
    """The standard output of a command that must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-5000:]}"
    return done.stdout


@contextlib.contextmanager
def running(*command, env=None, **options):
    """A server, whose log pytest shows if the test fails."""
    with psutil.Popen(list(map(str, command)), env=env or environment(), **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                process.terminate()
                psutil.wait_procs([process], timeout=30)
                for member in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()


def text_of(path):
    return path.read_text() if path.exists() else ""


def require_private_network():
    """These servers listen on every interface."""
    up = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert up == ["lo"], "run this through its make target, which gives it a network of its own"


def write_job(folder, rounds=10):
    random = np.random.default_rng(0)
    (folder / "rows").mkdir(parents=True)
    for part in range(4):
        table = pd.DataFrame(random.normal(size=(500, 3)), columns=["a", "b", "c"])
        table["y"] = table["a"] * table["b"] + random.normal(size=500)
        table.to_parquet(folder / "rows" / f"{part}.parquet")
    params = {"max_depth": 3, "subsample": 0.8}
    job = {"data": "rows", "label": "y", "rounds": rounds, "params": params, "out": "model.json"}
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def undisturbed_model(job):
    """The bytes that a job file gives in this process."""
    out = job.with_name("undisturbed.json")
    run_job(parse_job(read_job_file(str(job)) | {"out": str(out)}))
    return out.read_bytes()
