"""Every objective through the whole product."""

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.params import OBJECTIVES
from gpuhist_dist.training.loop import run
from tests.losses import label_kind, make_targets, on_shards, xgboost_matrix

ROWS, ROUNDS = 6000, 25
NEEDS = {
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3},
    "reg:quantileerror": {"quantile_alpha": [0.45, 0.5, 0.9]},
    "reg:expectileerror": {"expectile_alpha": [0.1, 0.5, 0.9]},
    "binary:logitraw": {"eval_metric": "error@0"},
}
CASES = [{"objective": name, **NEEDS.get(name, {})} for name in OBJECTIVES] + [
    {"objective": "rank:ndcg", "lambdarank_unbiased": True},
    {"objective": "rank:map", "lambdarank_unbiased": True, "lambdarank_pair_method": "mean"},
]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["objective"])


def rows_for(case, seed, rows=ROWS):
    """Few distinct values, so that the two libraries have the same splits to choose from."""
    x = np.random.default_rng(10 + seed).integers(-10, 10, (rows, 4)).astype(np.float32) / 6
    signal = 0.6 * x[:, 0] + 0.7 * np.sin(2 * x[:, 1]) + 0.4 * x[:, 2] * (x[:, 3] > 0)
    return x, make_targets(label_kind(case["objective"]), signal, seed, weighted=True)


def fit(library, matrix, case):
    train, valid = (matrix(*rows_for(case, seed)) for seed in (0, 1))
    params, history = case | {"max_depth": 3, "nthread": 1, "device": "cpu"}, {}
    evals = {"evals": [(valid, "valid")], "evals_result": history, "verbose_eval": False}
    model = library.train(params, train, ROUNDS, **evals)
    ((metric, scores),) = history["valid"].items()
    return model, valid, metric, scores[-1]


@every_case
def test_as_good_as_xgboost_which_predicts_the_same_from_our_file(case):
    xgboost = pytest.importorskip("xgboost")
    old = xgboost.__version__ < "3.4"
    if case["objective"] == "reg:expectileerror" and old:
        pytest.skip("needs XGBoost 3.4")
    model, valid, metric, ours = fit(gh, lambda x, targets: gh.DMatrix(x, **targets), case)
    peer, peer_valid, peer_metric, theirs = fit(xgboost, xgboost_matrix, case)
    assert metric == peer_metric
    assert ours > theirs * 0.97 if case["objective"].startswith("rank") else ours < theirs * 1.01

    def as_we_predict(booster):
        predicted = booster.predict(peer_valid)
        return np.sort(predicted) if old and "quantile_alpha" in case else predicted

    for encoding in ("json", "ubj"):
        loaded = xgboost.Booster(model_file=model.save_raw(encoding))
        np.testing.assert_allclose(model.predict(valid), as_we_predict(loaded), 2e-5, 1e-6)
    read = gh.Booster(model_file=peer.save_raw("ubj"))
    np.testing.assert_allclose(read.predict(valid), as_we_predict(peer), 2e-5, 1e-6)


# These labels make an objective scale its loss, or refit or clip its leaves.
EXTREMES = [
    ({"objective": "reg:pseudohubererror"}, lambda y: y * 5),
    ({"objective": "reg:squaredlogerror"}, lambda y: y * 1e6),
    ({"objective": "reg:gamma"}, lambda y: y**4),
    ({"objective": "count:poisson"}, lambda y: y / 1000),
    ({"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.9]}, lambda y: y / 1000),
]


@pytest.mark.parametrize(("case", "change"), [(case, None) for case in CASES] + EXTREMES)
def test_one_model_on_any_device_and_ranks_and_after_a_pause(case, change, device):
    x, targets = rows_for(case, 0, 600)
    if change:
        targets["label"] = change(targets["label"])
    params = case | {"max_depth": 3, "subsample": 0.8, "device": "cpu"}

    def matrix(rows=slice(None)):
        return gh.DMatrix(x[rows], **{name: values[rows] for name, values in targets.items()})

    def on_rank(backend, group, rows):
        return run(params, matrix(rows), 4, group=group, backend=backend).save_raw("json")

    straight = gh.train(params, matrix(), 4).save_raw("json")
    paused = gh.train(params | {"device": device}, matrix(), 2).save_raw("ubj")
    resumed = gh.train(params | {"device": device}, matrix(), 2, xgb_model=paused)
    assert resumed.save_raw("json") == straight
    if device == "cpu":
        assert on_shards([0, 0, 208, 600], on_rank) == [straight] * 3


@pytest.mark.parametrize("name", ["reg:squarederror", "reg:absoluteerror", "binary:logistic"])
def test_each_column_of_labels_gets_the_trees_it_would_get_alone(name, device):
    x, first = rows_for({"objective": name}, 0, 600)
    labels = np.stack([first["label"], first["label"][::-1]], axis=1)
    params = {"objective": name, "max_depth": 3, "device": device}
    both, *alone = (
        gh.train(params, gh.DMatrix(x, own), 3).inplace_predict(x) for own in (labels, *labels.T)
    )
    np.testing.assert_array_equal(both, np.stack(alone, axis=1))
