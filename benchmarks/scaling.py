"""Whole `dask.train` calls on 1, 2, 4, ... GPUs, beside xgboost.dask: python -m benchmarks.scaling.

It starts a LocalCUDACluster of each size. With --scheduler it uses that cluster as it is, once.
"""

import argparse
import contextlib
import functools
from types import ModuleType
from typing import Any

import cupy as cp
import xgboost.dask
from distributed import Client

import gpuhist_dist.dask
from benchmarks.clusters import persisted
from benchmarks.timing import hardware, seconds
from benchmarks.workloads import WORKLOADS, Workload
from gpuhist_dist.dask.cluster.local import local_cluster


def fit(library: ModuleType, client: Client, load: Workload, x: Any, y: Any, rounds: int) -> None:
    matrix = library.DaskQuantileDMatrix(client, x, y)
    library.train(client, load.params | {"device": "cuda"}, matrix, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["higgs"])
    parser.add_argument("--scheduler")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    gpus = cp.cuda.runtime.getDeviceCount()
    sizes = sorted({gpus, *(2**power for power in range(gpus.bit_length()))})
    print(
        f"{hardware()}\n| workload | workers | ours, s | xgboost.dask, s | ratio |\n{'|---' * 5}|"
    )
    for size in [0] if options.scheduler else sizes:
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(local_cluster(size) if size else Client(options.scheduler))
            for name in options.workloads:
                data, times = persisted(client, WORKLOADS[name], on_gpu=True), []
                for library in (gpuhist_dist.dask, xgboost.dask):
                    job = functools.partial(fit, library, client, WORKLOADS[name], *data)
                    job(2)
                    times.append(seconds(functools.partial(job, options.rounds), options.repeats))
                cells = f"{times[0]:.2f} | {times[1]:.2f} | {times[1] / times[0]:.1f}x"
                print(f"| {name} | {len(client.nthreads())} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
