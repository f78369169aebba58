"""Target encoding gives the same bytes wherever the rows are, and however a run is interrupted."""

import numpy as np
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.callback import TrainingCallback
from gpuhist_dist.training.loop import run
from tests.conftest import CUDA, make_backend
from tests.encoding.tables import TARGET, as_codes, rmse, shop_matrix, shops, tastes
from tests.losses import label_kind, make_targets
from tests.ranks import on_ranks

SAMPLED = TARGET | {"subsample": 0.8, "colsample_bynode": 0.7, "seed": 3}
CASES = [
    {"objective": "reg:squarederror"},
    {"objective": "multi:softprob", "num_class": 3, "colsample_bytree": 0.8},
    {"objective": "rank:ndcg", "lambdarank_unbiased": True},
    {"objective": "reg:absoluteerror", "max_depth": 0, "max_leaves": 9, "max_bin": 20},
    {"objective": "binary:logistic", "tree_method": "approx"},
    {"objective": "survival:aft", "tree_method": "exact"},
]
QUERY_ENDS = [0, 150, 150, 450, 600]


def fit(case, kind="cpu", ends=(0, 600), make=gh.DMatrix, rounds=3, **changes):
    """The model's bytes, and the scores of other rows."""
    X, marked = as_codes(shops(1200, n_shops=90)[0])
    targets = make_targets(label_kind(case["objective"]), shops(1200, n_shops=90)[1], weighted=True)

    def work(group):
        def matrix(first, **more):
            rows = slice(first + ends[group.rank], first + ends[group.rank + 1])
            return make(X[rows], **{k: own[rows] for k, own in targets.items()}, **marked, **more)

        training = matrix(0)
        test = matrix(
            600, **({"ref": training} if isinstance(training, gh.QuantileDMatrix) else {})
        )
        with make_backend(kind) as backend:
            params, evals = SAMPLED | case | changes, [(test, "test")]
            booster = run(params, training, rounds, group=group, backend=backend, evals=evals)
        return booster.save_raw(), booster._history

    return on_ranks(len(ends) - 1, work)[-1]


def sparse_matrix(X, **more):
    rows, columns = np.nonzero(~np.isnan(X))
    return gh.DMatrix(scipy.sparse.csr_matrix((X[rows, columns], (rows, columns)), X.shape), **more)


@pytest.mark.parametrize("case", CASES)
def test_ranks_pages_and_kinds_of_matrix(case):
    expected = fit(case)
    assert fit(case, ends=QUERY_ENDS) == expected
    assert fit(case, ends=QUERY_ENDS, data_split_mode="col") == expected
    assert fit(case, make=sparse_matrix) == expected
    if case.get("tree_method") != "exact":
        assert fit(case, external_memory="disk", page_rows=170) == expected
    if "tree_method" not in case:
        max_bin = case.get("max_bin", 256)
        assert (
            fit(case, make=lambda X, **more: gh.QuantileDMatrix(X, max_bin=max_bin, **more))
            == expected
        )
    assert fit(case, seed=4) != expected


@pytest.mark.parametrize("kind", ["emulated", CUDA])
def test_devices(kind):
    for case in CASES if kind == "cuda" else CASES[:1]:
        assert fit(case, kind) == fit(case)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "how",
    [{"make": sparse_matrix}, {"make": gh.QuantileDMatrix}, {"external_memory": "host"}],
)
def test_kinds_of_matrix_on_a_gpu(how):
    assert fit(CASES[1], "cuda", **how) == fit(CASES[1])


@pytest.mark.parametrize("kind", ["cpu", CUDA])
def test_pairs_that_were_chosen_on_a_sample(kind, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.encoding.sample.MAX_ROWS", 1100)
    frame, signal, y = tastes()
    (X, marked), weight = as_codes(frame), np.arange(3000) % 4

    def model(kind, ends, make=gh.DMatrix):
        def work(group):
            rows = slice(ends[group.rank], ends[group.rank + 1])
            matrix = make(X[rows], label=y[rows], weight=weight[rows], **marked)
            with make_backend(kind) as backend:
                return run(TARGET, matrix, 9, group=group, backend=backend)

        return on_ranks(len(ends) - 1, work)[-1]

    expected = model("cpu", [0, 3000])
    for make in gh.DMatrix, gh.QuantileDMatrix, sparse_matrix:
        assert model(kind, [0, 3000], make).save_raw() == expected.save_raw()
    assert model("cpu", [0, 700, 700, 3000]).save_raw() == expected.save_raw()
    monkeypatch.setattr("gpuhist_dist.encoding.pairs.MAX_COLUMNS", 0)
    without = model("cpu", [0, 3000]).inplace_predict(X)
    assert rmse(expected.inplace_predict(X), signal) < 0.9 * rmse(without, signal)


class Interrupt(TrainingCallback):
    def __init__(self, epoch):
        self.epoch = epoch

    def after_iteration(self, model, epoch, evals_log):
        if epoch == self.epoch:
            raise KeyboardInterrupt


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_or_continued_run(case, tmp_path, device):
    frame, signal = shops(900, n_shops=200)
    matrix = gh.DMatrix(frame, **make_targets(label_kind(case["objective"]), signal))
    params = SAMPLED | case | {"device": device}
    # Its first trees have partition splits, which no derived column explains.
    start = gh.train(params | {"category_encoding": "partition", "tree_method": "hist"}, matrix, 1)
    expected = gh.train(params, matrix, 8, xgb_model=start).save_raw()

    half = gh.train(params, matrix, 4, xgb_model=start).save_raw("json")
    assert gh.train(params, matrix, 4, xgb_model=half).save_raw() == expected

    params["checkpoint_dir"] = tmp_path
    with pytest.raises(KeyboardInterrupt):
        gh.train(params, matrix, 8, xgb_model=start, callbacks=[Interrupt(5)])
    resumed = gh.train(params, matrix, 8, xgb_model=start, callbacks=[Interrupt(2)])
    assert resumed.save_raw() == expected


def test_update_grows_the_trees_of_train():
    matrix = shop_matrix()
    booster = gh.Booster(SAMPLED, [matrix])
    for number in range(3):
        booster.update(matrix, number)
    assert booster.save_raw() == gh.train(SAMPLED, matrix, 3).save_raw()


def test_training_goes_on_with_other_rows_and_new_categories():
    frame, signal = shops(3000)
    early = frame["shop"].cat.codes < 75
    first = gh.train(TARGET, gh.DMatrix(frame[early], signal[early]), 15)
    later, signal = shops(3000, seed=1)
    second = gh.train(TARGET, gh.DMatrix(later, signal), 15, xgb_model=first)

    new, truth = shops(seed=2)
    with pytest.warns(gh.errors.GPUHistWarning, match="not seen in training"):
        before = first.inplace_predict(new)
    np.testing.assert_array_equal(second.inplace_predict(new, iteration_range=(0, 15)), before)
    assert rmse(second.inplace_predict(new), truth) < 0.6 * rmse(before, truth)


def test_a_fold_of_cv_takes_no_statistic_from_its_test_rows():
    frame, _ = shops(3000, n_shops=1000)
    matrix = gh.DMatrix(frame[["shop"]], np.random.default_rng(0).normal(size=3000))
    assert gh.cv(TARGET, matrix, 10, nfold=3)["test-rmse-mean"].min() > 0.98
    assert gh.cv(TARGET, shop_matrix(), 10, nfold=3)["test-rmse-mean"].min() < 1.2
