"""The settings of `tune`'s trials: a recipe, then a fixed portfolio, then random draws.

A trial's settings depend on no result, so trials can run in any order and on any worker.
"""

from typing import Any, NamedTuple

from gpuhist_dist.backend.random_keys import random_key

MAX_ROUNDS = 2000
ETA = 0.06


class TableShape(NamedTuple):
    n_rows: int
    n_features: int
    n_categorical: int
    n_outputs: int
    objective: str
    max_rounds: int = MAX_ROUNDS  # fewer if the user limits the trees


SPACE: dict[str, tuple[Any, ...]] = {
    "max_depth": (3, 4, 5, 6, 7, 8),
    "min_child_weight": (1.0, 3.0, 10.0),
    "reg_lambda": (1.0, 3.0, 10.0, 30.0),
    "subsample": (0.6, 0.8, 1.0),
    "colsample_bynode": (0.25, 0.4, 0.6, 0.8),
}
PORTFOLIO = [(6, 1.0, 3.0, 0.8, 0.5), (4, 3.0, 10.0, 0.8, 0.4), (8, 1.0, 30.0, 0.8, 0.4)]


def trial_settings(number: int, shape: TableShape, seed: int) -> dict[str, Any]:
    if number < len(PORTFOLIO):
        settings: dict[str, Any] = dict(zip(SPACE, PORTFOLIO[number], strict=True))
    else:
        settings = {
            name: values[random_key(seed, f"trial's {name}", number) % len(values)]
            for name, values in SPACE.items()
        }
    settings["eta"] = round(min(max(ETA, 30 / shape.max_rounds), 0.5), 3)
    if shape.n_categorical:
        settings["category_encoding"] = "target"
    return settings


def patience(eta: float) -> int:
    """Rounds without a better score after which a trial stops. Small steps need more of them."""
    return round(min(max(2.4 / max(eta, 1e-6), 10), 200))
