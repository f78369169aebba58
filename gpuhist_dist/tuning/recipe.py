"""The settings of `tune`'s trials: a recipe, then a fixed portfolio, then random draws.

A trial's settings depend on no result, so trials can run in any order and on any worker. The
numbers were chosen on the tables of benchmarks/real_tables.py, other than the held-out ones.
"""

from typing import Any, NamedTuple

from gpuhist_dist.backend.random_keys import random_key

MAX_ROUNDS = 3000
# A trial learns little before its learning rates add up to this, so fewer rounds need a higher one.
MIN_TOTAL_RATE, MAX_ETA = 30, 0.5
MAX_DEPTH = 10
# The hessians of these say how sure a row is, so the penalties must not shrink with a rare class.
LOGISTIC_OBJECTIVES = ("binary:logi", "reg:logistic", "multi:")
LOGISTIC_HESSIAN = 0.2


class TableShape(NamedTuple):
    n_rows: int
    n_features: int
    n_categorical: int
    n_outputs: int
    objective: str
    max_rounds: int = MAX_ROUNDS  # fewer if the user limits the trees
    mean_weight: float = 1.0
    mean_hessian: float = 1.0  # weighted, before the first tree


class TrialSettings(NamedTuple):
    """For 10,000 rows. The two penalties are in rows' worth of hessian."""

    max_depth: int
    eta: float
    reg_lambda: float
    min_child_weight: float
    subsample: float
    colsample_bynode: float


RECIPE = TrialSettings(6, 0.04, 10, 2, 0.85, 0.6)
# Roughly in the order of what each added to a blend of those before it.
PORTFOLIO = [
    TrialSettings(3, 0.08, 50, 2, 0.7, 0.35),
    TrialSettings(9, 0.06, 5, 1, 1.0, 0.8),
    TrialSettings(4, 0.05, 5, 5, 0.85, 0.6),
    TrialSettings(10, 0.05, 5, 20, 0.85, 0.3),
    TrialSettings(5, 0.06, 1, 0.5, 1.0, 1.0),
    TrialSettings(6, 0.04, 1, 0.5, 0.5, 0.2),
    TrialSettings(8, 0.05, 30, 1, 0.85, 0.6),
    TrialSettings(3, 0.05, 1, 1, 0.7, 1.0),
    TrialSettings(7, 0.08, 200, 1, 0.85, 0.6),
    TrialSettings(2, 0.1, 5, 10, 0.85, 0.3),
    TrialSettings(5, 0.04, 70, 1, 0.5, 0.2),
    TrialSettings(7, 0.04, 0.5, 1, 0.9, 0.9),
]
SPACE: dict[str, tuple[float, ...]] = {
    "max_depth": (3, 4, 4, 5, 5, 6, 6, 7, 8, 9),
    "eta": (0.04, 0.05, 0.07),
    "reg_lambda": (0.3, 1, 3, 10, 30, 100),
    "min_child_weight": (0.5, 1, 3, 10, 30),
    "subsample": (0.5, 0.7, 0.85, 1.0),
    "colsample_bynode": (0.2, 0.35, 0.5, 0.75, 1.0),
}
# From so many rows on: a factor on the learning rate, and levels added to the depth. Small tables
# gain most from small steps, and large ones would need too many of them.
BY_ROWS = [(0, 0.75, -1), (6000, 1.0, 0), (20_000, 1.5, 0), (100_000, 2.0, 1), (1_000_000, 2.5, 2)]


def trial_settings(number: int, shape: TableShape, seed: int) -> dict[str, Any]:
    if number <= len(PORTFOLIO):
        settings = [RECIPE, *PORTFOLIO][number]._asdict()
    else:
        settings = {
            name: values[random_key(seed, f"trial's {name}", number) % len(values)]
            for name, values in SPACE.items()
        }
    _, faster, deeper = max(row for row in BY_ROWS if row[0] <= shape.n_rows)
    settings["max_depth"] = min(max(settings["max_depth"] + deeper, 2), MAX_DEPTH)
    eta = max(settings["eta"] * faster, MIN_TOTAL_RATE / shape.max_rounds)
    settings["eta"] = _rounded(min(eta, MAX_ETA))
    # A large mean, as with high counts, may come from a few rows, and would bar splits of the rest.
    hessian = min(shape.mean_hessian, shape.mean_weight)
    if shape.objective.startswith(LOGISTIC_OBJECTIVES):
        hessian = LOGISTIC_HESSIAN * shape.mean_weight
    for name in "reg_lambda", "min_child_weight":
        settings[name] = _rounded(settings[name] * hessian)
    if shape.n_categorical:
        settings["category_encoding"] = "target"
    return settings


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def patience(eta: float) -> int:
    """Rounds without a better score after which a trial stops. Small steps need more of them."""
    return round(min(max(2.4 / max(eta, 1e-6), 10), 200))
