"""The histogram kernels against their twins, where 32-bit shared cells overflow."""

import numpy as np
import pytest

from tests.conftest import CUDA
from tests.tree.growing import as_if_large, grow, make_data


def with_heavy_first_rows(data):
    """The first rows are heavy and alike, so one block overflows a cell of every column."""
    heavy = np.arange(len(data.y)) < len(data.y) // 400
    data.x[heavy], data.y[heavy] = data.x[0], 3
    data.weight = np.where(heavy, 1500, 1).astype(np.float32)
    return data


@pytest.mark.parametrize("columns", [40, 80, 100])
def test_with_shared_memory_for_two_tables(columns, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.backend.kernels.tree.histogram_cuda.CACHED_BYTES", 0)
    data = with_heavy_first_rows(make_data(rows=9000, columns=columns, levels=3))
    expected = grow(data, {"max_depth": 3}, rounds=1).as_bytes()
    assert grow(data, {"max_depth": 3}, "emulated, 227 KiB", 1).as_bytes() == expected


@pytest.mark.parametrize("kind", ["emulated, 70 multiprocessors", CUDA])
@pytest.mark.parametrize(("columns", "depth"), [(5, 8), (20, 3)])
def test_blocks_in_step_with_one_build_each(kind, columns, depth):
    data = with_heavy_first_rows(make_data(rows=9000, columns=columns, levels=30))
    with as_if_large(bundles=False):
        found = grow(data, {"max_depth": depth}, kind, 1)
    assert found.as_bytes() == grow(data, {"max_depth": depth}, rounds=1).as_bytes()


@pytest.mark.parametrize("kind", ["emulated", CUDA])
def test_overflow_in_two_byte_bins(kind):
    data, params = (
        with_heavy_first_rows(make_data(rows=12_000, columns=2)),
        {"max_depth": 2, "max_bin": 700},
    )
    assert grow(data, params, kind, 1).as_bytes() == grow(data, params, rounds=1).as_bytes()


@pytest.mark.parametrize("kind", ["emulated, 227 KiB", CUDA])
@pytest.mark.parametrize(
    ("params", "splits"),
    [
        ({"max_depth": 4}, ()),
        ({"max_depth": 3, "max_cached_hist_node": 0, "colsample_bytree": 0.7}, ()),
        ({"grow_policy": "lossguide", "max_leaves": 6, "subsample": 0.8}, ()),
        ({"max_depth": 3}, (5000,)),
    ],
    ids=["levels", "no cache", "leaves", "ranks"],
)
def test_short_sums_beside_those_that_overflow(kind, params, splits):
    data = with_heavy_first_rows(make_data(rows=12_000, columns=75, missing=0.1))
    with as_if_large():
        assert grow(data, params, kind, 2, splits).as_bytes() == grow(data, params).as_bytes()


@pytest.mark.parametrize("kind", ["emulated", CUDA])
@pytest.mark.parametrize("columns", [6, 30, 120], ids=["all shared", "some shared", "none"])
def test_overflow_in_a_sparse_page(kind, columns):
    data = make_data(rows=6000, columns=columns, missing=0.8, sparse=True)
    data, params = with_heavy_first_rows(data), {"max_depth": 2, "max_bin": 700}
    assert grow(data, params, kind, 1).as_bytes() == grow(data, params, rounds=1).as_bytes()


@pytest.mark.parametrize("kind", ["emulated", CUDA])
def test_long_rows_among_short_ones_in_a_sparse_page(kind):
    data, params = make_data(rows=203, columns=300, levels=4, sparse=True), {"max_depth": 2}
    short = np.ones(len(data.y), bool)
    short[[0, 1, 77, -1]] = False
    data.x[short, 9:] = np.nan
    data.y[~short] += 20 * data.x[~short, -1]
    assert grow(data, params, kind, 1).as_bytes() == grow(data, params, rounds=1).as_bytes()


@pytest.mark.parametrize("with_a_number", [False, True])
def test_sparse_indicators_give_the_trees_of_dense_ones(with_a_number):
    data = make_data(columns=8, missing=0.6)
    data.x[:, with_a_number:] = data.x[:, with_a_number:] * 0 + 1
    params = {"max_depth": 3, "colsample_bytree": 0.6}
    dense = grow(data, params, rounds=4)
    data.sparse = True
    assert grow(data, params, rounds=4).as_bytes() == dense.as_bytes()
    assert len(dense.trees[0]) > 1
