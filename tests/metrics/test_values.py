"""Metrics: against XGBoost and scikit-learn, between the back ends, and over any ranks."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.metrics.names import FAMILIES, parse
from tests.losses import make_targets, on_shards, scores_of, xgboost_matrix

ROWS = 1500
RANKED = ["ndcg", "ndcg-", "ndcg@5", "ndcg@100-", "auc"]
CLICKED = ["map", "map-", "map@3", "map@100-", "pre", "pre@5", "aucpr", "auc"]
AFT = ["aft-nloglik", "interval-regression-accuracy"]
CASES = [
    ("real", "reg:squarederror", ["rmse", "mae", "mape", "mphe"], {"huber_slope": 2}),
    ("real", "reg:squarederror", ["rmse", "mae"], {"targets": 2}),
    ("real", "reg:quantileerror", ["quantile"], {"quantile_alpha": [0.2, 0.7]}),
    ("real", "reg:expectileerror", ["expectile"], {"expectile_alpha": [0.2, 0.7]}),
    ("positive", "reg:gamma", ["rmsle", "gamma-deviance", "gamma-nloglik"], {}),
    ("count", "count:poisson", ["poisson-nloglik", "tweedie-nloglik@1.3"], {}),
    ("claims", "reg:tweedie", [], {"tweedie_variance_power": 1.7}),
    ("binary", "binary:logistic", ["logloss", "error", "error@0.7", "auc", "aucpr"], {}),
    ("binary", "binary:logitraw", ["ams@0", "ams@0.15", "ams@1"], {"ties": False}),
    ("binary", "binary:logistic", ["logloss", "error", "auc"], {"targets": 3}),
    ("binary", "binary:hinge", [], {}),
    ("share", "reg:logistic", ["logloss", "auc", "aucpr"], {}),
    ("class", "multi:softprob", ["mlogloss", "merror", "auc", "aucpr"], {"num_class": 3}),
    ("class", "multi:softmax", ["mlogloss", "merror"], {"num_class": 3}),
    ("grades", "rank:ndcg", RANKED, {}),
    ("grades", "rank:ndcg", RANKED, {"ndcg_exp_gain": False}),
    ("grades", "rank:ndcg", [], {"lambdarank_pair_method": "mean"}),
    ("grades", "rank:pairwise", [], {"lambdarank_num_pair_per_sample": 7}),
    ("clicks", "rank:map", CLICKED, {}),
    ("binary", "binary:logistic", ["map", "map@1500", "ndcg@100", "pre@10"], {"weights": False}),
    ("times", "survival:cox", [], {}),
    ("intervals", "survival:aft", AFT, {"aft_loss_distribution_scale": 1.5}),
    ("intervals", "survival:aft", AFT, {"aft_loss_distribution": "logistic"}),
    ("intervals", "survival:aft", AFT, {"aft_loss_distribution": "extreme"}),
]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[1]}-{case[0]}")
either_weighting = pytest.mark.parametrize("weighted", [False, True])


def problem(case, weighted, rows=ROWS):
    """Rows without queries are sorted by label, which is the hardest way to shard them."""
    kind, objective, names, extra = case
    extra, rng = dict(extra), np.random.default_rng(2)
    columns, ties = extra.pop("targets", 0), extra.pop("ties", True)
    signal = rng.normal(size=(rows, columns) if columns else rows)
    targets = make_targets(kind, signal, weighted=extra.pop("weights", True) and weighted)
    alphas = extra.get("quantile_alpha") or extra.get("expectile_alpha") or [0]
    outputs = columns or extra.get("num_class") or len(alphas)
    margins = signal.T * 0.6 + rng.normal(size=(outputs, rows)) * 0.5
    if objective == "reg:quantileerror":
        margins.sort(axis=0)
    if ties and kind != "class":
        margins[:, ::2] = np.round(margins[:, ::2], 1)
    if kind == "times":
        targets["label"] = np.round(targets["label"], 1)
    if "qid" not in targets:
        order = np.argsort(next(iter(targets.values())).reshape(rows, -1)[:, 0], kind="stable")
        targets, margins = {key: each[order] for key, each in targets.items()}, margins[:, order]
    params = {"objective": objective, **extra} | ({"eval_metric": names} if names else {})
    return params, targets, np.ascontiguousarray(margins, np.float32)


def test_every_metric_has_a_case():
    covered = {parse(name).family for _, _, names, _ in CASES for name in names}
    assert covered | {"cox-nloglik"} == set(FAMILIES)


@every_case
@either_weighting
def test_metrics_match_xgboost_on_sorted_shards(case, weighted):
    xgboost = pytest.importorskip("xgboost")
    params, targets, margins = problem(case, weighted)
    if xgboost.__version__ < "3.4" and (case[1] == "reg:expectileerror" or case[2][2:] == ["auc"]):
        pytest.skip("needs XGBoost 3.4")
    if weighted and case[0] == "grades":
        # On the CPU, XGBoost forgets the weight of a query that has no relevant row.
        targets["label"][np.unique(targets["qid"], return_index=True)[1]] = 1
    matrix, history = xgboost_matrix(margins.T, targets, base_margin=margins.T), {}
    idle = params | {"eta": 0, "nthread": 1}
    xgboost.train(idle, matrix, 1, evals=[(matrix, "x")], evals_result=history, verbose_eval=False)
    expected = {name: score for name, (score,) in history["x"].items()}
    bounds = [0, 58, 58, 1200, ROWS]
    first, *others = on_shards(bounds, lambda *rank: scores_of(params, targets, margins, *rank))
    assert list(first) == list(expected)
    assert first == pytest.approx(expected, rel=1e-6)
    assert others == [first] * 3


@every_case
@either_weighting
def test_back_ends_and_sharding_give_the_same_bits(case, weighted, cpu, gpu):
    given = problem(case, weighted)
    whole = scores_of(*given, cpu)
    kind = "emulated" if gpu.xp is np else "cuda"
    assert scores_of(*given, gpu) == whole
    if weighted:
        assert on_shards([0, 0, 150, ROWS], lambda *on: scores_of(*given, *on), kind) == [whole] * 3


@pytest.mark.gpu
def test_many_rows_on_the_gpu(cpu):
    for case in CASES[7], CASES[12], CASES[14], CASES[18], CASES[19], CASES[20]:
        given = problem(case, True, 300_000)
        (scores,) = on_shards([0, 300_000], lambda *on: scores_of(*given, *on), "cuda")  # noqa: B023
        assert scores == scores_of(*given, cpu)


@either_weighting
@pytest.mark.parametrize("sorted_by", ["time", "label"])
def test_areas_are_those_of_all_rows_however_they_are_sorted(sorted_by, weighted):
    """With drift over time, or all positives on one rank, a mean of ranks' areas is far off."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    rows = 20_000
    signal = np.linspace(-2.5, 0, rows) + np.random.default_rng(5).normal(size=rows) * 0.3
    targets, margins = make_targets("binary", signal, weighted=weighted), np.float32([signal])
    if sorted_by == "label":
        order = np.argsort(targets["label"], kind="stable")
        targets, margins = {key: each[order] for key, each in targets.items()}, margins[:, order]
        assert not targets["label"][:15_000].any()
    params = {"objective": "binary:logitraw", "eval_metric": ["auc", "aucpr"]}
    ranks = on_shards([0, 7000, 15_000, rows], lambda *on: scores_of(params, targets, margins, *on))
    assert ranks == on_shards([0, rows], lambda *on: scores_of(params, targets, margins, *on)) * 3
    truth = (targets["label"], margins[0])
    weights = {"sample_weight": targets.get("weight")}
    assert ranks[0]["auc"] == pytest.approx(roc_auc_score(*truth, **weights), rel=1e-9)
    # `aucpr` interpolates between points where scikit-learn steps.
    assert ranks[0]["aucpr"] == pytest.approx(average_precision_score(*truth, **weights), abs=1e-3)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.booleans(),
            st.sampled_from([-1e30, -1, -0.0, 0.0, 1e-42, 0.5, 3]),
            st.sampled_from([0, 1e-3, 1, 1e6]),
        ),
        max_size=40,
    )
)
def test_auc_with_ties_and_wild_weights(cpu, rows):
    from sklearn.metrics import roc_auc_score

    labels, scores, weights = np.float32([(0, 1, 1), (1, 0, 1), *rows]).T
    params = {"eval_metric": "auc"}
    ours = scores_of(params, {"label": labels, "weight": weights}, scores[None], cpu)["auc"]
    assert ours == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights), abs=1e-9)


def test_multi_label_and_ranked_lists_match_scikit_learn(cpu):
    from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

    params, targets, margins = problem(CASES[9], False)
    expected = roc_auc_score(targets["label"], margins.T)
    assert scores_of(params, targets, margins, cpu)["auc"] == pytest.approx(expected, rel=1e-6)
    _, targets, margins = problem(CASES[8], False)
    ours = scores_of({"eval_metric": ["map@1500", "ndcg@40"]}, targets, margins, cpu)
    assert ours["map@1500"] == pytest.approx(average_precision_score(targets["label"], margins[0]))
    assert ours["ndcg@40"] == pytest.approx(ndcg_score([targets["label"]], margins, k=40))


def test_the_poisson_likelihood_of_large_counts_does_not_cancel(backend):
    from scipy.stats import poisson

    counts = np.float32([0, 1, 7, 1000, 3e6])
    ours = scores_of(
        {"eval_metric": "poisson-nloglik"}, {"label": counts}, counts[None] + 1, backend
    )
    expected = -poisson.logpmf(counts.astype(float), counts.astype(float) + 1).mean()
    assert ours["poisson-nloglik"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("queries", [{}, {"qid": [0, 0, 1]}])
@pytest.mark.parametrize("name", ["auc", "aucpr"])
def test_an_area_without_both_classes_is_nan_with_a_warning(name, queries, backend):
    targets, margins = {"label": [1, 1, 1], **queries}, np.float32([[1, 2, 3]])
    with pytest.warns(GPUHistWarning, match=f"{name} is NaN"):
        assert math.isnan(scores_of({"eval_metric": name}, targets, margins, backend)[name])


@pytest.mark.parametrize("name", ["rmsle", "gamma-deviance", "tweedie-nloglik@1.5"])
def test_a_score_outside_a_metrics_domain_is_bad_but_not_nan(name, cpu, gpu):
    def score(margin, backend):
        return scores_of(
            {"eval_metric": name}, {"label": [0, 2]}, np.float32([[0, margin]]), backend
        )

    assert score(2, cpu)[name] < score(-3, cpu)[name] < math.inf
    assert score(-3, gpu) == score(-3, cpu)


def test_the_log_loss_of_raw_margins_is_that_of_their_probabilities(cpu, gpu):
    _, targets, margins = problem(CASES[7], True)
    raw, twin = (
        scores_of({"objective": "binary:logitraw"}, targets, margins, on) for on in (gpu, cpu)
    )
    expected = scores_of({"objective": "binary:logistic"}, targets, margins, cpu)
    assert raw == twin == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("mape", [0, 1], "mape is infinite, because a label is 0"),
        ("rmse", [1e30, 1], "rmse is infinite, because a prediction or its error"),
        ("cox-nloglik", [-1, -2], "cox-nloglik is NaN, because every row is censored"),
    ],
)
def test_a_score_that_is_not_finite_says_why(name, labels, message, cpu):
    with pytest.warns(GPUHistWarning, match=message):
        scores_of({"eval_metric": name}, {"label": labels}, np.float32([[1, 2]]), cpu)


@pytest.mark.filterwarnings("error")
def test_arguments_work_at_both_ends_of_their_ranges(cpu):
    names = ["ams@0", "ams@1e-30", "ams@1", "error@-1e300", "error@1e300"]
    names += [f"tweedie-nloglik@{power}" for power in (1, 1.0000001, 1.9999999, 2)]
    names += [f"{family}@{k}" for family in ("ndcg", "map", "pre") for k in (1, 2**31 - 1)]
    params = {"objective": "binary:logistic", "eval_metric": names}
    scores = scores_of(params, *problem(CASES[7], False)[1:], cpu)
    assert len(scores) == 13 and np.isfinite(list(scores.values())).all()
