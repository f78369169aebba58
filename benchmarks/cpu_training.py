"""Rounds on the CPU beside XGBoost: python -m benchmarks.cpu_training [JOB ...]

The two libraries take turns on matrices made beforehand, and the quickest fit of each counts.
Where other programs share the cores, processor time is the steadier of the two measures.
"""

import argparse
import time
from typing import Any

import numpy as np
import xgboost

import gpuhist_dist
from benchmarks.everyday import BINARY, SAMPLED, business_columns, one_hot, signal
from benchmarks.timing import hardware, to_host

# The kind of columns, the numbers of rows and columns, and the parameters.
JOBS: dict[str, tuple[str, int, int, dict[str, Any]]] = {
    "regression": ("normal", 300_000, 28, {"max_depth": 8}),
    "binary": ("business", 200_000, 50, BINARY),
    "sampling": ("business", 200_000, 50, BINARY | SAMPLED),
    "5-classes": ("normal", 50_000, 28, {"objective": "multi:softprob", "num_class": 5}),
    "wide": ("normal", 20_000, 500, {}),
    "1024-bins": ("normal", 100_000, 28, {"max_bin": 1024}),
    "one-hot": ("one-hot", 100_000, 30, BINARY),
}


def generate(kind: str, rows: int, columns: int, params: dict[str, Any]) -> tuple[Any, Any]:
    x, z = business_columns(rows, columns, 0)
    y = to_host(signal(z[:4] if kind == "normal" else z)) + np.random.default_rng(0).normal(
        size=rows
    )
    x, z = to_host(x), to_host(z)
    if "objective" in params:
        classes = params.get("num_class", 2)
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return (one_hot(z) if kind == "one-hot" else z.T.copy() if kind == "normal" else x), y


def measure(job: str, threads: int, rounds: int, repeats: int) -> Any:
    """Milliseconds a round, as [library][processor time, wall time]."""
    x, y = generate(*JOBS[job])
    params = {"device": "cpu", "nthread": threads, "eta": 0.1, "max_bin": 256} | JOBS[job][3]
    libraries = gpuhist_dist, xgboost
    matrices = [lib.QuantileDMatrix(x, y, max_bin=params["max_bin"]) for lib in libraries]

    def fit(lib: Any, matrix: Any, rounds: int) -> Any:
        start = np.array([time.process_time(), time.perf_counter()])
        lib.train(params, matrix, rounds)
        return (np.array([time.process_time(), time.perf_counter()]) - start) * 1000 / rounds

    _warm_up, *times = (
        [fit(lib, matrix, count) for lib, matrix in zip(libraries, matrices, strict=True)]
        for count in [1] + [rounds] * repeats
    )
    return np.min(times, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; default all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")

    print("| Job | Processor ms a round | XGBoost's | Ratio | Ratio of wall times |")
    print("|---" * 5 + "|")
    for job in options.jobs or JOBS:
        ours, theirs = measure(job, options.threads, options.rounds, options.repeats)
        processor, wall = ours / theirs
        cells = f"{ours[0]:.0f} | {theirs[0]:.0f} | {processor:.2f} | {wall:.2f}"
        print(f"| {job} | {cells} |", flush=True)
    print(f"{hardware()}, XGBoost {xgboost.__version__}")


if __name__ == "__main__":
    main()
