"""Cross-validation and tuning beside XGBoost: python -m benchmarks.folds [cv] [tune] [memory]

The columns are those of `benchmarks.everyday`. Times run from the arrays to the result, after a
small warm-up. XGBoost repeats the trials of `tune` with `xgboost.train`, on folds that are binned
beforehand: the same settings, the same folds and at most as many rounds as ours grew.
"""

import argparse
import functools
from types import ModuleType
from typing import Any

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


def five_folds(lib: ModuleType, data: Any, rounds: int = CV_ROUNDS) -> float:
    return float(
        lib.cv(CV_PARAMS, lib.DMatrix(*data), rounds, nfold=5)["test-logloss-mean"].iloc[-1]
    )


def cv(options: argparse.Namespace) -> None:
    print(
        "| Rows | Ours, s | XGBoost, s | Speed-up | Loss against XGBoost's |\n" + "|---" * 5 + "|"
    )
    for rows in options.rows:
        data, took, losses = table(rows * options.scale), [], []
        for lib in (gpuhist_dist, xgboost):
            five_folds(lib, [each[:20_000] for each in data], 2)
            took.append(seconds(lambda: losses.append(five_folds(lib, data))))  # noqa: B023
        ratios = f"{took[1] / took[0]:.1f}x | {losses[0] / losses[1] - 1:+.2%}"
        print(f"| {len(data[1]):,} | {took[0]:.3g} | {took[1]:.3g} | {ratios} |", flush=True)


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

    def repeat(own: dict[str, Any], count: int, n_folds: int) -> float:
        params = PARAMS | {name: value for name, value in own.items() if value == value}
        fit = functools.partial(xgboost.train, params, num_boost_round=count, verbose_eval=False)
        return seconds(
            lambda: [fit(train, evals=[(test, "test")]) for train, test in folds[:n_folds]]
        )

    def estimate(own: dict[str, Any], count: int) -> float:
        """A fit's set-up is left out."""
        return 5 * count * (repeat(own, 2 + options.sample, 1) - repeat(own, 2, 1)) / options.sample

    repeat({}, 2, 5)
    fits = zip(settings.to_dict("records"), rounds, strict=True)
    theirs = sum(estimate(*fit) if options.sample else repeat(*fit, 5) for fit in fits)
    scaled = f", from {options.sample} rounds of each trial" * bool(options.sample)
    print(f"XGBoost: {theirs:.3g} s{scaled}. Speed-up {theirs / ours:.1f}x")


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
