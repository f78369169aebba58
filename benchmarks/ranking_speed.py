"""Times a ranking round beside XGBoost: python -m benchmarks.ranking_speed.

The generated rows have the shape of a web search set: graded labels, and queries of uneven size.
"""

import argparse
import functools
from types import ModuleType
from typing import Any

import numpy as np
import xgboost

import gpuhist_dist
from benchmarks.timing import DEVICE, hardware, seconds, xp

SETTINGS: dict[str, dict[str, Any]] = {
    "rank:ndcg": {"objective": "rank:ndcg"},
    "rank:ndcg, scored each round": {"objective": "rank:ndcg"},
    "rank:ndcg, mean": {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"},
    "rank:ndcg, unbiased": {"objective": "rank:ndcg", "lambdarank_unbiased": True},
    "rank:pairwise": {"objective": "rank:pairwise"},
    "rank:map": {"objective": "rank:map"},
}


def generate(rows: int, columns: int, query_size: int, seed: int) -> tuple[Any, Any, Any]:
    sizes = np.random.default_rng(seed).lognormal(np.log(query_size) - 0.18, 0.6, rows)
    ends = np.cumsum(np.ceil(sizes).astype(np.int64))
    qid = np.searchsorted(ends, np.arange(rows), "right")
    rng = xp.random.default_rng(seed)
    x = rng.standard_normal((rows, columns), dtype=np.float32)
    relevance = x[:, 0] + xp.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] + rng.standard_normal(rows)
    return x, xp.clip(xp.floor(relevance + 0.9), 0, 4).astype(np.float32), qid


def measure(
    library: ModuleType, name: str, sets: list[tuple[Any, Any, Any]], options: argparse.Namespace
) -> tuple[float, float]:
    """Milliseconds a round, and the objective's metric on fresh queries."""
    params = SETTINGS[name] | {"device": DEVICE, "max_depth": options.depth, "eta": 0.1}
    matrices: list[Any] = []
    for x, grades, qid in sets:
        labels = (grades > 1).astype(np.float32) if name == "rank:map" else grades
        ref = matrices[0] if matrices else None
        matrices.append(library.QuantileDMatrix(x, labels, qid=qid, ref=ref))
    evals = [(matrices[1], "valid")] if "scored" in name else []
    fit = functools.partial(library.train, params, matrices[0], evals=evals, verbose_eval=False)
    score = float(fit(options.rounds).eval(matrices[1]).rpartition(":")[2])  # also the warm-up
    one, many = (
        seconds(functools.partial(fit, rounds), options.repeats)
        for rounds in (1, options.rounds + 1)
    )
    return 1e3 * (many - one) / options.rounds, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_300_000)
    parser.add_argument("--columns", type=int, default=136)
    parser.add_argument("--query-size", type=int, default=120, help="on average")
    parser.add_argument("--depth", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    sets = [
        generate(rows, options.columns, options.query_size, seed)
        for seed, rows in enumerate((options.rows, options.rows // 4))
    ]
    print("| objective | ours, ms a round | XGBoost | speed-up | our metric | XGBoost's |")
    print("|---" * 6 + "|")
    for name in SETTINGS:
        own, own_score = measure(gpuhist_dist, name, sets, options)
        other, other_score = measure(xgboost, name, sets, options)
        print(
            f"| {name} | {own:.2f} | {other:.2f} | {other / own:.1f}x "
            f"| {own_score:.4f} | {other_score:.4f} |",
            flush=True,
        )
    print(f"{hardware()}, XGBoost {xgboost.__version__}")


if __name__ == "__main__":
    main()
