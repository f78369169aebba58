"""Times SHAP values beside XGBoost: python -m benchmarks.shap_speed [WORKLOAD ...]."""

import argparse
import functools

import numpy as np
import xgboost

import gpuhist_dist
from benchmarks.timing import DEVICE, hardware, seconds, xp
from benchmarks.workloads import WORKLOADS, generate

TRAINING_ROWS = 400_000


def compare(name: str, options: argparse.Namespace) -> None:
    load = WORKLOADS[name]
    x, y = generate(xp, load, min(load.rows, options.training_rows), seed=0)
    params = load.params | {"device": DEVICE}
    ours = gpuhist_dist.train(params, gpuhist_dist.QuantileDMatrix(x, y), options.rounds)
    theirs = xgboost.Booster({"device": DEVICE}, model_file=ours.save_raw())
    for mode, count in ("pred_contribs", options.rows), ("pred_interactions", options.rows // 50):
        rows, _ = generate(xp, load, count, seed=1)
        calls = [
            functools.partial(model.predict, library.DMatrix(rows), **{mode: True})
            for model, library in ((ours, gpuhist_dist), (theirs, xgboost))
        ]
        difference = np.abs(calls[0]() - calls[1]()).max()  # also the warm-up
        own, other = (1e3 * seconds(call, options.repeats) for call in calls)
        unpacked = 1e3 * seconds(lambda call=calls[0]: (ours.reset(), call()))
        print(
            f"| {name} | {mode} | {count:,} | {own:,.1f} | {unpacked:,.1f} | {other:,.1f} "
            f"| {other / own:.1f}x | {difference:.1e} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["higgs", "year", "covtype"])
    parser.add_argument("--rows", type=int, default=50_000, help="a fiftieth for interactions")
    parser.add_argument("--training-rows", type=int, default=TRAINING_ROWS)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    print(
        "| workload | values | rows | ours, ms | with packing the model | XGBoost, ms | speed-up "
        f"| largest difference |\n{'|---' * 8}|"
    )
    for name in options.workloads:
        compare(name, options)
    print(f"{hardware()}, XGBoost {xgboost.__version__}")


if __name__ == "__main__":
    main()
