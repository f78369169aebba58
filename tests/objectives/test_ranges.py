"""At each end of its range, a parameter gives a model that learns, a warning or an error."""

import contextlib
import warnings

import numpy as np
import pytest

import gpuhist_dist as gh

X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
Y = np.exp(X[:, 0] + X[:, 1] / 4)
TINY, HUGE, INT32 = 1e-300, 3.4e38, 2**31 - 1
SAMPLED = ["subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"]
PENALTIES = ["gamma", "min_child_weight", "max_delta_step", "reg_lambda", "reg_alpha"]
ENDS = {
    "reg:squarederror": {
        **dict.fromkeys(SAMPLED, (TINY, 1)),
        **dict.fromkeys(PENALTIES, (0, HUGE)),
        **dict.fromkeys(["max_depth", "max_leaves"], (1, INT32)),
        "eta": (1, HUGE),
        "max_bin": (2, 65_536),
        "seed": (-(2**63), 2**64 - 1),
        "base_score": (-HUGE, HUGE),
    },
    "binary:logistic": {"scale_pos_weight": (0, HUGE), "base_score": (0, 1)},
    "reg:pseudohubererror": {"huber_slope": (TINY, HUGE)},
    "reg:tweedie": {"tweedie_variance_power": (1, 2 - 1e-15)},
    "count:poisson": {"max_delta_step": (0, HUGE)},
    "reg:quantileerror": {"quantile_alpha": ([0, 0.5], [0.5, 1])},
    "reg:expectileerror": {"expectile_alpha": ([0, 0.5], [0.5, 1])},
    "survival:aft": {"aft_loss_distribution_scale": (TINY, HUGE)},
    "rank:ndcg": {"lambdarank_num_pair_per_sample": (1, INT32), "lambdarank_bias_norm": (0, HUGE)},
}
CANNOT_LEARN = [
    *((name, HUGE) for name in ["gamma", "min_child_weight", "reg_lambda", "reg_alpha", "eta"]),
    *(("base_score", value) for value in (-HUGE, HUGE)),
    ("subsample", TINY),
    ("max_leaves", 1),
    *(("scale_pos_weight", value) for value in (0, HUGE)),
    ("aft_loss_distribution_scale", HUGE),
]
TARGETS = {
    "binary:logistic": {"label": Y > 1},
    "survival:aft": {"label_lower_bound": Y, "label_upper_bound": Y},
    "rank:ndcg": {"label": np.floor(Y * 2), "qid": np.arange(300) // 20},
}


@pytest.mark.parametrize(
    ("objective", "name", "value"),
    [(objective, name, v) for objective, own in ENDS.items() for name in own for v in own[name]],
)
def test_no_end_of_a_range_fails_silently(objective, name, value):
    data, history = gh.DMatrix(X, **TARGETS.get(objective, {"label": Y})), {}
    params = {"objective": objective, name: value, "lambdarank_unbiased": "bias" in name}
    refused = (name, value) in CANNOT_LEARN
    outcome = (
        pytest.raises((gh.GPUHistWarning, gh.DataError)) if refused else contextlib.nullcontext()
    )
    with warnings.catch_warnings(action="error"), outcome:
        model = gh.train(params, data, 8, [(data, "t")], evals_result=history, verbose_eval=False)
        assert np.isfinite(*history["t"].values()).all()
        predictions = model.predict(data).reshape(300, -1).mean(axis=1)
        assert np.corrcoef(predictions, Y)[0, 1] > 0.5
