"""Fits the cost model's rates to this machine: python -m benchmarks.rates.

It times fits of many shapes on one core or one GPU, and prints a row for `layout.work.RATES` with
how far the present rates and the new ones are from each time.
"""

import time

import numpy as np
from scipy.optimize import nnls

import gpuhist_dist as gh
from benchmarks.timing import DEVICE, ON_GPU, hardware, release_memory, seconds, xp
from benchmarks.workloads import Workload, generate
from gpuhist_dist.dask.layout import work
from gpuhist_dist.params import parse_params

# Rows, columns and depth
CPU_SHAPES = [
    (500, 5, 3), (2000, 10, 6), (3000, 30, 9), (100_000, 4, 6), (100_000, 16, 4), (60_000, 40, 8),
    (20_000, 200, 6), (1000, 500, 6), (4000, 600, 4),
]  # fmt: skip
GPU_SHAPES = [
    (5000, 10, 6), (200_000, 28, 8), (500_000, 90, 10), (10_000_000, 13, 8), (10_000_000, 28, 6),
    (4_000_000, 100, 8), (20_000, 2000, 8), (400_000, 2000, 6), (1_000_000, 500, 8),
]  # fmt: skip
ROUNDS = 30 if ON_GPU else 4


def least_seconds(params: dict[str, object], x: object, y: object, rounds: int) -> float:
    """On the CPU, of the processor's time, which other programs disturb less."""

    def fit() -> None:
        gh.train(params, gh.DMatrix(x, y), rounds)

    times = []
    for _ in range(3):
        began = time.process_time()
        wall = seconds(fit)
        times.append(wall if ON_GPU else time.process_time() - began)
    return min(times)


def main() -> None:
    labels, counts, times = [], [], []
    for rows, columns, depth in GPU_SHAPES if ON_GPU else CPU_SHAPES:
        load = Workload(rows, columns, 2)
        x, y = generate(xp, load, rows, 0)
        params = load.params | {"max_depth": depth, "nthread": 1, "device": DEVICE}
        bins = columns * 256
        shape = work.FitShape(parse_params(params), 1, rows, columns, columns, bins)
        one, more = (least_seconds(params, x, y, rounds) for rounds in (1, 1 + ROUNDS))
        a_round = (more - one) / ROUNDS
        labels += [f"{rows:,} x {columns}, depth {depth}: {part}" for part in ("a round", "set-up")]
        counts += [
            work.operations_in_a_round(shape, 1, "row"),
            work.operations_in_binning(shape, 1, "row"),
        ]
        times += [a_round, one - a_round]
        del x, y
        release_memory()
    relative = np.array(counts) / np.array(times)[:, None]
    scale = np.maximum(relative.max(axis=0), 1e-30)
    rates = nnls(relative / scale, np.ones(len(times)))[0] / scale
    print(f"{hardware()}: Operations({', '.join(f'{rate:.2g}' for rate in rates)})")
    for label, measured, row in zip(labels, times, relative, strict=True):
        present, new = row @ work.RATES[ON_GPU], row @ rates
        print(f"{label:<42}{1e3 * measured:9.3f} ms; estimated {present:.2f}x, or {new:.2f}x")


if __name__ == "__main__":
    main()
