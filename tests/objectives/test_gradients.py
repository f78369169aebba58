"""Gradients and intercepts: against XGBoost, between the back ends, and over any ranks."""

import json

import numpy as np
import pytest

from gpuhist_dist.model.objective_format import BLOCKS
from gpuhist_dist.objectives import objective_for, queries
from gpuhist_dist.params import OBJECTIVES
from tests.losses import gradients_of, label_kind, make_targets, on_shards, xgboost_matrix

ROWS = 300
BOUNDS = [0, 0, 58, 280, ROWS]  # between queries
PLAIN = [
    {"objective": name, **({"num_class": 3} if name.startswith("multi") else {})}
    for name in OBJECTIVES
    if name not in ("reg:quantileerror", "reg:expectileerror")
]
VARIANTS = [
    {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.95]},
    {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.95]},
    {"objective": "reg:squaredlogerror", "base_score": 1},
    {"objective": "reg:squarederror", "targets": 2},
    {"objective": "binary:logistic", "targets": 3},
    {"objective": "binary:logistic", "scale_pos_weight": 4},
    {"objective": "binary:logitraw", "scale_pos_weight": 0.3},
    {"objective": "reg:pseudohubererror", "huber_slope": 2.5},
    {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
    {"objective": "count:poisson", "max_delta_step": 0.3},
    {"objective": "survival:aft", "aft_loss_distribution": "logistic"},
    {
        "objective": "survival:aft",
        "aft_loss_distribution": "extreme",
        "aft_loss_distribution_scale": 3,
    },
    {"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 5, "ndcg_exp_gain": False},
    {"objective": "rank:ndcg", "lambdarank_normalization": False},
    {"objective": "rank:pairwise", "lambdarank_score_normalization": False},
]
OURS_ALONE = [
    {
        "objective": "rank:ndcg",
        "lambdarank_pair_method": "mean",
        "lambdarank_num_pair_per_sample": 3,
    },
    {"objective": "rank:map", "lambdarank_pair_method": "mean", "lambdarank_unbiased": True},
    {"objective": "rank:ndcg", "lambdarank_unbiased": True},
    {"objective": "rank:ndcg", "lambdarank_unbiased": True, "qid": False},
    {"objective": "reg:pseudohubererror", "huber_slope": 0.01, "targets": 2},
    {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.95], "eta": 1},
]
SECANT = {"objective": "reg:squaredlogerror"}
# XGBoost starts these from a Newton step or a fixed value, and not from the best constant.
OWN_INTERCEPT = [
    case
    for case in PLAIN + VARIANTS
    if any(word in str(case) for word in ("squaredlog", "huber", "expectile", "raw", "aft"))
    and "base_score" not in case
]


def cases(listed):
    return pytest.mark.parametrize(
        "case", listed, ids=lambda case: "-".join(map(str, case.values()))
    )


def problem(case, weighted):
    params = {name: value for name, value in case.items() if name not in ("targets", "qid")}
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(ROWS, case["targets"]) if "targets" in case else ROWS)
    has_qid = case.get("qid", True)
    targets = make_targets(label_kind(case["objective"]), signal, weighted=weighted and has_qid)
    if not has_qid:
        del targets["qid"]
    alphas = case.get("quantile_alpha") or case.get("expectile_alpha") or [0]
    outputs = case.get("targets") or case.get("num_class") or len(alphas)
    return params, targets, rng.normal(size=(outputs, ROWS)).astype(np.float32) * np.float32(0.8)


def problem_for_xgboost(case, weighted):
    """XGBoost does not weight Cox's risk sets, which is right only if all weights are equal."""
    params, targets, margins = problem(case, weighted)
    if weighted and case["objective"] == "survival:cox":
        targets["weight"] = np.full(ROWS, 2.5)
    return params, targets, margins


def xgboost_gradients(params, targets, margins, rounds=1):
    """XGBoost does not show its gradients, but refreshes trees that give each row a leaf."""
    import xgboost

    outputs, rows = margins.shape
    matrix = xgboost_matrix(np.arange(rows)[:, None], targets, base_margin=margins.T)
    params = params | {"nthread": 1, "min_child_weight": 0, "max_depth": 12, "max_bin": 512}
    slope = np.tile(np.arange(rows, dtype=np.float32)[:, None], outputs)
    shaped = xgboost.train(
        params | {"lambda": 0, "eta": 0, "max_delta_step": 0},
        matrix,
        rounds,
        obj=lambda *_: (slope, np.ones_like(slope)),
    )
    leaves = shaped.predict(matrix, pred_leaf=True).astype(int).reshape(rows, -1).T
    assert len(set(leaves[-1])) == rows
    refresh = {"process_type": "update", "updater": "refresh", "lambda": 1024, "refresh_leaf": 0}
    if params["objective"] == "count:poisson":
        refresh["max_delta_step"] = params.get("max_delta_step", 0.7)
    model = xgboost.train(params | refresh, matrix, rounds, xgb_model=shaped)
    trees = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    pairs = []
    for tree, own in zip(trees[-outputs:], leaves[-outputs:], strict=True):
        hessians, weights = np.array(tree["sum_hessian"])[own], np.array(tree["base_weights"])[own]
        pairs.append(np.stack([-weights * (hessians + 1024), hessians], axis=1))
    return np.array(pairs)


def skip_where_xgboost_differs(objective, smoothed):
    xgboost = pytest.importorskip("xgboost")
    recent = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4)
    if objective == "reg:expectileerror" and not recent:
        pytest.skip("needs XGBoost 3.4")
    if objective in smoothed and recent:
        pytest.skip("XGBoost 3.4 smooths this loss, where we refit leaves as 3.2 does")
    return xgboost


def test_the_lists_of_objectives_agree():
    assert set(OBJECTIVES) == set(BLOCKS) == {case["objective"] for case in PLAIN + VARIANTS}


@cases(
    [case for case in PLAIN + VARIANTS if case not in (SECANT, {"objective": "reg:absoluteerror"})]
)
@pytest.mark.filterwarnings("ignore:.*updater")
def test_gradients_match_xgboost(case, cpu):
    skip_where_xgboost_differs(case["objective"], ("reg:quantileerror",))
    params, targets, margins = problem_for_xgboost(case, weighted=True)
    _, ours = gradients_of(params, targets, margins, cpu)
    np.testing.assert_allclose(ours, xgboost_gradients(params, targets, margins), 2e-5, 2e-6)


@pytest.mark.filterwarnings("ignore:.*updater")
def test_the_absolute_errors_gradient_is_xgboosts_without_its_unit(cpu):
    xgboost = pytest.importorskip("xgboost")
    params, targets, margins = problem({"objective": "reg:absoluteerror"}, weighted=True)
    gradients, hessians = gradients_of(params, targets, margins, cpu)[1][0].T
    theirs = xgboost_gradients(params, targets, margins)[0, :, 0]
    np.testing.assert_array_equal(hessians, targets["weight"])
    np.testing.assert_array_equal(np.sign(gradients), np.sign(theirs))
    if xgboost.__version__ >= "3.4":
        roots = np.sqrt(np.abs(margins[0] - targets["label"]))
        width = np.average(roots, weights=targets["weight"]) ** 2
        np.testing.assert_allclose(gradients * width, theirs, 2e-5, 2e-6)


def test_a_squared_log_step_goes_towards_the_label_and_never_past_it(cpu):
    params, targets, margins = problem(SECANT, weighted=False)
    gradients, hessians = gradients_of(params, targets, margins, cpu)[1][0].T
    shares = gradients / hessians / (margins[0] - targets["label"])
    assert ((shares > 0) & (shares < 1.0001)).all()
    newton = gradients_of(params | {"base_score": 1}, targets, margins, cpu)[1][0, :, 0]
    inside = margins[0] > -0.9
    np.testing.assert_allclose(gradients[inside], newton[inside], 2e-5, 2e-6)


@cases(OWN_INTERCEPT)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_gradients_cancel_at_the_intercept(case, weighted, cpu):
    params, targets, margins = problem(case, weighted)
    intercept, _ = gradients_of(params, targets, margins, cpu)
    margins[:] = objective_for(case["objective"], case).base_margins(intercept)[:, None]
    gradients = gradients_of(params, targets, margins, cpu)[1][..., 0].astype(float)
    assert (np.abs(gradients.sum(axis=1)) < 1e-5 * np.abs(gradients).sum(axis=1)).all()


@pytest.mark.filterwarnings("ignore:.*updater")
def test_position_bias_is_learnt_as_in_xgboost(cpu):
    pytest.importorskip("xgboost")
    params, targets, margins = problem(
        {"objective": "rank:ndcg", "lambdarank_unbiased": True}, True
    )
    first, third = (gradients_of(params, targets, margins, cpu, rounds=n)[1] for n in (1, 3))
    assert np.abs(first - third).max() > 0.01
    np.testing.assert_allclose(third, xgboost_gradients(params, targets, margins, 3), 1e-4, 2e-6)


@pytest.mark.filterwarnings("ignore:.*updater")
def test_drawn_pairs_have_xgboosts_expectation(cpu):
    pytest.importorskip("xgboost")
    case = {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}
    params, targets, margins = problem(case | {"lambdarank_num_pair_per_sample": 4000}, True)
    ours, theirs = (
        gradients_of(params, targets, margins, cpu)[1],
        xgboost_gradients(params, targets, margins),
    )
    assert np.abs(ours - theirs).sum() < 0.03 * np.abs(theirs).sum()


def test_pairs_are_drawn_anew_for_each_round_and_seed(cpu):
    params, targets, margins = problem(OURS_ALONE[0], False)
    draws = {
        gradients_of(params | {"seed": seed}, targets, margins, cpu, rounds=rounds)[1].tobytes()
        for seed, rounds in [(0, 1), (0, 1), (0, 2), (1, 1)]
    }
    assert len(draws) == 3


@cases([case for case in PLAIN + VARIANTS if case not in OWN_INTERCEPT])
@pytest.mark.parametrize("weighted", [False, True])
def test_intercepts_match_xgboost(case, weighted, cpu):
    xgboost = skip_where_xgboost_differs(case["objective"], ("reg:absoluteerror",))
    params, targets, margins = problem_for_xgboost(case, weighted)
    model = xgboost.train(params | {"nthread": 1}, xgboost_matrix(margins.T, targets), 1)
    stored = json.loads(model.save_config())["learner"]["learner_model_param"]["base_score"]
    ours, _ = gradients_of(params, targets, margins, cpu)
    np.testing.assert_allclose(ours, json.loads(stored), 2e-6, 2e-6)


@cases(PLAIN + VARIANTS + OURS_ALONE)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_back_ends_give_the_same_bytes(case, weighted, cpu, gpu):
    params, targets, margins = problem(case, weighted)
    margins[:, ::7] = np.round(margins[:, ::7])  # ties
    margins[:, 5:9] = [30, -30, 1e-40, -0.0]
    (intercept, twin), (other, kernel) = (
        gradients_of(params, targets, margins, backend, rounds=2) for backend in (cpu, gpu)
    )
    assert np.isfinite(twin).all() and twin.any()
    assert intercept == other and twin.tobytes() == kernel.tobytes()


@cases(PLAIN + VARIANTS + OURS_ALONE)
def test_sharding_changes_nothing(case, cpu):
    params, targets, margins = problem(case, weighted=True)
    intercept, whole = gradients_of(params, targets, margins, cpu, rounds=2)
    parts = on_shards(BOUNDS, lambda *rank: gradients_of(params, targets, margins, *rank, rounds=2))
    assert {own for own, _ in parts} == {intercept}
    assert np.concatenate([own for _, own in parts], axis=1).tobytes() == whole.tobytes()


@pytest.mark.parametrize("kind", ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_gpu_rank_may_hold_no_rows(kind, cpu):
    for case in PLAIN + VARIANTS[:3] + OURS_ALONE:
        given = problem(case, weighted=True)
        intercept, whole = gradients_of(*given, cpu)
        empty, full = on_shards([0, 0, ROWS], lambda *rank: gradients_of(*given, *rank), kind)  # noqa: B023
        assert empty[0] == intercept and full[1].tobytes() == whole.tobytes()


@cases([PLAIN[3], *PLAIN[-6:], OURS_ALONE[2]])
def test_many_rows_on_several_threads_and_blocks(case, cpu, gpu):
    signal = np.random.default_rng(0).normal(size=25_000 if gpu.xp is np else 400_000)
    targets = make_targets(label_kind(case["objective"]), signal, weighted=True)
    margins = np.float32([signal, -signal, signal / 2][: case.get("num_class", 1)])
    twin, kernel = (gradients_of(case, targets, margins, each, rounds=2)[1] for each in (cpu, gpu))
    assert twin.tobytes() == kernel.tobytes()


def test_long_queries_are_sorted_into_the_same_order(cpu, backend, monkeypatch):
    params, targets, margins = problem({"objective": "rank:ndcg"}, False)
    margins = np.round(margins * 2)
    _, counted = gradients_of(params, targets, margins, cpu)
    monkeypatch.setattr(queries, "MAX_ROWS_TO_COUNT", 1)
    assert gradients_of(params, targets, margins, backend)[1].tobytes() == counted.tobytes()


def test_tied_times_follow_breslow_whatever_their_order(cpu):
    rng = np.random.default_rng(0)
    times = rng.integers(1, 6, 50) * rng.choice([1, 1, -1], 50)
    margins = rng.normal(size=(1, 50)).astype(np.float32)
    at_risk = (np.abs(times) >= times[times > 0, None]) * np.exp(margins[0].astype(float))
    shares = at_risk / at_risk.sum(axis=1, keepdims=True)
    expected = np.stack([shares.sum(axis=0) - (times > 0), (shares - shares**2).sum(axis=0)], 1)
    _, ours = gradients_of({"objective": "survival:cox"}, {"label": times}, margins, cpu)
    np.testing.assert_allclose(ours[0], expected, 1e-6, 1e-7)


def test_coxs_weights_count_as_copies_of_rows(backend):
    rng, params = np.random.default_rng(0), {"objective": "survival:cox"}
    times, copies = rng.integers(1, 20, 60) * rng.choice([1, 1, -1], 60), rng.integers(0, 4, 60)
    times[0], copies[0] = 30, 0  # an event whose risk set weighs nothing
    margins = rng.normal(size=(1, 60)).astype(np.float32)

    def pairs(margins, **targets):
        return gradients_of(params, targets, margins, backend)[1][0]

    copied = pairs(margins.repeat(copies, axis=1), label=times.repeat(copies))
    expected = np.bincount(np.arange(60).repeat(copies), copied[:, 0], 60)
    weighted = pairs(margins, label=times, weight=copies)
    np.testing.assert_allclose(weighted[:, 0], expected, 1e-5, 1e-6)
    assert np.isfinite(weighted).all()
    equal = pairs(margins, label=times, weight=np.full(60, 1 / 64))
    np.testing.assert_array_equal(equal * 64, pairs(margins, label=times))


@pytest.mark.parametrize("noise", ["normal", "logistic", "extreme"])
def test_aft_gradients_point_towards_the_bounds_from_any_distance(noise, backend):
    margins = np.tile(np.float32([-1e4, -300, -40, -9, 9, 40, 300, 1e4]), 4)[None]
    lower, upper = np.repeat([[1, 1, 0, 1], [1, np.inf, 2, 2]], 8, axis=1)
    params = {"objective": "survival:aft", "aft_loss_distribution": noise}
    targets = {"label_lower_bound": lower, "label_upper_bound": upper}
    gradients, hessians = gradients_of(params, targets, margins, backend)[1][0].T
    outside = np.where(margins[0] > 0, upper < np.inf, lower > 0)
    assert (gradients * np.sign(margins[0]) > 0.99)[outside].all()
    assert (np.abs(gradients) < 1e-3)[~outside].all()
    assert ((hessians > 0) & (hessians <= 15)).all()
