"""On real data, each kind of model is at most 1% above XGBoost's validation loss."""

import numpy as np
import pytest

import gpuhist_dist as gh
from tests.flights import CATEGORIES, load_flights

COMMON = {"objective": "binary:logistic", "eta": 0.2, "max_depth": 5, "min_child_weight": 10}
KINDS = {
    "plain": {},
    "regression": {"objective": "reg:squarederror"},
    "categorical": {},
    "constrained": {
        "monotone_constraints": {"sched_dep_time": 1, "distance": -1},
        "interaction_constraints": [["month", "sched_dep_time", "origin"], ["carrier", "dest"]],
    },
    "uniform": {"subsample": 0.3},
    "by gradient": {"subsample": 0.2, "sampling_method": "gradient_based"},
    "columns": {f"colsample_by{unit}": 0.75 for unit in ("tree", "level", "node")},
    "leaf-wise": {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 24},
    "approx": {"tree_method": "approx"},
    "forest": {"num_parallel_tree": 5, "subsample": 0.6, "colsample_bynode": 0.6, "eta": 0.8},
}
# Two libraries draw different samples, so those losses are averaged over seeds.
SEEDS = {"uniform": 4, "by gradient": 4, "columns": 4, "forest": 4}


def validation_loss(library, kind, device):
    params = COMMON | KINDS[kind] | {"device": device, "nthread": 1}
    matrices = []
    for split in load_flights(every=8):
        x = split.X.drop(columns="day")  # the validation days are never seen in training
        if kind != "categorical":
            x = x.assign(**{name: x[name].cat.codes for name in CATEGORIES})
        y = split.delay if kind == "regression" else split.late
        matrices.append(library.DMatrix(x, y, enable_categorical=True))
    train, valid = matrices
    losses, rounds = [], 20 // params.get("num_parallel_tree", 1)
    for seed in range(SEEDS.get(kind, 1)):
        errors = library.train(params | {"seed": seed}, train, rounds).predict(valid) - y.to_numpy()
        errors = np.abs(np.float64(errors))
        losses.append(
            np.sqrt(np.mean(errors**2)) if kind == "regression" else -np.log1p(-errors).mean()
        )
    return np.mean(losses)


@pytest.mark.parametrize("kind", KINDS)
def test_validation_loss(device, kind):
    xgboost = pytest.importorskip("xgboost")
    ours, theirs = validation_loss(gh, kind, device), validation_loss(xgboost, kind, "cpu")
    assert ours <= 1.01 * theirs
