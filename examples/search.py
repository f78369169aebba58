"""A random search for parameters. The rows are binned once, and every trial trains on those bins.

    python examples/save_flights.py && python examples/search.py

On a cluster, one DaskQuantileDMatrix serves many calls of `train` in the same way.
"""

import argparse
import random
from pathlib import Path

import pandas as pd

import gpuhist_dist as gh

LABEL = "late"
FIXED = {"objective": "binary:logistic", "eval_metric": "auc"}


def read_matrix(folder: Path, ref: gh.QuantileDMatrix | None = None) -> gh.QuantileDMatrix:
    table = pd.read_parquet(folder)
    return gh.QuantileDMatrix(table.drop(columns=LABEL), table[LABEL], ref=ref)


def draw_params(draws: random.Random) -> dict[str, float]:
    """Anything may vary but `max_bin`, which the matrix has fixed."""
    return {
        "max_depth": draws.randint(3, 9),
        "eta": round(10 ** draws.uniform(-1.5, -0.5), 3),
        "min_child_weight": round(10 ** draws.uniform(0, 2), 1),
        "subsample": round(draws.uniform(0.6, 1), 2),
        "colsample_bynode": round(draws.uniform(0.5, 1), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=300, help="at most, for each trial")
    options = parser.parse_args()

    dtrain = read_matrix(options.folder / "train")
    dvalid = read_matrix(options.folder / "valid", ref=dtrain)
    draws, trials = random.Random(0), []
    for _ in range(options.trials):
        params = draw_params(draws)
        booster = gh.train(
            FIXED | params,
            dtrain,
            options.rounds,
            evals=[(dvalid, "valid")],
            early_stopping_rounds=10,
            verbose_eval=False,
        )
        trials.append((booster.best_score, params))
        print(f"AUC {booster.best_score:.4f} in {booster.best_iteration + 1:3} rounds  {params}")
    score, params = max(trials, key=lambda trial: trial[0])
    print(f"Best: AUC {score:.4f}  {params}")


if __name__ == "__main__":
    main()
