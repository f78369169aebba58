"""A search gives the same result however its trials and rows are spread."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.backend import open_backend
from gpuhist_dist.tuning.journal import SearchJournal
from gpuhist_dist.tuning.plan import SearchPlan
from gpuhist_dist.tuning.search import Search
from tests.losses import label_kind, make_targets
from tests.ranks import on_ranks
from tests.training.tasks import classes, regression
from tests.tuning.searches import FAST, SMALL, same, tune

X, Y = regression(300)
X[:, 3] = np.random.default_rng(1).normal(size=300)
FRAME = pd.DataFrame(X).astype({2: int}).astype({2: "category"})
SPACE = {
    "max_depth": (1, 3),
    "reg_lambda": [1, 3, 1000],
    "category_encoding": ["partition", "target"],
}
UNSET = ("metric", "maximize", "time_budget", "max_trees", "stratified", "groups", "time", "folds")


def on_several_ranks(params, x, ends, **options):
    plan = SearchPlan.of_arguments(dict.fromkeys(UNSET) | SMALL | {"params": params} | options)
    journal = SearchJournal(plan, list, None, open_backend("cpu"), None)
    whole = gh.DMatrix(x, Y)

    def work(group):
        rows = np.arange(*list(itertools.pairwise(ends))[group.rank])
        emit = journal.record if group.rank == 0 else lambda event: None
        with open_backend("cpu", 1) as backend:
            search = Search(plan, None, state, np.inf, remote=bool(group.rank))
            search.run(whole.slice(rows)._shard, backend, group, emit)

    state = journal.progress
    on_ranks(len(ends) - 1, work)
    return journal.finish()


@pytest.mark.parametrize("x", [FRAME, scipy.sparse.csr_array(np.maximum(X, 0))])
@pytest.mark.parametrize("own_trials", [True, False])
def test_ranks_share_out_the_trials_or_the_rows(x, own_trials, monkeypatch):
    options = {"trials": 10 if own_trials else 3, "space": SPACE}
    expected = tune(FAST, gh.DMatrix(x, Y), **options)
    if not own_trials:
        monkeypatch.setattr("gpuhist_dist.tuning.search.HISTOGRAM_BYTES_PER_FEATURE", 1 << 60)
    assert same(on_several_ranks(FAST, x, [0, 110, 110, 300], **options), expected)


def test_trials_side_by_side_are_pruned_alike(monkeypatch):
    options = {"trials": 16, "space": SPACE}
    expected = tune(FAST, gh.DMatrix(FRAME, Y), **options)
    assert "pruned" in set(expected.trials.status)
    monkeypatch.setattr("gpuhist_dist.tuning.search._trials_at_once", lambda *_: 11)
    assert same(tune(FAST, gh.DMatrix(FRAME, Y), **options), expected)


@pytest.mark.parametrize(
    ("params", "label"),
    [({}, Y), ({"objective": "multi:softprob", "num_class": 3}, classes(3, 300)[1])],
)
def test_a_gpu_gives_the_same_bytes(params, label, gpu, monkeypatch):
    emulated = gpu.xp is np  # which is slow
    options = {"trials": 2, "max_trees": 18} if emulated else {"trials": 12, "max_trees": None}
    expected = tune(FAST | params, gh.DMatrix(FRAME, label), space=SPACE, **options)
    monkeypatch.setattr("gpuhist_dist.tuning.local.open_backend", lambda *_: gpu)
    assert same(tune(FAST | params, gh.DMatrix(FRAME, label), space=SPACE, **options), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "rank:ndcg"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        {"objective": "binary:logistic", "eval_metric": "auc", "page_rows": 100},
        {"grow_policy": "lossguide", "max_leaves": 5},
        {"tree_method": "approx"},
    ],
)
def test_work_that_no_graph_holds_runs_side_by_side(params):
    targets = make_targets(label_kind(params.get("objective", "reg")), X[:, 0] / 4 - 1)
    matrix = gh.DMatrix(X, **targets)
    assert same(tune(FAST | params | {"device": "cuda"}, matrix), tune(FAST | params, matrix))
