"""The kernel that partitions a whole level, against the CPU's lists of rows."""

import numpy as np
import pytest

from gpuhist_dist.data.binning import pages
from tests.conftest import CUDA
from tests.tree.growing import Data, as_if_large, grow, make_data


@pytest.mark.parametrize("kind", ["emulated", CUDA])
@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 9},
        {"max_depth": 8},
        {"max_depth": 10, "max_leaves": 256},
        {"max_depth": 4, "max_leaves": 2},
        {"max_depth": 5, "max_leaves": 20, "max_cached_hist_node": 1},
        {"max_depth": 5, "gamma": 60, "page_rows": 4097},
    ],
    ids=[
        "widest",
        "widest with leaves from bytes",
        "too wide for a byte",
        "never partitioned",
        "both children built",
        "early leaves on pages",
    ],
)
def test_whole_levels_over_many_tiles(kind, params):
    data = make_data(rows=40_000, columns=3, levels=30, missing=0.1)
    assert grow(data, params, kind, 1).as_bytes() == grow(data, params, rounds=1).as_bytes()


@pytest.mark.parametrize("kind", ["emulated", CUDA])
@pytest.mark.parametrize("seed", range(3000, 3008))
def test_whole_levels_when_ranks_and_pages_lack_some_nodes(kind, seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(1000, 9000))
    data = make_data(seed, rows, int(rng.integers(1, 20)), missing=rng.choice([0, 0.3]))
    order = np.argsort(data.x[:, 0])
    data.x, data.y = data.x[order], data.y[order]
    params = {"max_depth": int(rng.integers(2, 6)), "colsample_bytree": rng.choice([1, 0.7])}
    placement = {"page_rows": rows // 2, "max_cached_hist_node": (None, 0, 2)[seed % 3]}
    grown = grow(data, params | placement, kind, splits=[int(rng.integers(rows))])
    assert grown.as_bytes() == grow(data, params).as_bytes()


@pytest.mark.parametrize("kind", ["emulated", CUDA])
@pytest.mark.parametrize(
    ("params", "categories"),
    [
        ({"max_depth": 6}, ()),
        ({"max_depth": 4, "subsample": 0.5, "page_rows": 2001}, ()),
        ({"grow_policy": "lossguide", "max_leaves": 20}, (40,)),
    ],
    ids=["levels", "sampled pages", "nodes"],
)
@pytest.mark.parametrize("missing", [0.1, 0.75], ids=["four bits", "one bit"])
def test_a_coarse_copy_by_column(kind, params, categories, missing):
    data = make_data(rows=5001, columns=6, missing=missing, categories=categories)
    with as_if_large():
        coarse, exact = grow(data, params, kind), grow(data, params)
    assert coarse.as_bytes() == exact.as_bytes()
    # A row's copy takes 3 bytes or 0.75, against 2.
    assert np.sign(coarse.report["bytes_of_bins"] - exact.report["bytes_of_bins"]) == np.sign(
        0.5 - missing
    )


@pytest.mark.parametrize("kind", ["emulated", CUDA])
@pytest.mark.parametrize("missing", [0.1, 0.75], ids=["some lanes copied", "one bit of each"])
def test_whole_levels_of_long_rows(kind, missing):
    data, params = make_data(rows=4500, columns=110, missing=missing), {"max_depth": 4}
    with as_if_large(bundles=False):
        assert grow(data, params, kind, 1).as_bytes() == grow(data, params, rounds=1).as_bytes()


@pytest.mark.parametrize("params", [{}, {"page_rows": 700, "subsample": 0.7}, {"max_bin": 400}])
def test_a_sparse_page_with_some_features_copied(params, monkeypatch):
    data = make_data(rows=2000, columns=7, missing=0.6, categories=(5,), sparse=True)
    found = []
    for most in (0, 24, 56):
        monkeypatch.setattr(pages, "MAX_COPIED_BITS", most)
        found.append(grow(data, params))
    assert len({grown.as_bytes() for grown in found}) == 1
    assert found[0].report["bytes_of_bins"] < found[1].report["bytes_of_bins"]


@pytest.mark.parametrize("params", [{}, {"tree_method": "approx"}, {"subsample": 0.7}], ids=str)
def test_sparse_features_of_few_bins_share_lanes(params, monkeypatch):
    rng = np.random.default_rng(0)
    levels = np.tile([1, 2, 3, 4, 15, 16, 255, 300], 3)
    x = (1 + rng.integers(levels, size=(3000, len(levels)))).astype(np.float32)
    x[rng.random(x.shape) > np.repeat([0.9, 0.3, 0.02], 8)] = np.nan
    y = np.nan_to_num(x / levels, nan=-1) @ rng.normal(size=len(levels))
    data = Data(x, y.astype(np.float32), sparse=True)
    copied = grow(data, params | {"max_bin": 400})
    monkeypatch.setattr(pages, "MAX_COPIED_BITS", 0)
    searched = grow(data, params | {"max_bin": 400})
    assert copied.as_bytes() == searched.as_bytes()
    assert copied.report["bytes_of_bins"] > searched.report["bytes_of_bins"]
