"""Times DART and the refresh of a model beside XGBoost: python -m benchmarks.dart_speed."""

import argparse
import functools
import warnings
from types import ModuleType
from typing import Any

import xgboost

import gpuhist_dist as gh
from benchmarks.timing import DEVICE, Fit, hardware, seconds, xp
from benchmarks.workloads import WORKLOADS, generate
from gpuhist_dist.backend import to_host

HIGGS = WORKLOADS["higgs"]
REFRESHED_ROUNDS = 20


def dart(rows: int, rounds: int, params: dict[str, Any]) -> str:
    """The whole fit, from the raw array to a model on the host."""
    data, fresh = generate(xp, HIGGS, rows, 0), generate(xp, HIGGS, rows, 1)
    times, losses = [], []
    for fit in Fit(gh, params, *data), Fit(xgboost, params, *data):
        fit(30)
        times.append(seconds(functools.partial(fit, rounds)))
        losses.append(fit.loss(*fresh))
    return (
        f"{times[0]:.2f} s, XGBoost {times[1]:.2f} s ({times[1] / times[0]:.1f}x); "
        f"loss {losses[0]:.5f}, XGBoost {losses[1]:.5f} ({losses[0] / losses[1] - 1:+.2%})"
    )


def refresh(rows: int, params: dict[str, Any]) -> str:
    """XGBoost refreshes on the CPU, so it is given the new rows there."""
    grown = Fit(gh, params, *generate(xp, HIGGS, rows, 0))
    grown(REFRESHED_ROUNDS)
    start, new = grown.booster.save_raw(), generate(xp, HIGGS, rows, 1)
    on_host, margins = [to_host(array) for array in new], {}

    def update(library: ModuleType, device: str, data: Any) -> None:
        own = params | {"process_type": "update", "updater": "refresh", "device": device}
        booster = library.train(own, library.DMatrix(*data), REFRESHED_ROUNDS, xgb_model=start)
        margins[library] = booster.inplace_predict(on_host[0][:10_000], predict_type="margin")

    warnings.filterwarnings("ignore", "(?s).*manually specified the `updater`")
    ours = seconds(lambda: update(gh, DEVICE, new), 3)
    theirs = seconds(lambda: update(xgboost, "cpu", on_host))
    gap = abs(margins[gh] - margins[xgboost]).max()
    return f"{ours:.3f} s, XGBoost {theirs:.2f} s ({theirs / ours:.1f}x); margins within {gap:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--rate-drop", type=float, default=0.1)
    options = parser.parse_args()
    params = HIGGS.params | {"max_depth": options.depth}
    print(f"{hardware()}: {options.rows:,} x {HIGGS.columns}, depth {options.depth}", flush=True)
    figures = dart(options.rows, options.rounds, params | {"rate_drop": options.rate_drop})
    print(f"{options.rounds} rounds of DART: {figures}", flush=True)
    print(f"Refreshing {REFRESHED_ROUNDS} rounds: {refresh(options.rows, params)}")


if __name__ == "__main__":
    main()
