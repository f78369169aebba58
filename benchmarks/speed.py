"""Times training and prediction beside XGBoost: python -m benchmarks.speed [WORKLOAD ...].

Each workload runs in a process of its own, so that no allocator's cache hides memory.
"""

import argparse
import dataclasses
import json
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.workloads import WORKLOADS, generate

FRESH_ROWS = 1_000_000
PEAK_ROUNDS = 10  # enough for a fit to grow a round's trees side by side, which takes more memory
VARIANTS = {
    "higgs-depth-6": dataclasses.replace(WORKLOADS["higgs"], overrides={"max_depth": 6}),
    "higgs-depth-12": dataclasses.replace(WORKLOADS["higgs"], overrides={"max_depth": 12}),
    "higgs-evaluated": WORKLOADS["higgs"],
}
LOADS = WORKLOADS | VARIANTS
HEADINGS = {
    "round ms": "Round, ms",
    "set-up ms": "Set-up, ms",
    "host set-up ms": "Set-up from NumPy, ms",
    "predict ms": "Predicting all rows, ms",
    "peak MiB": "Peak memory beyond the input, MiB",
}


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
        Fit(library, load.params, x[:2000], y[:2000])(PEAK_ROUNDS)  # loads the kernels
        if ON_GPU:
            figures["peak MiB"] = peak_mib(lambda fit=fit: fit(PEAK_ROUNDS))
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
    result["ours"]["estimate MiB"] = estimated_mib(load.params, x, y)
    return result | {"xgboost version": xgboost.__version__}


def estimated_mib(params: dict[str, Any], x: Any, y: Any) -> float:
    from gpuhist_dist import QuantileDMatrix
    from gpuhist_dist.backend import open_backend
    from gpuhist_dist.collective.group import SingleRank
    from gpuhist_dist.params import parse_params
    from gpuhist_dist.training.learner import ModelSpec
    from gpuhist_dist.training.session import Session

    spec = ModelSpec(parse_params(params), QuantileDMatrix(x, y), n_rounds=PEAK_ROUNDS)
    with open_backend() as backend, Session([spec], backend, SingleRank()) as session:
        report = session.learners[0].report()
    return int(report["estimated_peak_bytes"]) / 2**20


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table_row(result: dict[str, Any], measures: list[str]) -> str:
    ours, theirs = result["ours"], result["xgboost"]
    cells = [
        f"{figure(ours[key])} / {figure(theirs[key])} ({theirs[key] / ours[key]:.1f}x)"
        if key in ours
        else ""
        for key in measures
    ]
    estimate = f"{ours['peak MiB'] / ours['estimate MiB'] - 1:+.0%}" if "peak MiB" in ours else ""
    loss = f"{ours['loss']:.4f} ({ours['loss'] / theirs['loss'] - 1:+.2%})"
    return f"| {' | '.join([result['workload'], *cells, estimate, loss])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"any of {', '.join(LOADS)}; default the first eight"
    )
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="share of each workload's rows")
    parser.add_argument("--host-input", type=int, default=0, help="also time N fits from NumPy")
    parser.add_argument("--json", type=Path, help="also save the figures here")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(LOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    measures = [key for key in HEADINGS if options.host_input or key != "host set-up ms"]
    headings = ["Workload", *map(HEADINGS.__getitem__, measures), "Peak against our estimate"]
    headings.append("Loss on fresh rows, against XGBoost's")
    print(f"Ours / XGBoost's\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    results, context = [], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in options.workloads or WORKLOADS:
            results.append(pool.submit(measure, name, options).result())
            print(table_row(results[-1], measures), flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1) + "\n")
    ratios = [result["xgboost"]["round ms"] / result["ours"]["round ms"] for result in results]
    if min(ratios) > 0:  # on a tiny scale, noise can exceed the rounds
        print(f"A round: geometric mean {statistics.geometric_mean(ratios):.1f}x")
    print(f"{results[0]['hardware']}, XGBoost {results[0]['xgboost version']}")


if __name__ == "__main__":
    main()
