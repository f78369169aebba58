"""Train on workers that dask-jobqueue asks Slurm for. The scheduler and the client run here.

    python deploy/slurm/launch.py --jobs 2 --gpus 4 -- JOB.yaml [OPTIONS OF gpuhist train]

The nodes must see this folder and this Python environment at the same paths.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client

try:
    from dask_jobqueue import SLURMCluster
except ImportError:
    raise SystemExit("This needs dask-jobqueue: pip install '.[slurm]' in a clone") from None

MAKE_CERTIFICATES = Path(__file__).parents[1] / "hosts" / "make-certificates.sh"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=2, help="Slurm jobs, each on one node")
    parser.add_argument("--gpus", type=int, default=1, help="for each job; 0 trains on the CPU")
    parser.add_argument("--cpus", type=int, default=4, help="for each job")
    parser.add_argument("--memory", default="32GiB", help="for each job")
    parser.add_argument("--time", default="04:00:00", help="each job's time limit")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network that this host and the nodes share")
    parser.add_argument("--wait", type=float, default=3600, help="seconds to wait in the queue")
    parser.add_argument("train", nargs="+", help="the arguments of gpuhist train")
    return parser.parse_args()


def require_certificates(folder: str) -> None:
    """Of this process, and through the environment of the workers and the client."""
    subprocess.run([MAKE_CERTIFICATES, folder], check=True)
    os.environ["DASK_CONFIG"] = settings = f"{folder}/dask.yaml"
    dask.config.update(dask.config.config, dask.config.collect([settings], env={}))


def slurm_cluster(options: argparse.Namespace) -> SLURMCluster:
    workers: dict[str, Any] = {"cores": options.cpus, "processes": 1}
    if options.gpus:
        workers = {
            "worker_command": "dask_cuda.cli",
            "cores": options.gpus,  # which makes one thread for each worker
            "processes": options.gpus,
            "job_extra_directives": ["--nodes=1", f"--gpus-per-node={options.gpus}"],
        }
    return SLURMCluster(
        **workers,
        job_name="gpuhist",
        job_cpu=options.cpus,
        memory=options.memory,
        walltime=options.time,
        queue=options.partition,
        account=options.account,
        interface=options.interface,
        protocol="tls",
        worker_extra_args=["--no-dashboard"],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix=".gpuhist-tls-", dir=Path.cwd()) as folder:
        require_certificates(folder)
        with slurm_cluster(options) as cluster, Client(cluster) as client:
            cluster.scale(jobs=options.jobs)
            print(f"Waiting for {options.jobs} Slurm jobs, which log to slurm-*.out", flush=True)
            try:
                client.wait_for_workers(options.jobs * max(options.gpus, 1), timeout=options.wait)
            except TimeoutError as error:
                raise SystemExit(f"The cluster did not start: {error}") from None
            train = [sys.executable, "-m", "gpuhist_dist.cli", "train"]
            return subprocess.call(
                [*train, "--scheduler", cluster.scheduler_address, *options.train]
            )


if __name__ == "__main__":
    sys.exit(main())
