"""Auto beside every fixed layout: python -m benchmarks.layouts [--rate 1gbit] [DATA ...].

With --rate, the workers are CPU processes in network namespaces, whose links tc throttles; that
needs root, iproute2, and a core for each worker and one more. Otherwise they share one GPU.
A time is the least of some whole `dask.train` calls, on partitions spread over all the workers.
"""

import argparse
import hashlib
import os
import sys
import threading
import time
from typing import Any, NamedTuple

from distributed import Client, Worker

from benchmarks.clusters import PRIVATE, persisted, sharing_a_gpu, throttled_cluster
from benchmarks.workloads import Workload
from gpuhist_dist import dask as dgh
from gpuhist_dist.errors import TrainingStopped
from gpuhist_dist.monitor import Monitor

DEPTH_6 = {"max_depth": 6}
# By whether it is for a GPU: the data, and the rounds.
DATA = {
    False: {
        "narrow": (Workload(400_000, 16, 2, overrides=DEPTH_6), 60),
        "wide": (Workload(4000, 500, 2, overrides=DEPTH_6), 30),
        "tiny": (Workload(2000, 10, 2, overrides=DEPTH_6), 100),
    },
    True: {
        "narrow": (Workload(4_000_000, 28, 2), 300),
        "wide": (Workload(40_000, 1000, 2), 200),
        "tiny": (Workload(5000, 10, 2, overrides=DEPTH_6), 300),
    },
}
# A layout is stopped, and not run again, once it has taken this many times as long as the best.
HOPELESS = 1.25
AUTO = ("auto", "auto")


class Result(NamedTuple):
    seconds: float
    digest: str | None  # of the model, unless it was stopped
    notes: list[str]


def fit(
    client: Client, load: Workload, rounds: int, params: dict[str, Any], limit: float
) -> Result:
    matrix = dgh.DaskDMatrix(client, *persisted(client, load, params["device"] == "cuda"))
    notes, booster = [], None
    monitor = Monitor(lambda update: notes.append(update.text) if update.text else None)
    timer = threading.Timer(limit, monitor.stop)
    timer.start()
    began = time.perf_counter()
    try:
        with monitor:
            booster = dgh.train(client, load.params | params, matrix, rounds)["booster"]
    except TrainingStopped:
        pass
    finally:
        timer.cancel()
    seconds = time.perf_counter() - began
    while any(client.run(is_busy).values()):
        time.sleep(0.02)
    return Result(seconds, booster and hashlib.sha256(booster.save_raw()).hexdigest(), notes)


def is_busy(dask_worker: Worker) -> bool:
    state = dask_worker.state
    return bool(state.transfer_incoming_count or state.executing or state.long_running)


def compare(client: Client, name: str, device: str, repeats: int) -> None:
    (load, rounds), count = DATA[device == "cuda"][name], len(client.nthreads())
    sizes = sorted({count, *(2**power for power in range(1, count.bit_length()))} - {1})
    layouts = [
        AUTO,
        *((size, split) for size in sizes[::-1] for split in ("row", "col")),
        (1, "row"),
    ]

    def run(workers: int | str, split: str, limit: float) -> Result:
        params = {"device": device, "workers": workers, "data_split_mode": split}
        return fit(client, load, rounds, params, limit)

    results: dict[tuple[Any, str], list[Result]] = {layout: [] for layout in layouts}
    for _ in range(repeats):  # in turns, so that a slow minute slows them all
        for layout, found in results.items():
            if not found or found[0].digest:
                on_trial = layout != AUTO and not found
                times = [one.seconds for each in results.values() for one in each]
                limit = HOPELESS * min(times) if on_trial else 3600
                found.append(run(*layout, limit))
    assert len({one.digest for found in results.values() for one in found} - {None}) == 1
    seconds = {key: min(one.seconds for one in found) for key, found in results.items()}
    cells = (
        f"{workers} {split} {'>' * (not found[0].digest)}{seconds[workers, split]:.2f}"
        for (workers, split), found in results.items()
    )
    best = min(value for layout, value in seconds.items() if layout != AUTO)
    print(f"{name}: auto takes {seconds[AUTO] / best:.2f} of the best's time; {', '.join(cells)} s")
    print(f"    {results[AUTO][-1].notes[0]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(DATA[False]))
    parser.add_argument("--rate")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.rate and os.getpid() != 1:
        os.execvp(PRIVATE[0], [*PRIVATE, sys.executable, "-m", __spec__.name, *sys.argv[1:]])
    device, count = "cpu" if options.rate else "cuda", options.workers
    with throttled_cluster(count, options.rate) if options.rate else sharing_a_gpu(count) as client:
        client.run(load_kernels, device)
        # These measure the links, and load the kernels that only several ranks use. A layout that
        # had to compile them would look hopeless.
        for split in ("row", "col"):
            params = {"device": device, "workers": count, "data_split_mode": split}
            fit(client, DATA[False]["wide"][0], 1, params, 3600)
        for name in options.data:
            compare(client, name, device, options.repeats)


def load_kernels(device: str) -> None:
    import numpy as np

    import gpuhist_dist as gh

    x = np.random.default_rng(0).normal(size=(1000, 10)).astype(np.float32)
    for split in ("row", "col"):
        params = {"objective": "binary:logistic", "device": device, "data_split_mode": split}
        gh.train(params | {"nthread": 1}, gh.DMatrix(x, x[:, 0] > 0), 2)


if __name__ == "__main__":
    main()
