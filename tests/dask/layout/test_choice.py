"""The choice of a layout, for clusters that are described and not started."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhist_dist.dask.layout.choice import MARGIN, LayoutChoice, RowLocations
from gpuhist_dist.dask.layout.explanation import explain
from gpuhist_dist.dask.layout.hardware import LinkSpeed, WorkerProfile, measured_link
from gpuhist_dist.dask.layout.work import FitShape
from gpuhist_dist.params import parse_params

GIB = 1 << 30
NVLINK = LinkSpeed(8, False, 40e-6, 330e9, 1.0, True)
ETHERNET = LinkSpeed(8, True, 150e-6, 1.1e9, 1.0, True)  # 10 Gb/s


def gpus(count, per_host=8, memory=80 * GIB, card=None):
    return [
        WorkerProfile(
            f"worker{at:02}",
            f"host{at // per_host}",
            True,
            card or f"card{at}",
            *(1, 1, 1.0, memory, 500 * GIB, f"host{at // per_host}", 2000 * GIB),
        )
        for at in range(count)
    ]


def shape(rows, columns, rounds=1000, **params):
    params = parse_params({"max_depth": 8} | params)
    return FitShape(params, rounds, rows, columns, columns, 256 * columns)


def spread(fit, cluster):
    sizes = [fit.rows // len(cluster)] * len(cluster)
    return RowLocations(sizes, [worker.address for worker in cluster], int(fit.raw_bytes))


def choose(fit, cluster, links, locations=None):
    choice = LayoutChoice(fit, locations or spread(fit, cluster), cluster, links)
    return choice, choice.best(choice.groups())


@pytest.mark.parametrize(
    ("fit", "per_host", "link", "workers", "split"),
    [
        (shape(5000, 10), 8, NVLINK, 1, "row"),
        (shape(10**9, 28), 8, NVLINK, 8, "row"),
        (shape(10**9, 28), 1, ETHERNET, 8, "row"),
        (shape(1_000_000, 28), 1, ETHERNET, 1, "row"),
        (shape(400_000, 2000, rounds=10_000), 8, NVLINK, 8, "col"),
    ],
)
def test_the_choice_follows_the_data_and_the_links(fit, per_host, link, workers, split):
    _, best = choose(fit, gpus(8, per_host), [link])
    assert (len(best.workers), best.split) == (workers, split)


def test_workers_on_one_gpu_are_not_worth_more_than_one():
    choice, best = choose(shape(10**7, 28, rounds=10_000), gpus(4, card="the only"), [])
    assert len(best.workers) == 1 and not choice.unmeasured(best)
    assert "which share a GPU" in explain(choice, best)


def test_a_short_fit_stays_where_its_rows_are():
    fit, cluster = shape(10**8, 28, rounds=10), gpus(8, per_host=1)
    assert len(choose(fit, cluster, [ETHERNET])[1].workers) == 8
    on_one = RowLocations([fit.rows], ["worker05"], int(fit.raw_bytes))
    assert choose(fit, cluster, [ETHERNET], on_one)[1].workers == ("worker05",)


def test_memory_forces_more_workers_than_are_quickest():
    fit = shape(10**7, 200, rounds=10, external_memory="off")
    on_one = RowLocations([fit.rows], ["worker00"])
    assert len(choose(fit, gpus(8, 1), [ETHERNET], on_one)[1].workers) == 1
    choice, best = choose(fit, gpus(8, 1, memory=GIB), [ETHERNET], on_one)
    assert len(best.workers) >= 3 and best.fits
    choice, best = choose(fit, gpus(8, 1, memory=GIB // 100), [ETHERNET], on_one)
    assert len(best.workers) == 8 and "memory looks short in every" in explain(choice, best)


@pytest.mark.parametrize(("large", "fits"), [(80 * GIB, True), (6 * GIB, False)])
@pytest.mark.parametrize("position", range(3))
def test_one_large_worker_is_preferred_to_small_ones_that_cannot_hold_a_share(
    position, large, fits
):
    fit, cluster = shape(100_000_000, 28, external_memory="off"), gpus(3, memory=GIB // 4)
    cluster[position] = cluster[position]._replace(gpu_bytes=large)
    _, best = choose(fit, cluster, [NVLINK])
    assert (best.workers, best.fits) == ((cluster[position].address,), fits)


def test_one_host_is_preferred_to_a_slow_network():
    _, best = choose(shape(10**8, 100, rounds=10_000), gpus(16), [NVLINK, ETHERNET.resized(16)])
    assert best.workers == tuple(worker.address for worker in gpus(8))


def test_sums_are_packed_only_where_the_link_is_the_limit():
    def pack_above(per_host, link):
        choice, _ = choose(shape(10**8, 100), gpus(8, per_host), [link])
        return choice.estimate(choice.cluster, "row").pack_above

    assert pack_above(8, NVLINK) is None
    assert 100_000 < pack_above(1, ETHERNET) < 2_000_000


def test_links_are_measured_only_if_the_choice_depends_on_them():
    for fit, links, unmeasured in [
        (shape(5000, 10), [], 0),
        (shape(10**9, 28), [], 8),
        (shape(10**9, 28), [NVLINK], 0),
        (shape(10**9, 28), [NVLINK.resized(2)], 8),
    ]:
        choice, best = choose(fit, gpus(8), links)
        assert len(choice.unmeasured(best)) == unmeasured
    assert measured_link([NVLINK], 6, False).latency < NVLINK.latency
    assert measured_link([NVLINK], 8, True) is None


@pytest.mark.parametrize(
    ("sizes", "holders", "workers", "moved"),
    [
        ([10, 10], "ab", "ab", 0),
        ([10, 10], "ab", "ba", 0),
        ([10, 10], "ab", "a", 10),
        ([10, 10, 10, 10], "aaaa", "abcd", 30),
        ([30, 30, 30, 30], "abcd", "abc", 30),
        ([30, 0, 30, 30, 30], "aabcd", "abd", 30),
        ([10, 10, 10, 10], "abab", "ab", 10),
        ([0, 0], "ab", "a", 0),
    ],
)
def test_the_rows_that_move(sizes, holders, workers, moved):
    assert RowLocations(sizes, list(holders)).most_moved(list(workers)) == moved


@settings(max_examples=60)
@given(
    rows=st.integers(0, 9).map(lambda power: 10**power),
    columns=st.sampled_from([1, 3, 28, 2000]),
    rounds=st.sampled_from([0, 1, 100, 10_000]),
    count=st.integers(1, 20),
    per_host=st.sampled_from([1, 4]),
    links=st.sampled_from([[], [NVLINK], [ETHERNET], [NVLINK, ETHERNET]]),
    params=st.sampled_from(
        [{}, {"tree_method": "approx"}, {"max_depth": 0, "max_leaves": 200}, {"max_depth": 30}]
    ),
)
def test_any_choice_is_near_the_best_and_has_a_line(
    rows, columns, rounds, count, per_host, links, params
):
    choice, best = choose(shape(rows, columns, rounds, **params), gpus(count, per_host), links)
    for group in (choice.ordered()[:1], choice.ordered()):
        other = choice.estimate(group, "row")
        assert not other.fits or best.seconds <= MARGIN * other.seconds
    line = explain(choice, best)
    assert line.startswith(f"Training on {len(best.workers)} of {count} worker")
    assert not any(text in line for text in ("\n", "nan", "inf", " -"))
