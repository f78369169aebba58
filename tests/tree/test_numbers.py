"""Numbers that break fixed-point sums or 32-bit offsets, and gradients that are no numbers."""

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.errors import DataError
from tests.tree.growing import make_data
from tests.tree.models import fit, raw, trees_of

FLOAT = np.finfo(np.float32)
METHODS = ["hist", "approx", "exact"]


def both_predict(params, x, y, weight=None, rounds=20):
    xgboost = pytest.importorskip("xgboost")
    theirs = xgboost.train(params | {"device": "cpu"}, xgboost.DMatrix(x, y, weight=weight), rounds)
    ours = fit(params, gh.DMatrix(x, y, weight=weight), rounds)
    return [np.float64(booster.inplace_predict(x)) for booster in (ours, theirs)]


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("outliers", ["weights", "label"])
def test_a_few_huge_rows_do_not_drown_the_rest(device, outliers):
    data = make_data(rows=40_000, levels=50)
    y, weight = 1 + data.y / 4, np.ones(40_000)
    if outliers == "weights":
        weight[:4] = 1e6
    else:
        y[0] = 1e6
    params = {"device": device}
    ours, theirs = (rmse((p - y)[4:]) for p in both_predict(params, data.x, y, weight, 60))
    assert ours <= 1.03 * theirs and theirs < y[4:].std() / 2


def test_rare_positives(device):
    data = make_data(rows=40_000, levels=50)
    y = data.y > np.quantile(data.y, 0.997)
    params = {"device": device, "objective": "binary:logistic"}
    ours, theirs = (-np.log(np.where(y, p, 1 - p)).mean() for p in both_predict(params, data.x, y))
    assert ours <= 1.03 * theirs


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_labels_of_any_scale(device, scale):
    data = make_data(levels=20)
    y = data.y * scale
    ours, theirs = (rmse(p - y) for p in both_predict({"device": device}, data.x, y))
    assert ours <= 1.001 * theirs


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("label", [0, 7.25, -1e30])
def test_constant_labels(device, method, label):
    x, y = make_data().x, np.full(600, label, np.float32)
    booster = fit({"device": device, "tree_method": method}, gh.DMatrix(x, y))
    np.testing.assert_array_equal(booster.inplace_predict(x), y)


@pytest.mark.parametrize("method", METHODS)
def test_constant_and_wholly_missing_columns_change_nothing(device, method):
    data, params = make_data(), {"device": device, "tree_method": method}
    useless = np.broadcast_to([3, np.nan], (600, 2))
    padded = np.hstack([useless, data.x, useless])
    ours, plain = (fit(params, gh.DMatrix(x, data.y)).inplace_predict(x) for x in (padded, data.x))
    np.testing.assert_array_equal(ours, plain)
    alone = fit(params, gh.DMatrix(useless, data.y)).inplace_predict(useless)
    np.testing.assert_allclose(alone, data.y.mean(), atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_extreme_values_are_told_apart_after_saving(device, method):
    sizes = [FLOAT.smallest_subnormal, FLOAT.tiny, np.nextafter(FLOAT.max, 0), FLOAT.max]
    x = np.float32([*sizes, *np.negative(sizes), np.nan, 0.0, -0.0])[:, None]
    y = np.minimum(np.arange(len(x)), 9)
    params = {"device": device, "tree_method": method, "eta": 1, "lambda": 0, "max_depth": 10}
    booster = gh.Booster(
        {"device": device}, model_file=fit(params, gh.DMatrix(x, y), 1).save_raw("json")
    )
    np.testing.assert_allclose(booster.inplace_predict(x), y, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_row_of_weight_zero_is_as_good_as_absent(device, method):
    data, params = make_data(), {"device": device, "tree_method": method, "max_depth": 3}
    kept = np.arange(600) % 3 == 0
    weighted = fit(params, gh.DMatrix(data.x, np.where(kept, data.y, 99), weight=kept))
    without = fit(params, gh.DMatrix(data.x[kept], data.y[kept]))
    np.testing.assert_allclose(*(b.inplace_predict(data.x) for b in (weighted, without)), atol=1e-4)


def test_approx_outlasts_hessians_that_vanish_and_return(device):
    """With some rows silent, the column has 256 values, which need more room than its 600."""
    x, rounds = np.arange(600.0)[:, None], iter([256, 0, 600])

    def objective(margins, _):
        heard = np.float32(np.arange(600) < next(rounds))
        return heard * (margins - x[:, 0]), heard

    params = {"device": device, "tree_method": "approx", "eta": 1, "lambda": 0, "max_depth": 12}
    booster = fit(params, gh.DMatrix(x, x), 3, obj=objective)
    assert np.abs(booster.inplace_predict(x) - x[:, 0]).max() < 3


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"tree_method": "approx"},
        {"tree_method": "exact"},
        {"grow_policy": "lossguide", "max_leaves": 5},
        {"subsample": 0.01},
        {"subsample": 0.01, "sampling_method": "gradient_based"},
    ],
)
@pytest.mark.parametrize(("side", "value"), [(0, np.nan), (0, -np.inf), (1, np.nan), (1, np.inf)])
def test_a_gradient_that_is_not_finite_stops_training(device, more, side, value):
    data, params = make_data(), {"device": device} | more
    train = gh.DMatrix(data.x, data.y)
    expected = raw(fit(params, train))

    def objective(margins, _):
        pairs = np.stack([margins - data.y, np.ones_like(margins)])
        pairs[side, 17] = value
        return tuple(pairs)

    with pytest.raises(DataError, match="not finite"):
        fit(params, train, obj=objective)
    assert raw(fit(params, train)) == expected


@pytest.mark.parametrize("more", [{}, {"subsample": 0.5, "sampling_method": "gradient_based"}])
def test_gradients_that_overflow_float32_are_named(device, more):
    data = make_data()
    train = gh.DMatrix(data.x, data.y * 1e30, weight=np.full(600, 1e20))
    with pytest.raises(DataError, match="rescale very large labels or weights"):
        fit({"device": device, "base_score": 0} | more, train)


def test_infinity_in_an_evaluation_set_is_not_blamed_on_the_training_rows(device):
    data = make_data()
    train = gh.DMatrix(data.x, data.y)
    data.x[3, 2] = np.inf
    evals = [(train, "train"), (gh.DMatrix(data.x, data.y), "later")]
    with pytest.raises(DataError, match="evaluation set 'later', column 2, row 3"):
        fit({"device": device}, train, evals=evals)


@pytest.mark.gpu
def test_more_cells_than_32_bits_can_count():
    import cupy

    rows, columns, tail = 2**25 + 2**20, 64, 2**19
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    if cupy.cuda.runtime.memGetInfo()[0] < 8 * rows * columns:
        pytest.skip("needs 18 GB of GPU memory")
    assert (rows - 2 * tail) * columns >= 2**31
    x, y = cupy.empty((rows, columns), np.float32), cupy.zeros(rows, np.float32)
    x.reshape(-1, 1024, columns)[...] = cupy.asarray(make_data(0, 1024, columns, 9).x)
    x[-tail:, -1], x[-tail // 2 :, 0], y[-tail:], y[-tail // 2 :] = 5, 5, 1, 3
    params = {"device": "cuda", "eta": 1, "lambda": 0, "max_depth": 3, "base_score": 0}
    scores, train = {}, gh.QuantileDMatrix(x, y)
    booster = fit(params, train, evals=[(train, "train")], evals_result=scores)
    assert {tail, tail // 2} & set(trees_of(booster)[0]["sum_hessian"])
    assert scores["train"]["rmse"][0] < 1e-5
    assert float(abs(booster.inplace_predict(x) - y).max()) < 1e-5
    del x, y, train
    pool.free_all_blocks()
