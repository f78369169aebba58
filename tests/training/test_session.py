"""`train`, `cv`, `update`, `boost` and `eval` prepare their data alike."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.model_selection import GroupKFold

import gpuhist_dist as gh
from tests.training.tasks import SAMPLED, classes, raw, regression

X, GRADES = classes(4, 600)
X = X + np.random.default_rng(1).exponential(size=X.shape)  # more values than bins
QID = np.random.default_rng(0).permutation(600) // 20
ORDER = np.argsort(QID, kind="stable")
RANKING = {"objective": "rank:ndcg", "max_depth": 3}


def shuffled(kind=gh.DMatrix, **options):
    return kind(X, GRADES, qid=QID, **options)


def by_qid(kind=gh.DMatrix, **options):
    return kind(X[ORDER], GRADES[ORDER], qid=QID[ORDER], **options)


@pytest.mark.parametrize("folds", [None, GroupKFold(3)])
def test_cv_on_shuffled_queries_is_cv_on_sorted_ones(folds):
    tables = [gh.cv(RANKING, rows, 3, folds=folds) for rows in (shuffled(), by_qid())]
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_updates_on_shuffled_queries_are_training_on_sorted_ones():
    booster, rows = gh.Booster(RANKING, [shuffled()]), shuffled()
    for number in range(3):
        booster.update(rows, number)
    assert raw(booster) == raw(gh.train(RANKING, by_qid(), 3))


def test_eval_on_shuffled_queries_is_eval_on_sorted_ones():
    booster = gh.train(RANKING, by_qid(), 3)
    assert booster.eval(shuffled()) == booster.eval(by_qid())


def test_boost_takes_gradients_in_the_callers_order_though_queries_are_shuffled():
    models = []
    for rows in (shuffled(), gh.DMatrix(X, GRADES)):
        models.append(gh.Booster(SAMPLED, [rows]))
        models[-1].boost(rows, 0, grad=-GRADES, hess=np.ones(600))
    assert raw(models[0]) == raw(models[1])


@pytest.mark.parametrize("kind", [gh.QuantileDMatrix, gh.DMatrix])
@pytest.mark.parametrize("evaluated", [by_qid, shuffled])
def test_a_quantile_matrix_shares_the_bins_of_shuffled_queries(kind, evaluated):
    results = []
    for make in (shuffled, by_qid):
        dtrain = make(kind)
        evals, history = [(evaluated(gh.QuantileDMatrix, ref=dtrain), "valid")], {}
        options = {"evals": evals, "evals_result": history, "verbose_eval": False}
        results.append((raw(gh.train(RANKING, dtrain, 3, **options)), history))
    assert results[0] == results[1]


def test_cuts_from_a_sample_of_shuffled_queries_are_those_of_a_plain_matrix():
    rng = np.random.default_rng(0)
    values, qid = rng.normal(size=(300_000, 1)), rng.integers(0, 50, 300_000)
    kinds = (
        gh.QuantileDMatrix(values, values, qid=qid, max_bin=4),
        gh.DMatrix(values, values, qid=qid),
    )
    assert len({raw(gh.train({"max_bin": 4}, rows, 1)) for rows in kinds}) == 1


class CountingIter(gh.DataIter):
    def __init__(self, table, labels, **options):
        super().__init__(**options)
        self.table, self.labels, self.start, self.passes = table, labels, 0, 0

    def reset(self):
        self.start = 0

    def next(self, input_data):
        if self.start >= len(self.labels):
            return False
        self.passes += self.start == 0
        rows = slice(self.start, self.start + 151)
        input_data(data=self.table[rows], label=self.labels[rows])
        self.start = rows.stop
        return True


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("method", ["approx", "exact"])
def test_a_fit_reads_an_iterator_once(method, form, device):
    table, labels = regression()
    params, iterator = {"tree_method": method, "device": device}, CountingIter(form(table), labels)
    dtrain, iterator.passes = gh.DMatrix(iterator), 0
    assert raw(gh.train(params, dtrain, 20)) == raw(
        gh.train(params, gh.DMatrix(form(table), labels), 20)
    )
    assert iterator.passes == 1


def test_a_fit_reads_an_evaluation_sets_iterator_once():
    iterator, dtrain, history = CountingIter(*regression()), gh.DMatrix(*regression()), {}
    evals, iterator.passes = [(dtrain, "array"), (gh.DMatrix(iterator), "iterator")], 0
    gh.train(SAMPLED, dtrain, 20, evals, evals_result=history, verbose_eval=False)
    assert iterator.passes == 1 and history["iterator"] == history["array"]


def test_an_iterators_unusable_cache_folder_is_named(tmp_path):
    iterator = CountingIter(*regression(), cache_prefix=str(tmp_path / "absent" / "cache"))
    with pytest.raises(gh.StorageError, match="absent"):
        gh.train({"tree_method": "approx"}, gh.DMatrix(iterator), 1)


ALPHAS = list(np.arange(1, 100) / 100)


@pytest.mark.parametrize(
    ("params", "targets", "outputs"),
    [
        ({"objective": "reg:quantileerror", "quantile_alpha": ALPHAS}, 1, 99),
        ({"objective": "reg:expectileerror", "expectile_alpha": ALPHAS}, 1, 99),
        ({}, 99, 99),
        ({}, 1, 1),
    ],
)
def test_the_memory_budget_counts_every_output(params, targets, outputs, monkeypatch, capsys):
    monkeypatch.setattr("gpuhist_dist.backend.cpu.CpuBackend.free_bytes", lambda _: 2 << 20)
    table, labels = regression(2000)
    dtrain = gh.DMatrix(table, np.tile(labels[:, None], targets))
    gh.train(params | {"device": "cpu", "verbosity": 2, "max_depth": 1}, dtrain, 0)
    report = capsys.readouterr().out
    assert re.search(r"external memory +(\w+)", report)[1] == ("disk" if outputs > 1 else "off")
    peak = re.search(r"estimated peak bytes +([\d,]+)", report)[1]
    assert int(peak.replace(",", "")) > 2000 * 12 * outputs
