import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.training.loop import run
from tests.ranks import on_ranks
from tests.training.tasks import SAMPLED, classes, part, raw, regression, sharded

DATA = regression()


def squared(margins, matrix):
    return margins - matrix.get_label(), np.ones(len(margins))


def softmax(margins, matrix):
    shares = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
    return shares - np.eye(3)[matrix.get_label().astype(int)], 2 * shares * (1 - shares)


def test_a_custom_squared_error_is_the_built_in_one(backend):
    expected = gh.train(SAMPLED | {"base_score": 0.5}, gh.DMatrix(*DATA), 3)
    assert raw(run(SAMPLED, gh.DMatrix(*DATA), 3, obj=squared, backend=backend)) == raw(expected)


def test_a_custom_objective_sees_its_ranks_rows():
    def work(group):
        return run(SAMPLED, part(DATA, group, [0, 100, 100, 400]), 3, group=group, obj=squared)

    expected = gh.train(SAMPLED, gh.DMatrix(*DATA), 3, obj=squared)
    assert {raw(booster) for booster in on_ranks(3, work)} == {raw(expected)}


@pytest.mark.gpu
def test_device_data_gives_the_objective_device_arrays():
    import cupy

    def on_gpu(margins, matrix):
        assert isinstance(margins, cupy.ndarray) and isinstance(matrix.get_label(), cupy.ndarray)
        assert matrix.get_weight().size == 0
        return squared(margins, matrix)

    dtrain = gh.DMatrix(*map(cupy.asarray, DATA))
    metric = lambda scores, matrix: ("gap", np.abs(scores - matrix.get_label()).max())  # noqa: E731
    options = {"evals": [(dtrain, "t")], "custom_metric": metric}
    booster = gh.train(SAMPLED | {"device": "cuda"}, dtrain, 3, obj=on_gpu, **options)
    assert raw(booster) == raw(gh.train(SAMPLED, gh.DMatrix(*DATA), 3, obj=squared))


@pytest.mark.parametrize("obj", [softmax, None])
def test_several_outputs_and_what_a_metric_is_given_are_as_in_xgboost(obj):
    xgb = pytest.importorskip("xgboost")
    X, y = classes(3)
    params = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2, "base_score": 0.5}
    histories = []
    for library in (xgb, gh):
        dtrain, history = library.DMatrix(X, y), {}
        options = {"evals": [(dtrain, "t")], "evals_result": history, "verbose_eval": False}
        metric = lambda scores, _: [("first", scores[:, 0].mean()), ("top", scores.max())]  # noqa: E731
        library.train(params, dtrain, 3, obj=obj, custom_metric=metric, **options)
        histories.append(history["t"])
    assert list(histories[1]) == list(histories[0]) == ["mlogloss", "first", "top"]
    np.testing.assert_allclose(*(list(each.values()) for each in histories), atol=1e-4)


def test_a_custom_metric_sees_all_rows_in_order():
    X, y = regression(151, seed=1)
    weights, seen = np.arange(1, 152, dtype=np.float32), []

    def median_error(scores, matrix):
        seen.append((matrix.get_label(), matrix.get_weight(), matrix.num_row()))
        return "median", np.median(np.abs(scores - matrix.get_label()))

    for booster in sharded(3, SAMPLED, DATA, 2, (X, y, weights), custom_metric=median_error):
        expected = np.median(np.abs(booster.inplace_predict(X) - y))
        assert booster._history["valid"]["median"][-1] == expected
    for labels, found, rows in seen:
        assert (labels == y).all() and (found == weights).all() and rows == 151


def test_ranks_use_rank_zeros_custom_score():
    def make(group):
        scores = iter([3, 2, 4, 5, 6] if group.rank == 0 else [5, 4, 3, 2, 1])
        return {"custom_metric": lambda *_: ("loss", next(scores))}

    boosters = sharded(2, SAMPLED, DATA, 5, DATA, make, early_stopping_rounds=1)
    assert [booster._history["valid"]["loss"] for booster in boosters] == [[3, 2, 4]] * 2


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"obj": lambda m, d: m}, TypeError, "pair"),
        ({"obj": lambda m, d: (m[1:], m)}, gh.DataError, r"gradient has shape \(399,\)"),
        ({"obj": lambda m, d: (m * np.nan, m)}, gh.DataError, "gradient"),
        ({"obj": "reg:squarederror"}, TypeError, "objective parameter"),
        ({"custom_metric": lambda p, d: 0.5}, TypeError, r"\(name, score\)"),
    ],
)
def test_wrong_results_are_explained(options, error, words):
    dtrain = gh.DMatrix(*DATA)
    with pytest.raises(error, match=words):
        gh.train(SAMPLED, dtrain, 2, evals=[(dtrain, "t")], **options)
