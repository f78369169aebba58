"""Cuts and bins, on each back end and however the rows are divided."""

from itertools import pairwise

import numpy as np
import pytest

from gpuhist_dist.backend import to_host
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.data.binning.binned import quantise
from gpuhist_dist.errors import DataError
from gpuhist_dist.params import parse_params
from tests.conftest import make_backend
from tests.ranks import on_ranks
from tests.tree.growing import Data

FLOAT = np.finfo(np.float32)
SAMPLE = 32_768  # values drawn from a column, at the default max_bin


def data_of(*columns, **more):
    x = np.column_stack(columns).astype(np.float32)
    return Data(x, np.zeros(len(x), np.float32), **more)


def edges_of(shard, backend, group=None, **params):
    cuts = quantise(shard, parse_params(params), backend, group or SingleRank()).cuts
    return [cuts.edges[at:][:count] for at, count in zip(cuts.starts, cuts.counts, strict=True)]


def bins_of(values, edges):
    return np.searchsorted(edges, np.float32(values), side="right") - 1


def assert_own_bins(values, edges):
    np.testing.assert_array_equal(edges, [FLOAT.min, *np.unique(np.float32(values))[1:]])


def assert_decodes_to_edges(shard, x, edges):
    decoded = np.concatenate([to_host(batch) for batch in shard.binned.decoded()])
    for ours, values, column in zip(decoded.T, x.T, edges, strict=True):
        expected = np.where(np.isnan(values), np.nan, column[bins_of(values, column)])
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_sharding_and_batching_change_no_cut(backend, sparse, weighted):
    rng, rows = np.random.default_rng(0), SAMPLE + 5000
    data = data_of(
        np.sort(rng.normal(size=rows)),
        np.where(rng.random(rows) < 0.9, np.nan, rng.lognormal(size=rows)),
        rng.geometric(0.3, rows),
        sparse=sparse,
        weight=np.float32(rng.integers(3, size=rows) * rng.random(rows)) if weighted else None,
    )
    with make_backend("cpu") as cpu:
        expected = [edges.tobytes() for edges in edges_of(data.shard(), cpu)]
    kind = backend.device_name.partition(":")[0]
    spans = list(pairwise([0, 7, 7, 20_001, rows]))

    def work(group):
        with make_backend(kind) as own:
            shard = data.shard(*spans[group.rank], batch_rows=6007)
            return [edges.tobytes() for edges in edges_of(shard, own, group)]

    assert on_ranks(len(spans), work) == [expected] * len(spans)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_value_seen_once_has_its_own_bin(device, weighted):
    values, weight = np.full(10 * SAMPLE, 100.5), np.ones(10 * SAMPLE, np.float32)
    values[::1500][:200], weight[::1500] = np.arange(200), 1e-12
    with make_backend(device) as backend:
        (edges,) = edges_of(data_of(values, weight=weight if weighted else None).shard(), backend)
    assert_own_bins(values, edges)


def test_256_values_and_missing_stay_apart(backend):
    columns = [np.append(np.arange(1024) % count, np.nan) for count in (255, 256, 257)]
    data = data_of(*columns)
    edges = edges_of(shard := data.shard(), backend)
    assert [len(column) for column in edges] == [255, 256, 255]
    assert_own_bins(range(256), edges[1])
    assert_decodes_to_edges(shard, data.x, edges)


def test_bins_are_even_also_in_a_mostly_missing_column(device):
    full = np.random.default_rng(0).lognormal(0, 3, 8 * SAMPLE)
    rare = np.where(np.arange(len(full)) % 100, np.nan, full)
    with make_backend(device) as backend:
        edges = edges_of(data_of(full, rare).shard(), backend)
    for values, column in zip((full, full[::100]), edges, strict=True):
        shares = np.bincount(bins_of(values, column)) / len(values) * 255
        assert len(shares) == 255 and shares.min() > 0.65 and shares.max() < 1.35


def test_bins_hold_about_equal_weight(backend):
    values = np.arange(10_000)
    weight = np.where(values < 1000, 81, 1).astype(np.float32)
    (edges,) = edges_of(data_of(values, weight=weight).shard(), backend, max_bin=20)
    shares = np.bincount(bins_of(values, edges), weight) / weight.sum() * 20
    assert len(shares) == 20 and shares.min() > 0.6 and shares.max() < 1.15


def test_a_few_huge_weights_leave_bins_for_the_other_rows(backend):
    values = np.arange(10_000)
    weight = np.where(values % 2500, 1, 1e9).astype(np.float32)
    (edges,) = edges_of(data_of(values, weight=weight).shard(), backend)
    assert len(edges) > 200 and np.bincount(bins_of(values, edges)).max() < 200


@pytest.mark.parametrize("sparse", [False, True])
def test_rows_of_weight_zero_give_no_edge(backend, sparse):
    numbers = np.arange(3000)
    weight = np.float32(numbers % 3 == 0)
    few, many = np.where(weight, numbers % 30, numbers + 0.5), numbers
    data = data_of(few, many, np.where(weight, np.nan, numbers), weight=weight, sparse=sparse)
    edges = edges_of(data.shard(), backend)
    assert_own_bins(range(0, 30, 3), edges[0])
    assert len(edges[1]) == 255 and not (edges[1][1:] % 3).any()
    assert len(edges[2]) == 1


def test_two_bins_meet_at_the_median(backend):
    numbers = np.arange(1000)
    edges = edges_of(data_of(numbers, numbers == 77).shard(), backend, max_bin=2)
    assert [column.tolist() for column in edges] == [[FLOAT.min, 500], [FLOAT.min, 1]]


def test_the_most_bins(device):
    numbers = np.append(np.arange(70_000), np.nan)
    data = data_of(numbers % 65_535, numbers)
    with make_backend(device) as backend:
        edges = edges_of(shard := data.shard(), backend, max_bin=65_536)
        assert_decodes_to_edges(shard, data.x, edges)
    assert_own_bins(range(65_535), edges[0])
    assert len(edges[1]) == 65_535 and np.bincount(bins_of(numbers[:-1], edges[1])).max() == 2


def test_extreme_values(backend):
    sizes = [FLOAT.smallest_subnormal, FLOAT.tiny, 1, np.nextafter(FLOAT.max, 0), FLOAT.max]
    values = np.float32([*sizes, 0.0, -0.0, *np.negative(sizes)])
    data = data_of(values, np.full(len(values), np.nan), np.full(len(values), FLOAT.max))
    edges = edges_of(shard := data.shard(), backend)
    assert [len(column) for column in edges] == [11, 1, 1]
    assert_own_bins(values, edges[0])
    assert_decodes_to_edges(shard, data.x, edges)


def in_a_record(x):
    records = np.zeros(len(x), [("flag", np.uint8), ("row", np.float32, x.shape[1])])
    records["row"] = x
    return records["row"]


STRIDED = {
    "by column": lambda x: x.T.copy().T,
    "every other": lambda x: x.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "one row": lambda x: np.asfortranarray(x)[3:4],
    "unaligned": in_a_record,
}


@pytest.mark.parametrize("layout", STRIDED)
def test_any_strides(backend, layout):
    x = STRIDED[layout](np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32))
    edges = edges_of(shard := Data(x, x[:, 0]).shard(), backend)
    plain = edges_of(Data(x.copy("C"), x[:, 0]).shard(), backend)
    np.testing.assert_array_equal(edges, plain)
    assert_decodes_to_edges(shard, x, edges)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["every other", "reversed", "broadcast", "by column"])
def test_any_strides_on_the_device(layout):
    x = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
    with make_backend("cuda") as backend:
        view = STRIDED[layout](backend.asarray(x))
        edges = edges_of(shard := Data(view, x[:, 0]).shard(), backend)
        assert_decodes_to_edges(shard, STRIDED[layout](x), edges)
    assert [len(column) for column in edges] == [255] * 5


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        (1, np.inf, "infinite"),
        (0, -np.inf, "infinite"),
        *((2, code, "whole number from 0 to 65,534") for code in (-1, 0.5, 65_535, np.inf)),
    ],
)
def test_every_rank_names_the_first_bad_cell(backend, sparse, column, value, cause):
    data = data_of(*np.ones((3, 90)), categorical=(2,), sparse=sparse)
    data.x[[47, 80], column] = value
    kind = backend.device_name.partition(":")[0]

    def work(group):
        shard = data.shard(30 * group.rank, 30 * group.rank + 30, batch_rows=8)
        with make_backend(kind) as own, pytest.raises(DataError) as raised:
            edges_of(shard, own, group)
        return str(raised.value)

    (message,) = set(on_ranks(3, work))
    assert message.startswith(f"column {column}, row 47: ") and cause in message
