"""Cross-validation and tuning beside XGBoost: python -m benchmarks.folds [cv] [tune] [memory]

The columns are those of `benchmarks.everyday`. Times run from the arrays to the result, after a
small warm-up. XGBoost repeats the trials of `tune` with `xgboost.train`, on folds that are binned
beforehand: the same settings, the same folds and at most as many rounds as ours grew.
With --sample it runs only a few rounds of each fit, and the others are priced at their median.
"""

import argparse
import functools
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import xgboost
from sklearn.model_selection import StratifiedKFold

import gpuhist_dist
from benchmarks.everyday import BINARY, SAMPLED, Job
from benchmarks.timing import DEVICE, ON_GPU, hardware, peak_mib, seconds, to_host
from gpuhist_dist.tuning.recipe import patience

PARAMS = BINARY | {"device": DEVICE}
CV_PARAMS = PARAMS | SAMPLED | {"eta": 0.05}
CV_ROUNDS = 200
COLUMNS = 50


def table(rows: float) -> tuple[Any, Any]:
    return Job(0, COLUMNS, 0, BINARY).data(int(rows), 0)


class RoundClock(xgboost.callback.TrainingCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def after_iteration(self, *_: Any, **__: Any) -> bool:
        self.times.append(time.perf_counter())
        return False


def xgboost_seconds(fit: Callable[..., Any], rounds: int, sample: int | None) -> float:
    clock, run = RoundClock(), min(sample or rounds, rounds)
    took = seconds(lambda: fit(run, callbacks=[clock]))
    return took + (rounds - run) * float(np.median(np.diff(clock.times)))


def five_folds(lib: ModuleType, data: Any, rounds: int, **more: Any) -> None:
    lib.cv(CV_PARAMS, lib.DMatrix(*data), rounds, nfold=5, **more)


def cv(options: argparse.Namespace) -> None:
    print("| Rows | Ours, s | XGBoost, s | Speed-up |\n" + "|---" * 4 + "|")
    for rows in options.rows:
        data = table(rows * options.scale)
        for lib in (gpuhist_dist, xgboost):
            five_folds(lib, [each[:20_000] for each in data], 2)
        ours = seconds(functools.partial(five_folds, gpuhist_dist, data, CV_ROUNDS))
        print(f"| {len(data[1]):,} | {ours:.3g} ", end="", flush=True)
        fit = functools.partial(five_folds, xgboost, data)
        theirs = xgboost_seconds(fit, CV_ROUNDS, options.sample)
        print(f"| {theirs:.3g} | {theirs / ours:.1f}x |", flush=True)


def tune(options: argparse.Namespace) -> None:
    data, results = table(50_000 * options.scale), []

    def search(**more: Any) -> None:
        matrix = gpuhist_dist.DMatrix(*data)
        results.append(gpuhist_dist.tune(PARAMS, matrix, options.trials, verbose=False, **more))

    search(max_trees=10)
    ours, trials = seconds(search), results[-1].trials
    settings = trials.drop(columns=["status", "score", "rounds", "weight", "error"])
    # A finished trial went on past its best round. How far a pruned one did is not counted.
    rounds = trials.rounds + trials.eta.map(patience) * (trials.status == "finished")
    print(f"{len(trials)} trials, {5 * rounds.sum():,} trees: {ours:.3g} s", flush=True)

    (x, y), folds = data, []
    for rows in StratifiedKFold(5, shuffle=True, random_state=0).split(*[to_host(y)] * 2):
        train = xgboost.QuantileDMatrix(x[rows[0]], y[rows[0]])
        folds.append((train, xgboost.QuantileDMatrix(x[rows[1]], y[rows[1]], ref=train)))

    def repeat(own: dict[str, Any], count: int) -> float:
        params = PARAMS | {name: value for name, value in own.items() if value == value}
        fits = [
            functools.partial(xgboost.train, params, train, evals=[(test, "t")], verbose_eval=False)
            for train, test in folds[: 1 if options.sample else None]
        ]
        return 5 * float(np.mean([xgboost_seconds(fit, count, options.sample) for fit in fits]))

    repeat({}, 2)
    theirs = sum(map(repeat, settings.to_dict("records"), rounds))
    scaled = f", from {options.sample} rounds of each trial" * bool(options.sample)
    print(f"XGBoost: {theirs:.3g} s{scaled}. Speed-up {theirs / ours:.1f}x", flush=True)


def memory(options: argparse.Namespace) -> None:
    if not ON_GPU:
        return
    print("| Rows | Arrays on | One fit, MiB | Five folds, MiB | Ratio |\n" + "|---" * 5 + "|")
    for rows in options.rows:
        on_device = table(rows * options.scale)
        for where, data in (("the host", list(map(to_host, on_device))), ("the GPU", on_device)):

            def one_fit(data: Any = data) -> None:
                gpuhist_dist.train(CV_PARAMS, gpuhist_dist.DMatrix(*data), 20)

            one, five = (
                peak_mib(one_fit),
                peak_mib(functools.partial(five_folds, gpuhist_dist, data, 20)),
            )
            cells = f"{one:,.0f} | {five:,.0f} | {five / max(one, 1):.2f}"
            print(f"| {len(data[1]):,} | {where} | {cells} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (cv, tune, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default all")
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 200_000, 1_000_000])
    parser.add_argument("--scale", type=float, default=1, help="share of the rows")
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--sample", type=int, help="time so many of XGBoost's rounds, and scale up")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in options.parts or parts:
        parts[name](options)
    print(f"{hardware()}, XGBoost {xgboost.__version__}")


if __name__ == "__main__":
    main()
