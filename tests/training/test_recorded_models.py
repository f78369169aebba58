"""A broad set of fits, held to the bytes in recorded_models.json.

A change that moves a hash changes users' models. If that is meant, record the hashes again:

    python -m tests.training.test_recorded_models > tests/training/recorded_models.json
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuhist_dist as gh
from tests.training.tasks import pinned_form

ROWS = 3000
# Made in integers, which no version of NumPy can change.
CELLS = np.arange(ROWS * 7).reshape(-1, 7)
CELLS = (CELLS * CELLS % 1_000_003 * 48_271 + CELLS) % 65_537
WHOLE = CELLS % [2000, 700, 256, 9, 2, 3, 40]
X = np.where(CELLS % 13, WHOLE, np.nan)
SCORE = (
    WHOLE[:, 0] // 20 + WHOLE[:, 1] // 9 + WHOLE[:, 2] * WHOLE[:, 4] // 8 + WHOLE[:, 6] ** 2 % 37
)
POSITIVE, FLAG, CLASS = (SCORE + 1) / 64, SCORE > 115, SCORE // 40 % 4
WEIGHT = (1 + CELLS[:, 0] % 7) / 4
QUERIES = {"qid": np.arange(ROWS) // 25}
BOUNDS = {"label_lower_bound": POSITIVE, "label_upper_bound": np.where(FLAG, np.inf, POSITIVE)}

OBJECTIVES = [
    ("reg:squarederror", {}, {"label": POSITIVE}),
    ("reg:squarederror", {"base_score": 2}, {"label": np.c_[POSITIVE, FLAG]}),
    ("reg:squaredlogerror", {"base_score": 1}, {"label": POSITIVE}),
    ("reg:logistic", {}, {"label": SCORE / 256}),
    ("reg:pseudohubererror", {"base_score": 2}, {"label": POSITIVE}),
    ("reg:absoluteerror", {}, {"label": POSITIVE}),
    ("reg:quantileerror", {"quantile_alpha": [0.1, 0.5, 0.9]}, {"label": POSITIVE}),
    ("reg:expectileerror", {"expectile_alpha": [0.2, 0.8]}, {"label": POSITIVE}),
    ("reg:gamma", {}, {"label": POSITIVE}),
    ("reg:tweedie", {"tweedie_variance_power": 1.3}, {"label": POSITIVE}),
    ("count:poisson", {}, {"label": CLASS}),
    ("binary:logistic", {"scale_pos_weight": 2}, {"label": FLAG}),
    ("binary:logitraw", {}, {"label": FLAG}),
    ("binary:hinge", {}, {"label": FLAG}),
    ("multi:softmax", {"num_class": 4}, {"label": CLASS}),
    ("multi:softprob", {"num_class": 4, "num_parallel_tree": 2}, {"label": CLASS}),
    ("rank:pairwise", {"lambdarank_pair_method": "mean"}, {"label": CLASS} | QUERIES),
    ("rank:ndcg", {"lambdarank_unbiased": True}, {"label": CLASS} | QUERIES),
    ("rank:map", {}, {"label": FLAG} | QUERIES),
    ("survival:aft", {"aft_loss_distribution": "logistic"}, BOUNDS),
    ("survival:cox", {}, {"label": np.where(CLASS, POSITIVE, -POSITIVE)}),
]
SAMPLED = {"subsample": 0.6, "colsample_bytree": 0.8, "colsample_bynode": 0.7, "seed": 5}
TREES = {
    "default": {},
    "sampled": SAMPLED,
    "by gradient": {
        "subsample": 0.3,
        "sampling_method": "gradient_based",
        "colsample_bylevel": 0.5,
    },
    "deep": {"max_depth": 13, "min_child_weight": 0, "lambda": 0.25},
    "penalised": {"gamma": 0.5, "alpha": 2, "max_delta_step": 0.25, "min_child_weight": 30},
    "leaf-wise": {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0},
    "few leaves": {"max_leaves": 11, "max_cached_hist_node": 2},
    "constrained": {
        "monotone_constraints": (1, -1),
        "interaction_constraints": [[0, 1], [2, 4, 6]],
    },
    "few bins": {"max_bin": 7, "max_cat_to_onehot": 64},
    "many bins": {"max_bin": 1500, "max_cat_threshold": 5},
    "approx": {"tree_method": "approx", "max_bin": 40},
    "exact": {"tree_method": "exact", "gamma": 0.5, "subsample": 0.8},
    "paged": {"external_memory": "host"},
}


def frame():
    table = pd.DataFrame(X[:, :5], columns=list("abcde"))
    names = {"few": [f"k{n}" for n in WHOLE[:, 5]], "many": WHOLE[:, 6] * 10}
    return table.assign(**{name: pd.Categorical(values) for name, values in names.items()})


TABLES = {
    "dense": lambda: gh.DMatrix(X, POSITIVE),
    "frame": lambda: gh.DMatrix(frame(), POSITIVE, weight=WEIGHT, enable_categorical=True),
    "sparse": lambda: gh.DMatrix(scipy.sparse.csr_array(WHOLE * (CELLS % 5 == 0)), POSITIVE),
}


def fit(params, matrix, **more):
    return gh.train(params, matrix, 3, verbose_eval=False, **more)


def squared_error(margins, matrix):
    return margins - matrix.get_label(), np.ones(len(margins))


def stepped(params):
    matrix = TABLES["dense"]()
    booster = gh.Booster(params | SAMPLED, [matrix])
    for number in range(3):
        booster.update(matrix, number)
    return booster


def stopped_early(params):
    evals = [(gh.DMatrix(X[2000:], FLAG[2000:]), "valid")]
    params = params | {"objective": "binary:logistic", "eta": 2, "eval_metric": ["auc", "logloss"]}
    train = gh.DMatrix(X[:2000], FLAG[:2000])
    return gh.train(params, train, 30, evals, early_stopping_rounds=2, verbose_eval=False)


def cross_validated(params):
    table = gh.cv(params | SAMPLED, TABLES["frame"](), 3, as_pandas=False, seed=3)
    return json.dumps({name: np.float32(values).tolist() for name, values in table.items()})


def with_objective(name, own, targets, weighted):
    weight = WEIGHT[::25] if "qid" in targets else WEIGHT
    targets = targets | ({"weight": weight} if weighted else {})
    own = {"objective": name} | own | (SAMPLED if weighted else {})
    return lambda params: fit(params | own, gh.DMatrix(X, **targets))


FITS = {
    f"{name} {' '.join(own)}{' weighted' * weighted}": with_objective(name, own, targets, weighted)
    for name, own, targets in OBJECTIVES
    for weighted in (False, True)
}
FITS |= {
    f"{name} on {table}": lambda params, own=own, make=make: fit(params | own, make())
    for name, own in TREES.items()
    for table, make in TABLES.items()
    if (name, table) != ("exact", "frame")
}
FITS |= {
    "quantile matrix": lambda params: fit(params, gh.QuantileDMatrix(X, POSITIVE)),
    "base margin": lambda params: fit(params, gh.DMatrix(X, POSITIVE, base_margin=WEIGHT)),
    "custom objective": lambda params: fit(params, TABLES["dense"](), obj=squared_error),
    "continued": lambda params: fit(
        params | SAMPLED, TABLES["frame"](), xgb_model=fit(params, TABLES["frame"]())
    ),
    "schedule": lambda params: fit(
        params, TABLES["dense"](), callbacks=[gh.callback.LearningRateScheduler([0.5, 0.2, 0.1])]
    ),
    "stepped": stepped,
    "stopped early": stopped_early,
    "cross-validated": cross_validated,
}


def digest(name, device):
    result = FITS[name]({"device": device})
    content = result.encode() if isinstance(result, str) else pinned_form(result)
    return hashlib.sha256(content).hexdigest()[:20]


@pytest.mark.parametrize("name", FITS)
def test_the_bytes_are_those_recorded(name, device):
    recorded = json.loads(Path(__file__).with_name("recorded_models.json").read_text())
    assert digest(name, device) == recorded[name]


if __name__ == "__main__":
    print(json.dumps({name: digest(name, "cpu") for name in FITS}, indent=1))
