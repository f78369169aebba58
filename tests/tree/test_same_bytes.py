"""Whatever the features in use, nothing about where and how the rows are held changes a tree."""

import contextlib

import numpy as np
import pytest

from tests.conftest import CUDA, make_backend
from tests.tree.growing import as_if_large, grow, make_data, predict


def draw_case(seed, max_rows):
    """Data, parameters that shape the model, and parameters that must not."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    method = pick("hist", "hist", "hist", "approx", "exact")
    columns, rows = pick(1, 5, 16, 17, 40, 70, 90), pick(3, 50, max_rows // 3, max_rows)
    sizes = () if method == "exact" else pick((), (), (2, 9), (3, 300))[:columns]
    data = make_data(seed, rows, columns, pick(None, None, 2, 20), pick(0, 0.1, 0.8), sizes)
    data.sparse = pick(False, False, True)
    data.weight = pick(
        None, rng.lognormal(0, 2, rows).astype(np.float32) * (rng.random(rows) > 0.1)
    )
    data.feature_weights = pick(None, tuple(rng.integers(4, size=columns) + np.eye(columns)[0]))
    data.y *= np.float32(pick(1, 1, 1e9))
    numeric = columns - len(sizes)
    params = {
        "tree_method": method,
        "seed": seed,
        "max_bin": pick(256, 256, 2, 16, 700),
        **pick(
            {"max_depth": pick(1, 2, 4, 5)},
            {"max_depth": pick(0, 3), "max_leaves": pick(1, 2, 7, 12)},
            {"max_depth": pick(0, 4), "max_leaves": pick(2, 7, 14), "grow_policy": "lossguide"},
        ),
        **pick({}, {"subsample": 0.5}, {"subsample": 0.3, "sampling_method": "gradient_based"}),
        **{f"colsample_by{unit}": pick(1, 1, 0.4) for unit in ("tree", "level", "node")},
        **pick({}, {"reg_alpha": 0.3, "gamma": 0.5, "max_delta_step": 0.8, "min_child_weight": 0}),
        "monotone_constraints": pick((), tuple(rng.integers(-1, 2, numeric).tolist())),
        "interaction_constraints": pick((), rng.integers(columns, size=(3, 4)).tolist()),
        "max_cat_threshold": pick(64, 3),
    }
    paging = {"external_memory": pick("off", "host", "disk"), "page_rows": rows // pick(2, 3) + 1}
    placement = {
        "data_split_mode": pick("row", "col"),
        "max_cached_hist_node": pick(None, None, 0, 1, 3),
        **({} if method == "exact" else pick({}, paging)),
    }
    splits = np.sort(rng.integers(rows + 1, size=pick(0, 1, 2))).tolist()
    return data, params, placement, {"splits": splits, "batch_rows": rows // pick(1, 4) + 1}


@pytest.mark.gpu
@pytest.mark.parametrize("shared_bytes", [64 * 1024, None])
@pytest.mark.parametrize(("rows", "columns"), [(2_200_000, 13), (2_200_000, 28), (700_000, 100)])
def test_pages_large_enough_for_every_path(rows, columns, shared_bytes, monkeypatch):
    """With the device's own shared memory, and with no more than a T4 has."""
    if shared_bytes:
        monkeypatch.setattr(make_backend("cuda"), "shared_bytes", shared_bytes)
    data, params = with_heavy_rows(rows=rows, columns=columns, missing=0.01), {"max_depth": 8}
    assert grow(data, params, "cuda").as_bytes() == grow(data, params).as_bytes()


def with_heavy_rows(**shape):
    """Rows of huge weight make 32-bit shared cells overflow, upwards and downwards."""
    data = make_data(**shape)
    data.weight = np.where(np.arange(len(data.y)) % 400, 1, 1500).astype(np.float32)
    data.y[data.weight > 1] = np.where(data.x[data.weight > 1, 0] > -1, 3, -3)
    return data


def check(seed, kind, max_rows):
    data, params, placement, sharding = draw_case(seed, max_rows)
    expected = grow(data, params)
    np.testing.assert_array_equal(predict(expected.trees, data.x[:200]), expected.margins[:200])
    with as_if_large() if seed % 2 else contextlib.nullcontext():
        assert grow(data, params | placement, kind, **sharding).as_bytes() == expected.as_bytes()


@pytest.mark.parametrize("seed", range(120))
def test_across_ranks_pages_and_split_modes(seed):
    check(seed, "cpu", 900 if seed % 10 else 60_000)


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_emulated_kernels_too(seed):
    check(seed, "emulated", 900)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2000, 2150))
def test_on_the_gpu_too(seed):
    check(seed, "cuda", 900 if seed % 3 else 60_000)


@pytest.mark.parametrize("kind", ["emulated", CUDA])
@pytest.mark.parametrize(
    ("params", "shape"),
    [
        ({"max_depth": 3}, {"rows": 40_000, "columns": 2, "levels": 2}),
        ({"max_depth": 2}, {"rows": 40_000, "columns": 20, "levels": 2, "missing": 0.3}),
        ({"max_depth": 2, "max_bin": 20_000}, {"rows": 12_000, "columns": 2}),
        ({"max_depth": 2}, {"rows": 40_000, "columns": 3, "categories": (300, 12_000)}),
        ({"max_depth": 11, "min_child_weight": 0}, {"rows": 3000, "columns": 2, "levels": 50}),
        (
            {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 300},
            {"rows": 3000, "levels": 9},
        ),
        ({"max_depth": 9, "tree_method": "exact"}, {"rows": 3000, "columns": 2}),
    ],
    ids=[
        "overflow",
        "overflow in pairs",
        "global bins",
        "many categories",
        "deep",
        "leaves",
        "exact",
    ],
)
def test_extremes(kind, params, shape):
    data = with_heavy_rows(**shape)
    assert grow(data, params, kind, 1).as_bytes() == grow(data, params, rounds=1).as_bytes()
