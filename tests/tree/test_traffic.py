"""What ranks send each other for a tree."""

import numpy as np
import pytest

from tests.conftest import CUDA
from tests.tree.growing import grow, make_data

DEPTH = 5


def traffic(data, params):
    """Collectives and bytes for the second tree alone."""
    params = {"max_depth": DEPTH} | params
    one, two = (grow(data, params, rounds=rounds, splits=[200]).report for rounds in (1, 2))
    return [two[figure] - one[figure] for figure in ("collectives", "bytes_all-reduced")]


@pytest.mark.parametrize(
    ("params", "beyond_levels"),
    [
        ({}, 1),
        ({"subsample": 0.5, "colsample_bynode": 0.5}, 1),
        ({"subsample": 0.5, "sampling_method": "gradient_based"}, 2),
    ],
)
def test_a_tree_takes_at_most_its_depth_plus_two_collectives(params, beyond_levels):
    assert traffic(make_data(), params)[0] == DEPTH + beyond_levels


def test_only_bins_that_exist_of_sampled_features_are_sent():
    data, builds = make_data(columns=20, levels=10), 2 ** (DEPTH - 1)
    _, all_features = traffic(data, {})
    _, a_quarter = traffic(data, {"colsample_bytree": 0.25})
    assert all_features - a_quarter == builds * 15 * 10 * 16
    assert all_features < builds * 20 * 10 * 16 + 5000


@pytest.mark.parametrize("kind", ["cpu", "emulated", CUDA])
@pytest.mark.parametrize(
    ("params", "shape", "splits"),
    [
        ({}, {}, [250]),
        ({"colsample_bytree": 0.7}, {"missing": 0.2, "categories": (3, 30)}, [0, 250]),
        ({"external_memory": "host", "page_rows": 100, "max_cached_hist_node": 2}, {}, [250]),
        ({"grow_policy": "lossguide", "max_leaves": 9}, {"missing": 0.7, "sparse": True}, [250]),
    ],
)
def test_wide_data_is_scattered_in_stages_to_the_same_tree(
    kind, params, shape, splits, monkeypatch
):
    data, params = make_data(columns=26, levels=12, **shape), {"max_depth": DEPTH} | params
    expected = grow(data, params)
    monkeypatch.setattr("gpuhist_dist.tree.memory_budget.SCATTER_ABOVE_BYTES", 0)
    monkeypatch.setattr("gpuhist_dist.tree.histogram_layout.MIN_STAGE_BYTES", 1)
    scattered = []

    def keep_own_part_only(group, buffer):
        scattered.append(buffer.size)
        group.allreduce(buffer)
        parts = buffer.reshape(group.size, -1)
        parts[: group.rank], parts[group.rank + 1 :] = np.int64(12345), np.int64(12345)

    monkeypatch.setattr("tests.ranks.ThreadGroup.reduce_scatter", keep_own_part_only)
    grown = grow(data, params, kind, splits=splits)
    assert grown.as_bytes() == expected.as_bytes()
    assert len(scattered) / (len(splits) + 1) > 2 * (DEPTH - 1), "no step had several stages"
