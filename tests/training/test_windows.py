"""Windows of rounds, and trees that grow side by side, change neither a model nor a score."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.callback import LearningRateScheduler, TrainingCallback
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.training import pacing, session
from gpuhist_dist.training.loop import run
from tests.conftest import make_backend
from tests.ranks import on_ranks
from tests.training.tasks import SAMPLED, classes, part, raw, regression

X, Y = regression(150)
POSITIVE = np.exp(Y / 2)
CODES = np.c_[X[:, :3], np.arange(150) * 7 % 11]
FITS = {
    "sampled": ({}, X, Y),
    "auc": ({"objective": "binary:logistic", "eval_metric": ["auc", "logloss"]}, X, Y > 0),
    "classes": ({"objective": "multi:softprob", "num_class": 5}, *classes(5, 150)),
    "forests": ({"num_parallel_tree": 3}, X, np.c_[Y, -Y]),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.5, 0.9]}, X, Y),
    "absolute forest": ({"objective": "reg:absoluteerror", "num_parallel_tree": 2}, X, Y),
    "monotone": ({"objective": "reg:absoluteerror", "monotone_constraints": (1,)}, X, Y),
    "huber": ({"objective": "reg:pseudohubererror", "huber_slope": 0.3}, X, np.c_[Y, Y / 50]),
    "expectiles": ({"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.9]}, X, Y),
    "gamma": ({"objective": "reg:gamma"}, X, POSITIVE**6),
    "categories": ({}, CODES, Y + CODES[:, 3] % 3),
    "leaf-wise": ({"grow_policy": "lossguide", "max_leaves": 3}, X, Y),
    "ranking": ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, X, Y > 0),
    "approx": ({"tree_method": "approx"}, X, Y),
}


class OneAtATime(TrainingCallback):
    """Any callback of the user's own has each round finished before the next is queued."""


@pytest.fixture
def windows(monkeypatch):
    """The sizes of the windows queued, which are as large as if rounds took no time."""
    monkeypatch.setattr(pacing, "WINDOW_SECONDS", 1e6)
    monkeypatch.setattr(pacing, "SPECULATION", 0)
    monkeypatch.setattr("gpuhist_dist.training.round_grower.TREES_TO_REPAY_A_GROWER", 1)
    sizes, queue = [], session.Session.queue_rounds

    def counted(self, obj, etas):
        sizes.append(len(etas))
        queue(self, obj, etas)

    monkeypatch.setattr(session.Session, "queue_rounds", counted)
    return sizes


def fit(name, rounds, backend, callbacks=(), **options):
    params, x, y = FITS[name]
    types = {"feature_types": ["q", "q", "q", "c"]} if name == "categories" else {}
    dtrain, valid = (gh.DMatrix(x[rows], y[rows], **types) for rows in (np.s_[:100], np.s_[100:]))
    if name == "ranking":
        dtrain.set_group([10] * 10), valid.set_group([10] * 5)
    options |= {"evals": [(dtrain, "train"), (valid, "valid")], "callbacks": callbacks}
    booster = run(SAMPLED | {"max_depth": 2} | params, dtrain, rounds, backend=backend, **options)
    return raw(booster), booster._history


@pytest.mark.parametrize("name", FITS)
def test_any_windows_and_streams_give_the_same_model(name, gpu, cpu, windows, monkeypatch):
    rng = np.random.default_rng(list(FITS).index(name))
    rates = LearningRateScheduler(rng.uniform(0.1, 1, 8).tolist())
    expected = fit(name, 8, cpu, [rates, OneAtATime()])
    assert set(windows) == {1}
    assert fit(name, 8, cpu, [rates]) == expected
    monkeypatch.setattr(gpu, "max_streams", int(rng.integers(2, 9)))
    monkeypatch.setattr(session, "MAX_WINDOW_ROUNDS", int(rng.integers(2, 5)))
    windows.clear()
    assert fit(name, 8, gpu, [rates]) == expected
    assert sum(windows) == 8 and (max(windows) > 1 or name == "leaf-wise")


@pytest.mark.parametrize("max_trees", [1, 2, 6])
@pytest.mark.parametrize("streams", [2, 5])
def test_rounds_larger_than_a_table_or_a_graph(max_trees, streams, gpu, cpu, windows, monkeypatch):
    expected = fit("classes", 5, cpu)
    monkeypatch.setattr("gpuhist_dist.tree.node_pool.MAX_TREES", max_trees)
    monkeypatch.setattr(session, "MAX_TREES_IN_ONE_GRAPH", 4)
    monkeypatch.setattr(gpu, "max_streams", streams)
    assert fit("classes", 5, gpu) == expected


@pytest.mark.parametrize(("rounds", "recorded"), [(1, 1), (8, 5)])
def test_a_short_fit_records_one_tree_for_all_classes(rounds, recorded, gpu, monkeypatch):
    calls, begin_tree = [], gpu.begin_tree
    monkeypatch.setattr(gpu, "begin_tree", lambda *args: calls.append(begin_tree(*args)))
    fit("classes", rounds, gpu)
    assert len(calls) == recorded


@pytest.mark.parametrize("patience", [1, 4])
def test_early_stopping_discards_the_rounds_queued_ahead(patience, gpu, cpu, windows, monkeypatch):
    options = {"early_stopping_rounds": patience, "callbacks": [LearningRateScheduler([1.0] * 40)]}
    expected = fit("sampled", 40, cpu, **options)
    kept = len(expected[1]["valid"]["rmse"])
    assert sum(windows) == kept < 30
    windows.clear()
    assert fit("sampled", 40, gpu, **options) == expected and sum(windows) <= kept + 1
    windows.clear()
    monkeypatch.setattr(pacing, "SPECULATION", 1)
    assert fit("sampled", 40, gpu, **options) == expected and sum(windows) > kept


def test_the_next_round_is_queued_before_one_is_read_unless_user_code_runs(gpu, monkeypatch):
    steps = []
    for name in ("queue_rounds", "finish_round"):
        method = getattr(session.Session, name)
        monkeypatch.setattr(
            session.Session, name, lambda *a, m=method: steps.append(m.__name__[0]) or m(*a)
        )
    fit("sampled", 3, gpu)
    assert "".join(steps) == "qqfqff"
    steps.clear()
    fit("sampled", 3, gpu, [OneAtATime()])
    assert "".join(steps) == "qf" * 3


def test_a_schedule_is_asked_once_for_each_round_and_fails_in_its_turn(backend, windows):
    asked, events = [], []

    def rate(epoch):
        asked.append(epoch)
        return [0.5, 0.4, 2, 0.3, 0.2, 0.1, -1.0][epoch]

    with pytest.raises(gh.ParameterError, match="eta"):
        fit("sampled", 20, backend, [LearningRateScheduler(rate)], emit=events.append)
    assert asked == list(range(7)) and events[-1].epoch == 5 and sum(windows) == 7


def test_rounds_before_one_that_overflows_are_kept(backend, windows):
    models = []
    for callbacks in ([], [OneAtATime()]):
        events, options = [], {"backend": backend, "callbacks": callbacks}
        with pytest.raises(gh.DataError, match="not finite"):
            run({"eta": 1e4, "max_depth": 1}, gh.DMatrix(X, Y), 40, emit=events.append, **options)
        models.append([event.trees[0].value.tolist() for event in events[1:]])
    assert models[0] == models[1] and len(models[0]) > 5


@pytest.mark.parametrize(("name", "nfold"), [("sampled", 9), ("quantiles", 2), ("auc", 3)])
def test_folds_side_by_side_give_the_same_table(name, nfold, gpu, windows, monkeypatch):
    params, x, y = FITS[name]
    given = SAMPLED | params | {"eta": 1.0, "max_depth": 2}, gh.DMatrix(x, y), 6, nfold
    options = {"early_stopping_rounds": 2, "as_pandas": False}
    rates = [0.9, 0.8, 1, 0.7, 0.6, 0.5]
    by_set_param = TrainingCallback()
    by_set_param.after_iteration = lambda model, epoch, log: model.set_param("eta", rates[epoch])
    monkeypatch.setattr("gpuhist_dist.training.cross_validation.open_backend", lambda *_: gpu)
    table = gh.cv(*given, callbacks=[LearningRateScheduler(rates)], **options)
    monkeypatch.undo()
    assert table == gh.cv(
        given[0] | {"device": "cpu"}, *given[1:], callbacks=[by_set_param], **options
    )


def test_ranks_read_a_schedule_ahead_as_far_as_they_agree(cpu, windows):
    make_backend("emulated")  # skips without a compiler
    params, data, rates = SAMPLED | {"max_depth": 1}, regression(), np.linspace(0.9, 0.1, 9)

    def work(group, rounds):
        schedule = LearningRateScheduler(rates * [*[1] * 6, *[1 - group.rank / 2] * 3])
        options = {"group": group, "backend": make_backend("emulated"), "callbacks": [schedule]}
        return raw(run(params, part(data, group), rounds, **options))

    found = on_ranks(2, lambda group: work(group, 7))
    assert max(windows) > 1
    callbacks = [LearningRateScheduler(rates), OneAtATime()]
    assert set(found) == {raw(run(params, gh.DMatrix(*data), 7, backend=cpu, callbacks=callbacks))}
    windows.clear()
    with pytest.raises(gh.ParameterError, match="rank 1 has eta"):
        on_ranks(2, lambda group: work(group, 9))
    assert sum(windows) == 2 * 7


def test_a_callback_may_change_the_trees_that_grow_side_by_side(gpu, cpu, windows):
    reshape = TrainingCallback()
    reshape.after_iteration = lambda model, epoch, log: model.set_param("max_depth", 1 + epoch // 2)
    assert fit("classes", 5, gpu, [reshape]) == fit("classes", 5, cpu, [reshape])


@pytest.mark.parametrize("runs_ahead", [False, True])
@pytest.mark.parametrize("seconds", [0.0001, 0.011, 0.04, 3])
def test_the_queue_is_bounded_by_time(seconds, runs_ahead, monkeypatch):
    now, longest = 0, 0
    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=lambda: now))
    pacer = pacing.Pacer(SingleRank(), 64, runs_ahead)
    for remaining in range(300, 0, -1):
        while count := pacer.next_window(remaining, 10**9):
            pacer.add_window(count)
        assert 0 < pacer.n_queued <= remaining
        now, longest = now + seconds, max(longest, pacer.n_queued)
        pacer.finish_round()
    fitting = min(max(int(pacing.WINDOW_SECONDS / seconds), 1), 64)
    assert longest == fitting * (1 + runs_ahead)


def test_ranks_whose_clocks_differ_queue_alike(cpu, monkeypatch):
    make_backend("emulated")  # skips without a compiler
    ticks = itertools.accumulate(np.random.default_rng(0).uniform(0, 0.04, 999).tolist())
    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=ticks.__next__))
    params, data = SAMPLED | {"max_depth": 1, "debug_synchronize": True}, regression()

    def work(group):
        return raw(
            run(params, part(data, group), 12, group=group, backend=make_backend("emulated"))
        )

    assert set(on_ranks(2, work)) == {raw(run(params, gh.DMatrix(*data), 12, backend=cpu))}


@pytest.mark.parametrize("kind", ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("params", "trees_at_once"),
    [
        ({"objective": "multi:softprob", "num_class": 3}, 3),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.5, 0.9]}, 3),
        ({"num_parallel_tree": 9}, 5),
        ({"num_parallel_tree": 2, "sampling_method": "gradient_based"}, 1),
        ({"num_parallel_tree": 2, "data_split_mode": "col"}, 1),
    ],
)
def test_ranks_share_a_collective_among_a_rounds_trees(params, trees_at_once, kind, cpu):
    make_backend(kind)  # skips where it cannot run
    params, data, lines = SAMPLED | {"max_depth": 2, "verbosity": 2} | params, classes(3), []

    def work(group):
        own = part(data, group, [0, 0, 150, 400])
        return raw(run(params, own, 2, group=group, backend=make_backend(kind), emit=lines.append))

    expected = run(params, gh.DMatrix(*data), 2, backend=cpu)
    assert set(on_ranks(3, work)) == {raw(expected)}
    report = "\n".join(line for line in lines if isinstance(line, str))
    assert set(re.findall(r"trees at once +(\d+)", report)) == {str(trees_at_once)}
    if trees_at_once > 1:
        waves = -(-len(expected._ensemble.trees) // trees_at_once)
        assert set(re.findall(r"collectives +(\d+)", report)) == {str(waves * (2 + 1))}


@pytest.mark.parametrize("form", [pd.DataFrame, scipy.sparse.csr_array])
def test_folds_cut_from_uploaded_rows_are_the_same(form, gpu, monkeypatch):
    order = np.random.default_rng(0).permutation(len(Y))
    folds = [(order[:90], order[90:]), (order[60:].astype(np.uint8), order[:60])]
    given = SAMPLED | {"max_depth": 2}, gh.DMatrix(form(X), Y, weight=POSITIVE), 2
    expected = gh.cv(*given, folds=folds, as_pandas=False)
    monkeypatch.setattr("gpuhist_dist.training.cross_validation.open_backend", lambda *_: gpu)
    assert gh.cv(*given, folds=folds, as_pandas=False) == expected
    with pytest.raises(gh.DataError, match="no row 150"):
        gh.cv(*given, folds=[(order + 1, order)])
