"""Validation loss of every objective beside XGBoost's, on generated rows.

    python -m benchmarks.objective_quality [--device cuda] [--only reg:]

Each figure is the mean over a few data sets, in the objective's default metric.
"""

import argparse
from types import ModuleType
from typing import Any

import numpy as np
import xgboost

import gpuhist_dist
from gpuhist_dist.params import OBJECTIVES
from tests.losses import label_kind, make_targets

NEEDS: dict[str, dict[str, Any]] = {
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3},
    "reg:quantileerror": {"quantile_alpha": [0.1, 0.5, 0.9]},
    "reg:expectileerror": {"expectile_alpha": [0.1, 0.5, 0.9]},
    # XGBoost's default scores raw margins as if they were probabilities.
    "binary:logitraw": {"eval_metric": "error@0"},
}
VARIANTS: list[dict[str, Any]] = [
    {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"},
    {"objective": "rank:ndcg", "lambdarank_unbiased": True},
    {"objective": "survival:aft", "aft_loss_distribution": "logistic"},
    {"objective": "survival:aft", "aft_loss_distribution": "extreme"},
]


def final_score(
    library: ModuleType, params: dict[str, Any], rows: int, rounds: int, seed: int
) -> tuple[str, float]:
    matrices = []
    for own_seed in (2 * seed, 2 * seed + 1):
        x = np.random.default_rng(1000 + own_seed).normal(size=(rows, 8)).astype(np.float32)
        signal = 0.6 * x[:, 0] + 0.7 * np.sin(2 * x[:, 1]) + 0.4 * x[:, 2] * (x[:, 3] > 0)
        targets = make_targets(label_kind(params["objective"]), signal, own_seed)
        matrices.append(library.DMatrix(x, **targets))
    history: dict[str, Any] = {}
    library.train(
        {"eta": 0.15, "max_depth": 4} | params,
        matrices[0],
        rounds,
        evals=[(matrices[1], "valid")],
        evals_result=history,
        verbose_eval=False,
    )
    ((metric, scores),) = history["valid"].items()
    return metric, scores[-1]


def shortfall(metric: str, ours: float, theirs: float) -> float:
    """How much worse ours is, as a share."""
    return (theirs - ours if metric.startswith(("ndcg", "map")) else ours - theirs) / abs(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", help="a prefix of the objectives to run")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--sets", type=int, default=3)
    options = parser.parse_args()
    print(f"| Objective | Metric | Ours | XGBoost {xgboost.__version__} | Worse by |")
    print("|---|---|---|---|---|")
    for case in [{"objective": name} for name in OBJECTIVES] + VARIANTS:
        name = case["objective"]
        absent = name == "reg:expectileerror" and xgboost.__version__ < "3.4"
        if absent or not name.startswith(options.only):
            continue
        params = case | NEEDS.get(name, {}) | {"device": options.device, "nthread": 1}
        means = []
        for library in (gpuhist_dist, xgboost):
            sets = range(options.sets)
            runs = [final_score(library, params, options.rows, options.rounds, n) for n in sets]
            means.append(float(np.mean([score for _, score in runs])))
        metric, (ours, theirs) = runs[0][0], means
        title = " ".join([f"`{name}`", *(f"{k}={v}" for k, v in case.items() if k != "objective")])
        worse = shortfall(metric, ours, theirs)
        print(f"| {title} | `{metric}` | {ours:.5f} | {theirs:.5f} | {worse:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
