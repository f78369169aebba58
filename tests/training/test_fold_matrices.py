"""A fold that is a mask over shared bins trains as a copy of its rows with those bins would."""

import numpy as np
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.params import OBJECTIVES, parse_params
from gpuhist_dist.training.fold_matrices import masked_folds
from gpuhist_dist.training.learner import ModelSpec
from gpuhist_dist.training.session import Session
from tests.losses import label_kind, make_targets
from tests.training.tasks import raw

ROWS = 330
X = np.random.default_rng(0).normal(size=(ROWS, 40)).astype(np.float32)
X[::7, 1] = np.nan
FOLD = np.minimum(np.arange(ROWS) * 7 // 5 % 5, 2)  # two small folds, and a large one
OWN_PARAMS = {
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3},
    "reg:quantileerror": {"quantile_alpha": [0.2, 0.7]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.7]},
}


def compare(params, x, targets, backend, rounds=3, **more):
    params = {"max_depth": 3, "max_bin": 16} | params
    whole = gh.DMatrix(x, **targets, **more)
    fold = np.minimum(targets["qid"] % 5, 2) if "qid" in targets else FOLD
    splits = [(fold != k, fold == k) for k in range(3)]
    with backend:
        folds = masked_folds(whole._shard, splits, parse_params(params), backend, SingleRank())
        specs = [ModelSpec(parse_params(params), train, [(test, "test")]) for train, test in folds]
        with Session(specs, backend, SingleRank()) as session:
            for _ in range(rounds):
                session.queue_rounds(None)
                _, scores = session.finish_round()
    assert not any(matrix._shard.binned for pair in folds for matrix in pair)

    binned = gh.QuantileDMatrix(x, **targets, **more, max_bin=16)
    for learner, (*_, held_out), split in zip(session.learners, scores, splits, strict=True):
        train, test = (
            gh.QuantileDMatrix(
                x[rows], **{k: v[rows] for k, v in targets.items()}, **more, ref=binned
            )
            for rows in split
        )
        history = {}
        options = {"evals_result": history, "verbose_eval": False}
        expected = gh.train(params, train, rounds, [(test, "test")], **options)
        assert raw(learner.booster) == raw(expected)
        assert held_out[2] == history["test"][held_out[1]][-1]
    return session


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective(objective, cpu):
    targets = make_targets(label_kind(objective), X[:, 0], weighted=len(objective) % 2)
    params = {"objective": objective, "subsample": 0.8} | OWN_PARAMS.get(objective, {})
    compare(params, X[:, :4], targets, cpu)


@pytest.mark.parametrize(
    ("params", "x", "more"),
    [
        ({"objective": "reg:absoluteerror"}, X, {}),
        ({"rate_drop": 1}, X[:, :4], {}),
        ({"grow_policy": "lossguide", "max_leaves": 5, "num_parallel_tree": 2}, X[:, :4], {}),
        ({"subsample": 0.5, "sampling_method": "gradient_based"}, X[:, :4], {}),
        ({"page_rows": 100, "colsample_bytree": 0.3}, X, {}),
        ({}, scipy.sparse.csr_array(np.maximum(X[:, 2:6], 0)), {}),
        ({}, np.c_[X[:, 2], np.digitize(X[:, 0], range(-2, 3))], {"feature_types": ["q", "c"]}),
    ],
)
def test_every_kind_of_page(params, x, more, backend):
    compare(params, x, {"label": X[:, 0] + X[:, 2]}, backend, rounds=2, **more)


@pytest.mark.parametrize("extra_bytes", [0, 400_000])
def test_folds_that_take_turns_share_their_working_memory(extra_bytes, gpu, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.training.session.MAX_EXTRA_SCRATCH_BYTES", extra_bytes)
    params = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"], "subsample": 0.8}
    streams, queue = [], gpu.in_turns
    monkeypatch.setattr(gpu, "in_turns", lambda works: queue(works) or streams.append(len(works)))
    session = compare(params, X[:, :4], {"label": X[:, 0] > 0}, gpu, rounds=2)
    assert session._at_once == streams[0] == (2 if extra_bytes else 1)


def test_a_row_given_twice_counts_twice(cpu):
    whole, rows = gh.DMatrix(X, np.arange(ROWS))._shard, np.array([5, 2, 5])
    ((train, _),) = masked_folds(whole, [(rows, rows)], parse_params({}), cpu, SingleRank())
    assert train.get_label().tolist() == [2, 5, 5]
