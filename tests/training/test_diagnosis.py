"""Warnings about a fit that failed, and their absence from fits that did not."""

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.cli import main
from tests.training.tasks import classes, regression, sharded

X, Y = regression()
FAILURES = [
    ({"eta": 3}, Y, "diverged: rmse on the training rows rose from 1.* to"),
    ({"objective": "binary:logistic", "eta": 10}, classes(2)[1], "diverged: logloss"),
    ({"num_class": 3, "eta": 10}, classes(3)[1], "diverged: mlogloss"),
    ({"objective": "reg:absoluteerror", "eta": 4}, Y, "diverged: mae"),
    ({"gamma": 1e9}, Y, "no tree has a split"),
    ({"objective": "binary:logistic", "min_child_weight": 99}, Y > 1, "no tree has a split"),
]


def assert_one_warning(words, fit):
    with pytest.warns(gh.GPUHistWarning, match=words) as caught:
        fit()
    assert len(caught) == 1


@pytest.mark.parametrize(("params", "labels", "words"), FAILURES)
def test_a_failed_fit_warns_once(params, labels, words, device):
    own, dtrain = params | {"device": device}, gh.DMatrix(X, labels)
    assert_one_warning(words, lambda: gh.train(own, dtrain, 6))
    assert_one_warning(words, lambda: gh.cv(own, dtrain, 6))
    assert_one_warning(words, lambda: sharded(2, params | {"device": "cpu"}, (X, labels), 6))


@pytest.mark.parametrize(("name", "words"), [("eta", "diverged"), ("reg_alpha", "no tree has")])
def test_estimators_and_the_command_warn(name, words, tmp_path, capsys):
    value = 3 if name == "eta" else 1e9
    assert_one_warning(words, lambda: gh.XGBRegressor(n_estimators=6, **{name: value}).fit(X, Y))
    np.savetxt(tmp_path / "rows.csv", np.c_[X, Y], "%g", ",", header="a,b,c,d,y", comments="")
    files = [str(tmp_path / "rows.csv"), "--out", str(tmp_path / "model.json")]
    with pytest.raises(SystemExit) as ended:
        main(["train", *files, "--label", "y", "--rounds", "6", "-p", f"{name}={value}"])
    assert not ended.value.code and capsys.readouterr().err.count(words) == 1


NOISE = np.random.default_rng(1).normal(size=400)
BINARY = {"objective": "binary:logistic"}


@pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")
@pytest.mark.parametrize(
    ("params", "targets"),
    [
        ({"eta": 1.9}, {"label": Y}),
        ({"eta": 0}, {"label": Y}),
        ({"subsample": 0.2}, {"label": NOISE}),
        ({"base_score": 5, "eta": 0.01}, {"label": Y}),
        ({"gamma": 20}, {"label": Y * 2, "base_margin": -Y}),
        (BINARY | {"eta": 1}, {"label": X[:, 0] > 5}),
        (
            BINARY | {"scale_pos_weight": 50, "base_score": 0.05, "max_depth": 2},
            {"label": NOISE > 1.6},
        ),
        ({"objective": "binary:logitraw"}, {"label": Y > 1}),
        ({"objective": "reg:tweedie"}, {"label": np.maximum(Y, 0) * 1e3}),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, {"label": NOISE}),
        ({"objective": "survival:cox"}, {"label": Y}),
        ({"objective": "rank:ndcg"}, {"label": Y > 1, "qid": np.arange(400) // 20}),
    ],
)
def test_an_ordinary_fit_does_not_warn(params, targets):
    for rounds in (0, 1, 20):
        assert gh.train(params, gh.DMatrix(X, **targets), rounds).num_boosted_rounds() == rounds


@pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")
def test_a_continued_model_is_not_blamed_for_its_start():
    first = gh.train({}, gh.DMatrix(X, Y), 10)
    for params in ({"eta": 0.01}, {"gamma": 1e9}):
        more = gh.train(params, gh.DMatrix(X, 2 * Y.mean() - Y), 1, xgb_model=first)
        assert more.num_boosted_rounds() == 11
