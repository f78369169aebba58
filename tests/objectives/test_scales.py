"""Every objective starts at its best constant, and learns on labels of any ordinary scale."""

import json
import warnings

import numpy as np
import pytest
from scipy import optimize, special, stats

import gpuhist_dist as gh
from gpuhist_dist.params import OBJECTIVES

ROWS = 800
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (ROWS, 2)).astype(np.float32)
SIGNAL = (2 * X[:, 0] + np.sin(3 * X[:, 1])) / 3
NOISE = RNG.normal(size=ROWS)
WEIGHTS = RNG.uniform(0.2, 3, ROWS)
SHAPES = {  # labels near 1
    "narrow": 1 + SIGNAL / 3 + NOISE / 100,
    "heavy": np.exp(4 * SIGNAL + NOISE / 4),
}
SCALES = [0.001, 1, 300, 1e6]
ALPHAS = np.array([0.1, 0.5, 0.9])
NEEDS = {
    "reg:quantileerror": {"quantile_alpha": ALPHAS},
    "reg:expectileerror": {"expectile_alpha": ALPHAS},
}
# Each objective's loss for a label and a prediction, which is 0 when they are equal.
LOSSES = {
    "reg:squarederror": lambda y, p: (y - p) ** 2,
    "reg:squaredlogerror": lambda y, p: np.log((1 + y) / (1 + p)) ** 2,
    "reg:pseudohubererror": lambda y, p: np.hypot(1, y - p) - 1,
    "reg:absoluteerror": lambda y, p: np.abs(y - p),
    "reg:quantileerror": lambda y, p: np.abs(ALPHAS - (y < p)) * np.abs(y - p),
    "reg:expectileerror": lambda y, p: np.abs(ALPHAS - (y < p)) * (y - p) ** 2,
    "reg:gamma": lambda y, p: y / p - 1 - np.log(y / p),
    "reg:tweedie": lambda y, p: (np.sqrt(y) - np.sqrt(p)) ** 2 / np.sqrt(p),
    "count:poisson": special.kl_div,
    "survival:aft": lambda y, p: np.log(y / p) ** 2,
}
SHARES = ["reg:logistic", "binary:logistic", "binary:logitraw"]


def matrix(objective, y, **more):
    if objective == "survival:aft":
        return gh.DMatrix(X, label_lower_bound=y, label_upper_bound=y, **more)
    return gh.DMatrix(X, y, **more)


def fit(objective, data, rounds, **params):
    """The model and its training scores, which must be finite. Nothing may warn."""
    params, history = {"objective": objective, "max_depth": 4} | params, {}
    with warnings.catch_warnings(action="error"):
        model = gh.train(
            NEEDS.get(objective, {}) | params | {"device": "cpu"},
            data,
            rounds,
            evals=[(data, "train")],
            evals_result=history,
            verbose_eval=False,
        )
    (scores,) = history["train"].values()
    assert np.isfinite(scores).all()
    return model, scores


def intercept(model):
    stored = json.loads(model.save_raw("json"))["learner"]["learner_model_param"]["base_score"]
    return np.array(json.loads(stored))


def test_the_sweep_leaves_no_objective_out():
    by_order_or_class = {name for name in OBJECTIVES if name.startswith(("rank", "multi"))}
    assert {*LOSSES, *SHARES, *by_order_or_class, "binary:hinge", "survival:cox"} == {*OBJECTIVES}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("objective", LOSSES)
def test_it_starts_at_the_best_constant_and_learns(objective, scale, shape):
    y = np.float32(SHAPES[shape] * scale).astype(float)
    weights = WEIGHTS if shape == "heavy" else None
    model, _ = fit(objective, matrix(objective, y, weight=weights), 25)

    def loss(predictions):
        return np.average(LOSSES[objective](y[:, None], predictions), 0, weights)

    start = intercept(model)
    for factor in (0.99, 1.01):
        assert (loss(start) <= loss(start * factor)).all()
    end = loss(model.inplace_predict(X).reshape(ROWS, -1))
    assert end.sum() < 0.25 * loss(start).sum() and (end < 0.7 * loss(start)).all()


@pytest.mark.parametrize("objective", [name for name in LOSSES if name[:3] != "sur"])
def test_each_column_of_labels_learns_on_its_own_scale(objective):
    if objective in NEEDS:
        with pytest.raises(gh.DataError, match="one column of labels"):
            fit(objective, gh.DMatrix(X, np.ones((ROWS, 2))), 1)
        return
    y = np.outer(SHAPES["narrow"], SCALES)
    model, _ = fit(objective, gh.DMatrix(X, y), 20)
    assert (np.abs(model.inplace_predict(X) / y - 1).mean(axis=0) < 0.02).all()


@pytest.mark.parametrize("scale", [1e-3, 1e-7])
@pytest.mark.parametrize("name", ["squared", "squaredlog", "pseudohuber", "expectile"])
def test_small_labels_are_learnt_as_closely_as_labels_near_one(name, scale):
    objective, errors = f"reg:{name}error", []
    level = {"expectile_alpha": 0.5} if name == "expectile" else {}
    for y in (SHAPES["narrow"], SHAPES["narrow"] * scale):
        if name == "squaredlog" and y.max() < 1e-6:
            y = SHAPES["narrow"] * 1e-4  # float32 holds no more of 1 + label
        model, _ = fit(objective, gh.DMatrix(X, y), 20, **level)
        errors.append(np.abs(model.inplace_predict(X) / y - 1).mean())
    assert errors[1] < 1.1 * errors[0]


def test_small_labels_give_one_model_on_any_device_and_when_continued(device):
    data, params = gh.DMatrix(X, SHAPES["narrow"] / 1000), {"device": device}
    continued = gh.train(params, data, 3, xgb_model=gh.train(params, data, 3))
    assert continued.save_raw() == gh.train({"device": "cpu"}, data, 6).save_raw()


@pytest.mark.parametrize("scale", [0.001, 0.7])
@pytest.mark.parametrize("objective", SHARES)
def test_shares_start_at_their_mean_and_learn(objective, scale):
    y = SHAPES["narrow"] * scale
    model, scores = fit(objective, gh.DMatrix(X, y), 20, eval_metric="logloss")
    link = special.expit if objective == "binary:logitraw" else np.asarray
    shares = link(model.inplace_predict(X)).astype(float)
    assert link(intercept(model)) == pytest.approx(y.mean(), rel=1e-5)
    assert np.abs(shares / y - 1).mean() < 0.03
    expected = -np.mean(y * np.log(shares) + (1 - y) * np.log1p(-shares))
    assert scores[-1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("objective", ["survival:cox", "rank:pairwise", "rank:ndcg"])
def test_an_order_is_learnt_on_any_scale(objective, scale):
    y, ranks = SHAPES["heavy"] * scale, objective.startswith("rank")
    data = gh.DMatrix(X, y, qid=np.arange(ROWS) // 20 if ranks else None)
    model, _ = fit(objective, data, 20, **({"ndcg_exp_gain": False} if ranks else {}))
    assert stats.spearmanr(model.inplace_predict(X), y if ranks else -y)[0] > 0.9


@pytest.mark.parametrize("share", [0.03, 0.97])
@pytest.mark.parametrize("objective", ["binary:hinge", "binary:logitraw", "multi:softmax"])
def test_a_rare_class_is_learnt(objective, share):
    y = X[:, 0] > 1 - 2 * share
    classes = {"num_class": 2} if objective == "multi:softmax" else {}
    model, _ = fit(objective, gh.DMatrix(X, y), 20, **classes)
    assert np.mean((model.inplace_predict(X) > 0) != y) < 0.005


@pytest.mark.parametrize("objective", ["binary:logitraw", "reg:gamma", "reg:squaredlogerror"])
def test_the_best_constant_counts_scale_pos_weight(objective):
    y = np.where(SIGNAL > 0.5, 1, 0 if objective == "binary:logitraw" else 300)
    scaled, _ = fit(objective, gh.DMatrix(X, y), 1, scale_pos_weight=20)
    weighted, _ = fit(objective, gh.DMatrix(X, y, weight=np.where(y == 1, 20, 1)), 1)
    assert intercept(scaled) == pytest.approx(intercept(weighted), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "noise"),
    [("normal", stats.norm), ("logistic", stats.logistic), ("extreme", stats.gumbel_l)],
)
def test_aft_starts_at_the_most_likely_time_under_censoring(name, noise):
    times = SHAPES["narrow"] * 300
    censored = NOISE > -1
    bounds = {"label_lower_bound": times, "label_upper_bound": np.where(censored, np.inf, times)}
    model, _ = fit("survival:aft", gh.DMatrix(X, **bounds), 1, aft_loss_distribution=name)

    def loss(margin):
        z = np.log(times) - margin
        return -np.where(censored, noise.logsf(z), noise.logpdf(z)).sum()

    best = optimize.minimize_scalar(loss, bounds=(3, 12)).x
    assert np.log(intercept(model)) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(
    ("y", "params"),
    [
        (300 + 100 * SIGNAL + NOISE, {}),
        (300 + 100 * SIGNAL + NOISE, {"base_score": 0.5}),
        (300 + 100 * SIGNAL + NOISE, {"num_parallel_tree": 2, "subsample": 0.8}),
        (300 + 100 * X[:, 0] + NOISE, {"monotone_constraints": (1, 0)}),
        (1e6 + 100 * SIGNAL + NOISE, {}),
        (np.where(X[:, 0] > 0.9, 1e6, 0) + NOISE, {"max_bin": 1024}),
        (SIGNAL, {"huber_slope": 1e-4}),
    ],
    ids=["200 to 400", "far start", "forest", "monotone", "offset", "rarely huge", "small slope"],
)
def test_pseudo_huber_learns_residuals_far_beyond_its_slope(y, params):
    model, _ = fit("reg:pseudohubererror", gh.DMatrix(X, y), 40, **params)
    assert np.abs(model.inplace_predict(X) - y).mean() < 0.05 * np.abs(y - np.median(y)).mean()


def test_pseudo_huber_recovers_from_newton_steps_that_overshoot_and_resumes_exactly():
    """A few rows lie 20 slopes away, and weights stand for a million rows."""
    y = np.where(X[:, 0] > 0.9, 20, 0) + NOISE / 10
    data, name = gh.DMatrix(X, y, weight=np.full(ROWS, 1000)), "reg:pseudohubererror"
    model, scores = fit(name, data, 40, max_bin=1024)
    assert scores[0] > 10 and scores[-1] < 0.01
    params = {"objective": name, "max_depth": 4, "max_bin": 1024, "device": "cpu"}
    resumed = gh.train(params, data, 5, xgb_model=model[:35].save_raw())
    assert resumed.save_raw() == model.save_raw()


def test_pseudo_huber_ends_at_its_own_minimum_and_not_at_the_median():
    side = X[:, :1] > 0
    y = 300 * side[:, 0] + np.exp(NOISE) / 2
    model, _ = fit("reg:pseudohubererror", gh.DMatrix(side, y), 60)
    residuals = y - model.inplace_predict(side)
    gradients = (residuals / np.hypot(1, residuals))[side[:, 0]]
    assert abs(gradients.mean()) < 0.001 < 0.1 < abs(np.median(residuals))


@pytest.mark.parametrize("name", ["logistic", "extreme"])
def test_aft_with_a_small_scale_does_not_overshoot(name):
    y, params = SHAPES["heavy"] * 300, {"aft_loss_distribution_scale": 0.3}
    model, _ = fit(
        "survival:aft", matrix("survival:aft", y), 20, aft_loss_distribution=name, **params
    )
    assert np.abs(np.log(model.inplace_predict(X) / y)).max() < 1


@pytest.mark.parametrize("bound", [0, 10, 3e38])
def test_poisson_learns_without_a_real_bound_on_its_steps(bound):
    y = np.exp(7 * SIGNAL + 5)
    model, _ = fit("count:poisson", gh.DMatrix(X, y), 30, max_delta_step=bound)
    assert (
        special.kl_div(y, model.inplace_predict(X)).sum() < 0.01 * special.kl_div(y, y.mean()).sum()
    )


def test_many_expectiles_do_not_overshoot():
    data = gh.DMatrix(X, 300 + 100 * SIGNAL + 30 * NOISE)
    _, scores = fit("reg:expectileerror", data, 12, expectile_alpha=np.arange(1, 20) / 20)
    assert (np.diff(scores) < 0).all() and scores[-1] < 0.5 * scores[0]


def test_the_expectiles_steps_follow_a_learning_rate_that_changes():
    data = gh.DMatrix(X, 300 + 100 * SIGNAL + 30 * NOISE)
    params = {"objective": "reg:expectileerror", "expectile_alpha": ALPHAS}
    scheduled = gh.train(params, data, 2, callbacks=[gh.callback.LearningRateScheduler([1, 1])])
    continued = gh.train(params | {"eta": 1}, data, 1, xgb_model=scheduled[:1])
    assert scheduled.predict(data).tobytes() == continued.predict(data).tobytes()


@pytest.mark.parametrize(
    ("power", "limit"),
    [(1, "poisson-nloglik"), (1 + 1e-9, "poisson-nloglik"), (2 - 1e-9, "gamma-nloglik")],
)
def test_tweedie_reaches_its_limits_at_the_ends_of_its_power(power, limit):
    data = gh.DMatrix(X, np.exp(7 * SIGNAL + NOISE / 4))
    _, own = fit("reg:tweedie", data, 30, tweedie_variance_power=power)
    _, named = fit("reg:tweedie", data, 30, tweedie_variance_power=power, eval_metric=limit)
    assert own == named and own[-1] < own[10] < own[0]


def test_early_stopping_works_at_a_tweedie_power_of_one():
    y = np.random.default_rng(0).poisson(np.exp(2 * SIGNAL))
    params = {"objective": "reg:tweedie", "tweedie_variance_power": 1, "max_depth": 2}
    train, valid = gh.DMatrix(X[:500], y[:500]), gh.DMatrix(X[500:], y[500:])
    model = gh.train(params, train, 50, [(valid, "v")], early_stopping_rounds=5, verbose_eval=False)
    means = model.predict(valid, iteration_range=(0, model.best_iteration + 1))
    assert model.best_iteration > 3
    assert model.best_score == pytest.approx(-stats.poisson.logpmf(y[500:], means).mean(), rel=1e-5)
