"""Large trees, many categories, the histogram cache, and what is refused before the first round."""

import re
import tracemalloc

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.tree.schedule import FIRST_CAPACITY
from tests.conftest import CUDA
from tests.tree.growing import grow, make_data, predict
from tests.tree.models import figures_of, fit, nodes_of, raw, trees_of

DATA = make_data(missing=0.1)
DEEP = {"max_depth": 20, "eta": 1, "lambda": 0}


def test_depth_20_fits_the_memory_there_is_whatever_cache_is_allowed(monkeypatch):
    data, free = make_data(rows=12_000, columns=4), 32 << 20
    params, train = DEEP | {"device": "cpu"}, gh.DMatrix(data.x, data.y)
    expected = fit(params, train, 1)
    monkeypatch.setattr("gpuhist_dist.backend.cpu.CpuBackend.free_bytes", lambda _: free)
    tracemalloc.start()
    booster = fit(params | {"max_cached_hist_node": 10**9}, train, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    nodes = list(nodes_of(trees_of(booster)[0]))
    assert peak < free and len(nodes) > FIRST_CAPACITY and len(nodes[-1].above) == 20
    assert raw(booster) == raw(expected) and np.std(booster.predict(train) - data.y) < 0.15


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("cpu", {"data_split_mode": "col", "external_memory": "disk", "page_rows": 4000}),
        ("emulated", {}),
        pytest.param("cuda", {}, marks=CUDA.marks),
        pytest.param("cuda", {"external_memory": "host", "page_rows": 4000}, marks=CUDA.marks),
    ],
)
def test_the_pool_of_nodes_grows_alike_everywhere(kind, more, monkeypatch):
    rows, capacity = (200, 64) if kind == "emulated" else (10_000, FIRST_CAPACITY)
    data, params = make_data(rows=rows, columns=5, levels=16, categories=(12,)), DEEP | {"eta": 0.5}
    expected = grow(data, params)
    assert len(expected.trees[0].left) > capacity
    np.testing.assert_array_equal(predict(expected.trees, data.x[-200:]), expected.margins[-200:])
    monkeypatch.setattr("gpuhist_dist.tree.node_pool.FIRST_CAPACITY", capacity)
    monkeypatch.setattr("gpuhist_dist.tree.schedule.FIRST_CAPACITY", capacity)
    splits = (3000,) if kind == "cpu" else ()
    assert grow(data, params | more, kind, splits=splits).as_bytes() == expected.as_bytes()


@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
@pytest.mark.parametrize("leaves", [1, 2, 37, 10**9])
def test_max_leaves_alone(device, policy, leaves):
    params = {"device": device, "grow_policy": policy, "max_depth": 0, "max_leaves": leaves}
    x = np.arange(200.0)[:, None]
    (tree,) = trees_of(fit(params | {"lambda": 0}, gh.DMatrix(x, x**1.5), 1))
    assert tree["left_children"].count(-1) == min(leaves, 200)


@pytest.mark.parametrize("count", [10_000, 65_535])
def test_one_split_sorts_very_many_categories(device, count):
    codes = np.arange(2 * count)[:, None] % count
    y = np.random.default_rng(0).integers(2, size=count)[codes[:, 0]]
    params = {"device": device, "max_depth": 1, "eta": 1, "lambda": 0, "max_cat_threshold": count}
    train, scores = gh.DMatrix(codes, y, feature_types=["c"]), {}
    booster = fit(params, train, 1, evals=[(train, "train")], evals_result=scores)
    loaded = gh.Booster({"device": device}, model_file=booster.save_raw("json"))
    np.testing.assert_allclose(loaded.predict(train), y, atol=1e-5)
    assert scores["train"]["rmse"][0] < 1e-5


@pytest.mark.parametrize(
    ("more", "most"),
    [
        ({"max_cat_to_onehot": 31}, 1),
        ({"max_cat_threshold": 6}, 5),
        ({"max_cat_to_onehot": 30}, 15),
    ],
)
def test_how_many_categories_a_split_lists(device, more, most):
    codes = np.arange(600)[:, None] % 30
    train = gh.DMatrix(codes, codes % 2, feature_types=["c"])
    (tree,) = trees_of(fit({"device": device} | more, train, 1))
    assert max(tree["categories_sizes"]) == most


@pytest.mark.parametrize("policy", [{}, {"grow_policy": "lossguide", "max_leaves": 40}])
def test_the_size_of_the_cache_changes_no_model(device, policy, capsys):
    params, train = {"device": device, "max_depth": 8} | policy, gh.DMatrix(DATA.x, DATA.y)
    assert int(figures_of(params, train, capsys)["cached histograms"]) > 7
    for size in (0, 1, 7):
        small = params | {"max_cached_hist_node": size}
        assert figures_of(small, train, capsys)["cached histograms"] == str(size)
        assert raw(fit(small, train)) == raw(fit(params, train))


def test_approx_follows_the_hessians(device):
    """Four bins cannot part a narrow range, unless they go to where the hessians are."""
    x = np.arange(1000.0)[:, None]
    hessian, y = np.where(x[:, 0] < 100, 1, 1e-6), np.minimum(x[:, 0] // 25, 3)
    errors = {}
    for method in ("hist", "approx"):
        params = {"device": device, "tree_method": method, "max_bin": 4, "eta": 1, "lambda": 0}
        booster = fit(params, gh.DMatrix(x, y), 1, obj=lambda m, _: (hessian * (m - y), hessian))
        errors[method] = np.abs(booster.inplace_predict(x) - y)[:100].mean()
    assert errors["approx"] < 0.3 and errors["hist"] > 0.9


def test_approx_cuts_anew_for_each_class_when_a_model_goes_on_as_a_forest(device):
    params = {"device": device, "tree_method": "approx", "num_class": 3, "max_bin": 8, "eta": 1}
    train = gh.DMatrix(DATA.x, np.digitize(DATA.y, [-1, 1]))
    start = fit(params, train, 1)
    single, forest = (
        fit(params | {"num_parallel_tree": n}, train, 1, xgb_model=start) for n in (1, 2)
    )
    margins = (booster.predict(train, output_margin=True) for booster in (single, forest))
    np.testing.assert_allclose(*margins, atol=1e-5)


def test_old_names_of_the_methods(device):
    train, methods = gh.DMatrix(DATA.x, DATA.y), ("hist", "gpu_hist", "auto", "exact", "gpu_exact")
    hist, *as_hist, exact, as_exact = (
        raw(fit({"device": device, "tree_method": m}, train)) for m in methods
    )
    assert as_hist == [hist, hist] and as_exact == exact != hist


@pytest.mark.parametrize(
    ("params", "matrix", "valid", "cause"),
    [
        ({"max_bin": 1}, "raw", None, "max_bin=1"),
        ({"max_bin": 65_537}, "raw", None, "65536"),
        ({"subsample": 0}, "raw", None, "subsample=0"),
        ({"max_bin": 64}, "binned", None, "binned with max_bin=256"),
        ({"tree_method": "approx"}, "binned", None, "needs the raw values"),
        ({"tree_method": "exact"}, "binned", None, "needs the raw values"),
        ({"tree_method": "exact"}, "categorical", None, "column 1 is categorical"),
        ({"tree_method": "exact", "external_memory": "disk"}, "raw", None, "in memory"),
        ({"tree_method": "exact", "external_memory": "host"}, "raw", None, "in memory"),
        ({"tree_method": "approx"}, "raw", "binned", "use a DMatrix"),
        ({"tree_method": "exact"}, "raw", "binned", "use a DMatrix"),
        ({"max_bin": 3}, "raw", "binned", "share the training matrix's bins"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_round(params, matrix, valid, cause):
    x = np.arange(40).reshape(20, 2)
    matrices = {
        "raw": gh.DMatrix(x, x[:, 0]),
        "binned": gh.QuantileDMatrix(x, x[:, 0]),
        "categorical": gh.DMatrix(x, x[:, 0], feature_types=["q", "c"]),
    }
    evals = [(matrices[valid], "valid")] if valid else []
    with pytest.raises(gh.errors.DataError if valid else ParameterError, match=cause):
        fit(params, matrices[matrix], evals=evals, obj=lambda *_: pytest.fail("a round began"))


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_verbosity_2_reports_time_traffic_and_memory(device, method, capsys):
    params, train = {"device": device, "tree_method": method}, gh.DMatrix(DATA.x, DATA.y)
    quiet = raw(fit(params, train))
    assert not any(capsys.readouterr())
    figures = figures_of(params, train, capsys)
    for phase in ("binning", "gradients", "growing trees", "updating margins"):
        assert re.fullmatch(r"\d+\.\d+ s", figures[f"time in {phase}"])
    assert (
        figures["bytes all-reduced"] == "0" and "MiB" in figures["peak host memory of the process"]
    )
    assert ("peak GPU memory between phases" in figures) == (device == "cuda")
    assert raw(fit(params | {"verbosity": 2}, train)) == quiet


def test_more_rows_than_the_sums_can_hold_are_refused(monkeypatch):
    monkeypatch.setattr("gpuhist_dist.tree.factory.MAX_ROWS", 9)
    with pytest.raises(ValueError, match="the data has 10 rows; the limit is 9"):
        gh.train({}, gh.DMatrix(np.eye(10), np.arange(10)), 1)
