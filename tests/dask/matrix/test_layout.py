"""Which rows go to which rank, without a cluster."""

from gpuhist_dist.dask.matrix import layout


def test_ranks_go_where_their_rows_are():
    located_on = ["c", "c", "a", "b"]
    assert layout.rank_order(["a", "b", "c"], [5, 5, 10, 10], located_on) == ["c", "a", "b"]


def test_rows_are_cut_wherever_a_partition_ends():
    assert layout.aligned_ranges({"data": [4, 2], "label": [3, 3]}, 0, 6) == [
        {"data": (0, 0, 3), "label": (0, 0, 3)},
        {"data": (0, 3, 4), "label": (1, 0, 1)},
        {"data": (1, 0, 2), "label": (1, 1, 3)},
    ]
