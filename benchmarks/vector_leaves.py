"""Vector leaves and `split_outputs` beside XGBoost: python -m benchmarks.vector_leaves --help."""

import argparse
from typing import Any

import numpy as np
import xgboost

import gpuhist_dist as gh
from benchmarks.timing import Fit, hardware, release_memory, seconds, xp
from benchmarks.workloads import signal

COLUMNS = 50
FACTORS = 10
PARAMS = {"multi_strategy": "multi_output_tree", "max_depth": 6, "eta": 0.1}
TASKS = {
    "targets": lambda outputs: {"objective": "reg:squarederror"},
    "classes": lambda outputs: {"objective": "multi:softprob", "num_class": outputs},
}


def draw(task: str, outputs: int, rows: int, seed: int) -> tuple[Any, Any]:
    """Each output is its own mixture of ten functions of the columns, plus noise."""
    rng = xp.random.default_rng(seed)
    x = rng.standard_normal((rows, COLUMNS), dtype=xp.float32)
    factors = xp.stack([signal(xp, x, factor) for factor in range(FACTORS)], axis=1)
    mixtures = np.random.default_rng(0).normal(size=(FACTORS, outputs)) / FACTORS**0.5
    scores = factors @ xp.asarray(mixtures, xp.float32)
    scores += rng.standard_normal(scores.shape, dtype=xp.float32)
    return x, scores if task == "targets" else scores.argmax(axis=1).astype(xp.float32)


def measure(fit: Fit, fresh: tuple[Any, Any], rounds: int, repeats: int) -> tuple[float, ...]:
    """Milliseconds a round, the loss on fresh rows, and milliseconds to predict."""
    fit(rounds)  # later rounds have kernels of their own to compile
    per_round = fit.round_and_setup_ms(rounds - 1, repeats)[0]
    loss = fit.loss(*fresh)
    return per_round, loss, 1e3 * seconds(lambda: fit.booster.inplace_predict(fit.x), 3)


def compare(task: str, outputs: int, options: argparse.Namespace) -> None:
    params, data = PARAMS | TASKS[task](outputs), draw(task, outputs, options.rows, 0)
    how = draw(task, outputs, options.rows // 10, 1), options.rounds, options.repeats
    their_ms, their_loss, predicting = measure(Fit(xgboost, params, *data), *how)
    print(
        f"{outputs} {task}: XGBoost {their_ms:.1f} ms a round, loss {their_loss:.4f}, "
        f"prediction {predicting:.1f} ms",
        flush=True,
    )
    for split_outputs in (0, *options.split_outputs):
        fit = Fit(gh, params | {"split_outputs": split_outputs}, *data)
        ms, loss, predicting = measure(fit, *how)
        print(
            f"  split_outputs={split_outputs}: {ms:.2f} ms ({their_ms / ms:.1f}x), "
            f"loss {loss:.4f} ({loss / their_loss - 1:+.1%}), prediction {predicting:.1f} ms",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--outputs", nargs="+", type=int, default=[10, 100])
    parser.add_argument("--split-outputs", nargs="*", type=int, default=[5])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    print(f"{hardware()}, XGBoost {xgboost.__version__}, {options.rows:,} x {COLUMNS}")
    for task in options.tasks:
        for outputs in options.outputs:
            compare(task, outputs, options)
            release_memory()
