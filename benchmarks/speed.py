"""Times training and prediction beside XGBoost: python -m benchmarks.speed [WORKLOAD ...].

Each workload runs in a process of its own, so that no allocator's cache hides memory.
"""

import argparse
import dataclasses
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.workloads import WORKLOADS, generate

FRESH_ROWS = 1_000_000
VARIANTS = {
    "higgs-depth-6": dataclasses.replace(WORKLOADS["higgs"], overrides={"max_depth": 6}),
    "higgs-depth-12": dataclasses.replace(WORKLOADS["higgs"], overrides={"max_depth": 12}),
    "higgs-evaluated": WORKLOADS["higgs"],
}
LOADS = WORKLOADS | VARIANTS
MEASURES = ["round ms", "set-up ms", "host set-up ms", "predict ms", "peak MiB"]


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    import xgboost

    import gpuhist_dist
    from benchmarks.timing import ON_GPU, Fit, hardware, peak_mib, seconds, to_host, xp

    load = LOADS[name]
    x, y = generate(xp, load, int(load.rows * options.scale), seed=0)
    fresh = generate(xp, load, int(min(load.rows, FRESH_ROWS) * options.scale), seed=1)
    validation = fresh if name == "higgs-evaluated" else None
    result: dict[str, Any] = {"workload": name, "hardware": hardware()}
    for key, library in (("ours", gpuhist_dist), ("xgboost", xgboost)):
        fit, figures = Fit(library, load.params, x, y, validation=validation), {}
        Fit(library, load.params, x[:2000], y[:2000])(2)  # loads the kernels
        if ON_GPU:
            figures["peak MiB"] = peak_mib(lambda fit=fit: fit(2))
        timed = fit.round_and_setup_ms(options.rounds, options.repeats)
        figures["round ms"], figures["set-up ms"] = timed
        figures["loss"] = fit.loss(*fresh)
        predicting = seconds(lambda fit=fit: fit.booster.inplace_predict(x), options.repeats + 2)
        figures["predict ms"] = 1e3 * predicting
        if options.host_input and name not in VARIANTS:
            from_host = Fit(library, load.params, to_host(x), to_host(y))
            whole = seconds(lambda fit=from_host: fit(1), options.host_input)
            figures["host set-up ms"] = 1e3 * whole - figures["round ms"]
        result[key] = figures
    return result | {"xgboost version": xgboost.__version__}


def table_row(result: dict[str, Any]) -> str:
    ours, theirs = result["ours"], result["xgboost"]
    cells = [
        f"{ours[key]:,.{2 if ours[key] < 100 else 0}f} / {theirs[key]:,.{1 if theirs[key] < 100 else 0}f}"
        f" ({theirs[key] / ours[key]:.1f}x)"
        if key in ours
        else ""
        for key in MEASURES
    ]
    loss = f"{ours['loss']:.4f} ({ours['loss'] / theirs['loss'] - 1:+.2%})"
    return f"| {' | '.join([result['workload'], *cells, loss])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(LOADS)}; default all")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="share of each workload's rows")
    parser.add_argument("--host-input", type=int, default=0, help="also time N fits from NumPy")
    parser.add_argument("--json", type=Path, help="also save the figures here")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(LOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    print(f"Ours / XGBoost's\n| workload | {' | '.join(MEASURES)} | loss |\n{'|---' * 7}|")
    results, context = [], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in options.workloads or LOADS:
            results.append(pool.submit(measure, name, options).result())
            print(table_row(results[-1]), flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1) + "\n")
    print(f"{results[0]['hardware']}, XGBoost {results[0]['xgboost version']}")


if __name__ == "__main__":
    main()
