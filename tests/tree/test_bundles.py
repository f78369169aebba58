"""Columns of few bins share a byte, and the trees are those of a byte for each."""

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist.data.binning import pages
from tests.conftest import CUDA
from tests.tree.growing import as_if_large, grow, make_data, predict
from tests.tree.models import figures_of, fit, raw


@pytest.fixture(autouse=True)
def bundles_for_few_rows(monkeypatch):
    monkeypatch.setattr(pages, "MIN_BYTES_SAVED", 1)


def mixed_columns(seed, rows, columns, missing=0.2):
    """Of every width, with and without room for a missing bin. Some rows overflow 32-bit cells."""
    rng = np.random.default_rng(seed)
    data = make_data(seed, rows, columns, categories=(2, 6))
    for feature in range(columns - 2):
        levels = rng.choice([1, 2, 2, 2, 2, 2, 3, 4, 7, 8, 15, 16, 33, 127, 128, 1000])
        data.x[:, feature] = np.argsort(np.argsort(data.x[:, feature])) * levels // rows
    data.x[(rng.random(data.x.shape) < missing) & (rng.random(columns) < 0.4)] = np.nan
    heavy = np.arange(rows) < rows // 400
    data.x[heavy], data.y[heavy] = data.x[0], 3
    data.weight = np.where(heavy, 1500, 1).astype(np.float32)
    return data


@pytest.mark.parametrize("seed", range(20))
def test_fields_do_not_overlap_and_waste_few_lanes(seed):
    rng = np.random.default_rng(seed)
    bits = rng.integers(1, rng.integers(2, 10), size=rng.integers(1, 200))
    lanes, shifts = pages.bundle(bits)
    taken = np.zeros((lanes.max() + 1, 8), int)
    for lane, shift, width in zip(lanes, shifts, bits, strict=True):
        taken[lane, shift : shift + width] += 1
    assert taken.max() == 1 and taken.sum() == bits.sum() and taken[:, 0].all()
    assert np.count_nonzero(taken.sum(axis=1) <= 4) <= 1


def test_the_worked_example():
    lanes, shifts = pages.bundle(np.array([1, 8, 4, 1, 3, 4]))
    assert lanes.tolist() == [2, 0, 1, 2, 2, 1] and shifts.tolist() == [3, 0, 0, 4, 0, 4]


@pytest.mark.parametrize("kind", ["cpu", "emulated, 227 KiB", CUDA])
@pytest.mark.parametrize("seed", range(8))
def test_the_same_trees_as_without_bundles(kind, seed):
    data = mixed_columns(seed, 9000 if seed < 3 else 1500, (20, 45, 110, 60, 70, 110, 20, 45)[seed])
    data.categorical = data.categorical if seed % 2 else ()
    params, placement = [
        ({}, {}),
        ({"max_bin": 700}, {}),
        ({"subsample": 0.6}, {"page_rows": 5000}),
        ({"colsample_bytree": 0.15}, {"data_split_mode": "col"}),
        ({"colsample_bytree": 0.3}, {"external_memory": "host", "page_rows": 600}),
        ({"colsample_bytree": 0.1, "grow_policy": "lossguide", "max_leaves": 7}, {}),
        ({"tree_method": "approx"}, {}),
        ({}, {"max_cached_hist_node": 0}),
    ][seed]
    params, splits = params | placement | {"max_depth": 4}, [700] if seed in (3, 4, 7) else ()
    with as_if_large():
        bundled = grow(data, params, kind, splits=splits)
    with as_if_large(bundles=False):
        plain = grow(data, params, splits=splits)
    np.testing.assert_array_equal(predict(bundled.trees, data.x[:200]), bundled.margins[:200])
    assert bundled.as_bytes() == plain.as_bytes()
    assert bundled.report["bytes_of_bins"] < plain.report["bytes_of_bins"]


@pytest.mark.parametrize("missing_in_training", [0, 0.3])
def test_an_evaluation_set_has_bundles_of_its_own(device, missing_in_training):
    """A column of four values takes two bits in one set, and three where it has missing ones."""
    train = make_data(rows=2000, columns=40, levels=4, missing=missing_in_training)
    valid = make_data(rows=2000, columns=40, levels=4, missing=0.3 - missing_in_training)
    matrix, binned, as_given = gh.QuantileDMatrix(train.x, train.y), {}, {}
    rows = gh.QuantileDMatrix(valid.x, valid.y, ref=matrix)
    booster = fit({"device": device}, matrix, evals=[(rows, "valid")], evals_result=binned)
    evals = [(gh.DMatrix(valid.x, valid.y), "valid")]
    assert raw(fit({"device": device}, matrix, evals=evals, evals_result=as_given)) == raw(booster)
    assert binned == as_given
    np.testing.assert_array_equal(booster.predict(rows), booster.inplace_predict(valid.x))


def test_flags_take_a_bit_each(device, capsys):
    data = make_data(rows=4096, columns=128, levels=2)
    params = {"device": device, "external_memory": "disk"}
    figures = figures_of(params, gh.DMatrix(data.x, data.y), capsys)
    assert int(figures["bytes of bins"].replace(",", "")) == 4096 * 16
