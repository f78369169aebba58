"""Times other methods and memory modes on a GPU: python -m benchmarks.methods [NAME ...]."""

import os
import sys
from collections.abc import Callable

import cupy as cp
import cupyx.scipy.sparse
import numpy as np
import xgboost

import gpuhist_dist as gh
from benchmarks.kernel_times import kernel_times
from benchmarks.timing import MIB, Fit, hardware, peak_mib, release_memory, seconds
from benchmarks.workloads import WORKLOADS, Workload, generate

HIGGS = WORKLOADS["higgs"]
REPEATS = 3


def compare(ours: Fit, theirs: Fit, fresh: tuple[cp.ndarray, cp.ndarray], rounds: int) -> str:
    times = []
    for fit in (ours, theirs):
        fit(1)
        times.append(fit.round_and_setup_ms(rounds, REPEATS)[0])
    theirs.booster.set_param({"device": "cuda", "tree_method": "hist"})
    return (
        f"{times[0]:.2f} ms a round, XGBoost {times[1]:.1f} ({times[1] / times[0]:.1f}x); "
        f"loss {ours.loss(*fresh):.5f}, XGBoost {theirs.loss(*fresh):.5f}"
    )


def approx() -> str:
    """higgs, with new cuts every round."""
    job = HIGGS.params | {"tree_method": "approx"}, *generate(cp, HIGGS, HIGGS.rows, 0), "DMatrix"
    return compare(Fit(gh, *job), Fit(xgboost, *job), generate(cp, HIGGS, 10**6, 1), 10)


def categorical() -> str:
    """10M x 28, where 8 columns have 3 to 10,000 categories, in no useful order."""
    sizes, load = [3, 10, 30, 100, 200, 300, 1000, 10_000], Workload(10_000_000, 28, 2)

    def draw(rows: int, seed: int) -> tuple[cp.ndarray, cp.ndarray]:
        x, y = generate(cp, load, rows, seed)
        for column, size in enumerate(sizes):
            level = cp.clip((x[:, column] + 3) * (size / 6), 0, size - 1).astype(cp.int32)
            x[:, column] = cp.asarray(np.random.default_rng(column).permutation(size))[level]
        return x, y

    types = ["c"] * len(sizes) + ["q"] * (load.columns - len(sizes))
    job = load.params, *draw(load.rows, 0)
    fits = (Fit(library, *job, feature_types=types) for library in (gh, xgboost))
    return compare(*fits, draw(10**6, 1), 20)


def exact() -> str:
    """1M x 28, beside XGBoost's exact method on all CPU cores."""
    x, y = generate(cp, HIGGS, 10**6, 0)
    params = HIGGS.params | {"tree_method": "exact"}
    theirs = Fit(xgboost, params | {"device": "cpu"}, x.get(), y.get(), "DMatrix")
    figures = compare(Fit(gh, params, x, y, "DMatrix"), theirs, generate(cp, HIGGS, 10**6, 1), 4)
    return f"{figures}; {os.cpu_count()} cores"


def sparse() -> str:
    """1M x 100,000 with 50 values a row, and ten rows that are full, at depth 6."""
    rows, columns, per_row, full = 10**6, 100_000, 50, 10
    rng = cp.random.default_rng(0)
    band = columns // per_row
    features = rng.integers(band, size=(rows - full, per_row)) + cp.arange(per_row) * band
    features = cp.concatenate([features.ravel(), cp.tile(cp.arange(columns), full)])
    lengths = np.repeat([0, per_row, columns], [1, rows - full, full])
    values = rng.standard_normal(len(features), dtype=cp.float32)
    arrays = values, features.astype(cp.int32), cp.asarray(np.cumsum(lengths), cp.int32)
    x = cupyx.scipy.sparse.csr_matrix(arrays, shape=(rows, columns))
    y = (x @ rng.standard_normal(columns, dtype=cp.float32) > 0).astype(cp.float32)
    fit = Fit(gh, HIGGS.params | {"max_depth": 6}, x, y)
    del features, arrays
    peak = peak_mib(lambda: fit(2))
    per_round, setup = fit.round_and_setup_ms(5, 1)
    return (
        f"peak {peak:,.0f} MiB beyond the input's {8 * x.nnz / MIB:,.0f}; "
        f"{per_round:.1f} ms a round, set-up {setup:.0f} ms"
    )


def paged() -> str:
    """4 GiB of bins in pinned host memory, with CuPy's pool capped at 1 GiB."""
    load, batches, cap, depth = Workload(1 << 20, 512, 0), 8, 1 << 30, 6
    x, y = (array.get() for array in generate(cp, load, load.rows, 0))

    class Batches(gh.DataIter):
        given = 0

        def next(self, input_data: Callable[..., None]) -> bool:
            self.given += 1
            if self.given <= batches:
                input_data(data=x, label=y)
            return self.given <= batches

        def reset(self) -> None:
            self.given = 0

    release_memory()
    pinned = np.frombuffer(cp.cuda.alloc_pinned_memory(256 * MIB), np.uint8, 256 * MIB)
    target = cp.empty(len(pinned), np.uint8)
    copy_rate = len(pinned) / seconds(lambda: target.set(pinned), 5)  # noqa: F821
    del target
    release_memory()
    cp.get_default_memory_pool().set_limit(cap)
    try:
        matrix = gh.ExtMemQuantileDMatrix(Batches())
        params = load.params | {"max_depth": depth, "device": "cuda"}
        _, one, six = (seconds(lambda n=n: gh.train(params, matrix, n)) for n in (1, 1, 6))
    finally:
        cp.get_default_memory_pool().set_limit(0)
    n_bytes = batches * x.size
    rate = (depth + 1) * n_bytes / ((six - one) / 5)  # a pass a level, and one for the margins
    return (
        f"{n_bytes / cap:.0f} times the cap: {200 * (six - one):.0f} ms a round, "
        f"{rate / 1e9:.1f} GB/s, {rate / copy_rate:.0%} of pinned at {copy_rate / 1e9:.1f} GB/s"
    )


def sampling() -> str:
    """synthetic, to show that rows and columns left out cost no time."""
    load = WORKLOADS["synthetic"]
    data, times = generate(cp, load, load.rows, 0), []
    for change in ({}, {"subsample": 0.25}, {"colsample_bytree": 0.3}):
        fit = Fit(gh, load.params | change, *data)
        fit(1)
        building = sum(kernel_times(fit.params, gh.QuantileDMatrix(*data))["build_narrow"]) / 1e3
        per_round = fit.round_and_setup_ms(30, REPEATS)[0]
        times.append(f"{change or 'all'}: {per_round:.2f} ms, of which histograms {building:.2f}")
    return "; ".join(times)


def huge() -> str:
    """Time per row with 500M x 13 rows, against 50M."""
    load, per_row = WORKLOADS["airline"], []
    for rows in (50_000_000, 500_000_000):
        x, y = cp.empty((rows, load.columns), cp.float32), cp.empty(rows, cp.float32)
        for seed, at in enumerate(range(0, rows, 50_000_000)):
            x[at : at + 50_000_000], y[at : at + 50_000_000] = generate(cp, load, 50_000_000, seed)
        release_memory()
        fit = Fit(gh, load.params, x, y)
        fit(1)
        per_row.append(1e6 * fit.round_and_setup_ms(20, 1)[0] / rows)
        del fit, x, y
    return (
        f"{per_row[0]:.3f} ns at 50M, {per_row[1]:.3f} at 500M ({per_row[1] / per_row[0] - 1:+.0%})"
    )


BENCHMARKS = {f.__name__: f for f in (approx, categorical, exact, sparse, paged, sampling, huge)}

if __name__ == "__main__":
    print(f"{hardware()}, XGBoost {xgboost.__version__}")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name]()}", flush=True)
        release_memory()
