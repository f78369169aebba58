"""Whole fits of everyday jobs beside XGBoost: python -m benchmarks.everyday [JOB ...]

The columns are as businesses have them: flags, small counts, mostly zero, skewed and partly
missing. A fit is timed from the table to the model, after a small warm-up fit. Arrays start on the
GPU if there is one; frames and sparse matrices start on the host.
"""

import argparse
import dataclasses
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import xgboost

import gpuhist_dist
from benchmarks.timing import DEVICE, hardware, release_memory, seconds, to_host, xp

TEST_ROWS = 100_000
QUANTILES = [0.1, 0.25, 0.5, 0.75, 0.9]
SAMPLED = {"subsample": 0.8, "colsample_bytree": 0.8}
BINARY = {"objective": "binary:logistic"}


def business_columns(rows: int, columns: int, seed: int) -> tuple[Any, Any]:
    """The columns, and the normal numbers from which they were derived."""
    rng = xp.random.default_rng(seed)
    z = rng.standard_normal((columns, rows), dtype=xp.float32)
    kinds = [
        lambda v: v > 1,  # a flag
        lambda v: xp.exp(v),  # an amount
        lambda v: xp.floor(xp.exp(v / 2)),  # a small count
        lambda v: v > -0.3,
        lambda v: xp.where(v > 1.2, xp.exp(2 * v), 0),  # mostly zero
        lambda v: xp.where(rng.random(rows, dtype=xp.float32) < 0.4, xp.nan, v),
        lambda v: v > 2,  # a rare flag
        lambda v: xp.clip(xp.round(40 + 14 * v), 18, 90),  # an age
    ]
    x = xp.empty((rows, columns), xp.float32)
    for column in range(columns):
        x[:, column] = kinds[column % len(kinds)](z[column])
    return x, z


def signal(z: Any, output: int = 0, terms: int = 24) -> Any:
    rng, total = np.random.default_rng(output), 0
    for term in range(terms):
        a, b, c = (z[int(i)] for i in rng.integers(len(z), size=3))
        total = total + float(rng.choice([-1, 1]) / (1 + term) ** 0.5) * (a + b * xp.tanh(c) / 2)
    return total


@dataclasses.dataclass
class Job:
    rows: int
    columns: int
    rounds: int
    params: dict[str, Any]
    table: str = "array"  # or "frame" or "one-hot"
    call: str = "train"  # or "evaluated", "stopped", "scheduled", "cv" or "estimator"

    def data(self, rows: int, seed: int) -> tuple[Any, Any]:
        x, z = business_columns(rows, self.columns, seed)
        rng = xp.random.default_rng(seed + 1000)
        if classes := self.params.get("num_class"):
            scores = xp.stack([signal(z, output, 3) for output in range(classes)])
            y = (scores + rng.standard_normal(scores.shape, dtype=xp.float32)).argmax(axis=0)
        else:
            y = signal(z) + rng.standard_normal(rows, dtype=xp.float32)
            y = y > 1 if self.params["objective"] == "binary:logistic" else 10 * xp.exp(y / 4)
        y = y.astype(xp.float32)
        if self.table == "array":
            return x, y
        x, z, y = to_host(x), to_host(z), to_host(y)
        return (as_frame(x, z) if self.table == "frame" else one_hot(z)), y

    def fit(self, lib: ModuleType, train: Any, valid: Any, rounds: int) -> Callable[[], float]:
        """Trains, and returns a function that gives the loss on the validation rows."""
        params = {"device": DEVICE} | self.params
        if self.call == "cv":
            table = lib.cv(params, lib.DMatrix(*train), rounds, nfold=5)
            return lambda: float(table["test-logloss-mean"].iloc[-1])
        if self.call == "estimator":
            model = lib.XGBClassifier(n_estimators=rounds, enable_categorical=True, **params)
            booster = model.fit(*train).get_booster()
        else:
            bins = {"max_bin": params.get("max_bin", 256)}
            matrix, more = lib.QuantileDMatrix(*train, **bins), {}
            if self.call in ("evaluated", "stopped"):
                more["evals"] = [(lib.QuantileDMatrix(*valid, ref=matrix, **bins), "valid")]
            if self.call == "stopped":
                more["early_stopping_rounds"] = 50
            if self.call == "scheduled":
                more["callbacks"] = [lib.callback.LearningRateScheduler(lambda n: 0.2 * 0.99**n)]
            booster = lib.train(params, matrix, rounds, verbose_eval=False, **more)
        return lambda: self.loss(to_host(booster.inplace_predict(valid[0])), to_host(valid[1]))

    def loss(self, scores: Any, y: Any) -> float:
        scores = scores.astype(np.float64)
        match self.params["objective"]:
            case "binary:logistic":
                losses = -np.log(np.where(y, scores, 1 - scores))
            case "multi:softprob":
                losses = -np.log(scores[np.arange(len(y)), y.astype(int)])
            case "reg:absoluteerror":
                losses = np.abs(y - scores)
            case "reg:quantileerror":
                above = y[:, None] - scores
                losses = above * (np.array(QUANTILES) - (above < 0))
            case _:
                losses = (y - scores) ** 2
        return float(losses.mean())


def levels(values: Any, count: int) -> Any:
    return np.clip((values + 3) * count / 6, 0, count - 1).astype(np.int32)


def as_frame(x: Any, z: Any) -> pd.DataFrame:
    frame = pd.DataFrame(x).add_prefix("x")
    for column, count in enumerate((3, 7, 12, 50, 200, 1000)):
        names = [f"level {n * 7919 % count:04}" for n in range(count)]
        frame[f"x{column}"] = pd.Categorical.from_codes(levels(z[column], count), names)
    return frame


def one_hot(z: Any) -> Any:
    counts = np.resize([2, 5, 12, 40, 200], len(z))
    first = np.cumsum(counts) - counts
    indices = np.stack([levels(v, n) + at for v, n, at in zip(z, counts, first, strict=True)], 1)
    rows = indices.shape[0]
    parts = np.ones(indices.size, np.float32), indices.ravel(), np.arange(rows + 1) * len(z)
    return scipy.sparse.csr_matrix(parts, (rows, counts.sum()))


REGRESSION = {"objective": "reg:squarederror", "eta": 0.1}
JOBS = {
    "sampling-auc": Job(
        5_000_000, 60, 300, BINARY | SAMPLED | {"eta": 0.05, "max_depth": 8, "eval_metric": "auc"},
        call="evaluated",
    ),
    "early-stopping": Job(40_000, 35, 2000, BINARY | SAMPLED | {"eta": 0.03}, call="stopped"),
    "cv": Job(200_000, 50, 200, BINARY | SAMPLED | {"eta": 0.05}, call="cv"),
    "estimator": Job(1_000_000, 40, 300, BINARY | {"learning_rate": 0.1}, "frame", "estimator"),
    "100-classes": Job(200_000, 50, 20, {"objective": "multi:softprob", "num_class": 100}),
    "1024-bins": Job(2_000_000, 60, 200, REGRESSION | {"max_bin": 1024, "max_depth": 8}),
    "absolute-error": Job(1_000_000, 40, 200, REGRESSION | {"objective": "reg:absoluteerror"}),
    "quantiles": Job(
        500_000, 40, 100,
        REGRESSION | {"objective": "reg:quantileerror", "quantile_alpha": QUANTILES},
    ),
    "constrained-leafwise": Job(
        2_000_000, 50, 100,
        BINARY | {
            "eta": 0.1, "grow_policy": "lossguide", "max_leaves": 127, "max_depth": 0,
            "monotone_constraints": (1, -1, 0, 1),
        },
    ),
    "schedule": Job(3_000_000, 50, 300, REGRESSION | {"max_depth": 8}, call="scheduled"),
    "one-hot": Job(1_000_000, 30, 200, BINARY | {"eta": 0.1}, "one-hot"),
}  # fmt: skip


def measure(job: Job, scale: float, libraries: dict[str, ModuleType]) -> dict[str, Any]:
    rows = int(job.rows * scale)
    train, valid = job.data(rows, 0), job.data(min(rows // 4, TEST_ROWS), 1)
    result = {}
    for name, lib in libraries.items():
        job.fit(lib, valid, valid, 3)
        losses: list[Callable[[], float]] = []
        took = seconds(lambda: losses.append(job.fit(lib, train, valid, job.rounds)))  # noqa: B023
        result[name] = {"seconds": took, "loss": losses[0]()}
        release_memory()
    return result


def single_rows(libraries: dict[str, ModuleType]) -> dict[str, Any]:
    """One call of `inplace_predict` for each row, on the CPU, with the same 500 trees."""
    job = Job(50_000, 35, 500, BINARY | {"eta": 0.05})
    x, y = job.data(job.rows, 0)
    model = gpuhist_dist.train(job.params, gpuhist_dist.DMatrix(x, y), job.rounds).save_raw()
    rows, result = to_host(x[:2000])[:, None], {}
    for name, lib in libraries.items():
        booster = lib.Booster(model_file=model)
        booster.set_param({"device": "cpu", "nthread": 1})
        scores = np.concatenate([booster.inplace_predict(row) for row in rows])
        took = seconds(lambda each=booster.inplace_predict: [each(row) for row in rows], 3)
        result[name] = {"seconds": took / len(rows), "loss": job.loss(scores, to_host(y[:2000]))}
    return result


def table_row(name: str, result: dict[str, Any]) -> str:
    ours = result["ours"]
    cells = [name, f"{ours['seconds']:.3g}"]
    if theirs := result.get("xgboost"):
        cells += [f"{theirs['seconds']:.3g}", f"{theirs['seconds'] / ours['seconds']:.1f}x"]
        cells.append(f"{ours['loss'] / theirs['loss'] - 1:+.2%}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    known = [*JOBS, "single-rows"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(known)}; default all")
    parser.add_argument("--scale", type=float, default=1, help="share of each job's rows")
    parser.add_argument("--ours-only", action="store_true", help="leave XGBoost out")
    parser.add_argument("--json", type=Path, help="also save the figures here")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(known):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")

    libraries = {"ours": gpuhist_dist} | ({} if options.ours_only else {"xgboost": xgboost})
    print("| Job | Ours, s | XGBoost, s | Speed-up | Loss against XGBoost's |\n" + "|---" * 5 + "|")
    results = {}
    for name in options.jobs or known:
        fits = name in JOBS
        result = measure(JOBS[name], options.scale, libraries) if fits else single_rows(libraries)
        results[name] = result
        print(table_row(name, result), flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    fitted = [result for name, result in results.items() if name in JOBS and "xgboost" in result]
    if ratios := [each["xgboost"]["seconds"] / each["ours"]["seconds"] for each in fitted]:
        mean = statistics.geometric_mean(ratios)
        print(f"Fits: geometric mean {mean:.1f}x, least {min(ratios):.1f}x")
    print(f"{hardware()}, XGBoost {xgboost.__version__}")


if __name__ == "__main__":
    main()
