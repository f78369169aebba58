"""Sharing out workers, without a cluster."""

import random

import pytest

from gpuhist_dist.allocation import Allocation, WorkerQueue, allocate


def some(workers):
    return Allocation(tuple(workers), exclusive=False)


def everything(workers):
    return Allocation(tuple(workers), exclusive=True)


@pytest.mark.parametrize(
    ("max_workers", "cluster", "held", "paused", "expected"),
    [
        pytest.param(None, "abc", [], "", everything("abc"), id="all"),
        pytest.param(2, "abc", [], "", some("ab"), id="some"),
        pytest.param(5, "abc", [], "", some("abc"), id="more than there are"),
        pytest.param(None, "", [], "", None, id="no workers"),
        pytest.param(2, "abc", [some("b")], "", some("ac"), id="beside another"),
        pytest.param(3, "abc", [some("b")], "", None, id="never a part of what is asked"),
        pytest.param(None, "abc", [some("b")], "b", None, id="all waits for every holder"),
        pytest.param(1, "abc", [everything("ab")], "", None, id="a new worker is held too"),
        pytest.param(None, "abc", [], "b", everything("ac"), id="a paused worker is left out"),
        pytest.param(1, "ab", [some("a")], "a", some("b"), id="beside a paused holder"),
        pytest.param(1, "bc", [some("ab")], "", None, id="a lost worker's replacement is kept"),
    ],
)
def test_one_request(max_workers, cluster, held, paused, expected):
    assert allocate(max_workers, list(cluster), held, list(paused)) == expected


def test_clients_alternate_and_each_keeps_its_order():
    queue, order = WorkerQueue(), []
    for name in ("a1", "a2", "a3", "b1", "b2"):
        queue.request(name, name[0], None)
    while queue.waiting:
        (name,) = queue.grant(["worker"])
        order.append(name)
        queue.release(name)
    assert order == ["a1", "b1", "a2", "b2", "a3"]


def test_a_small_request_does_not_overtake_a_large_one():
    queue, cluster = WorkerQueue(), list("abc")
    for name, max_workers in [("first", 1), ("large", 3), ("small", 1)]:
        queue.request(name, "client", max_workers)
    assert list(queue.grant(cluster)) == ["first"]
    queue.release("large")  # withdrawn
    assert queue.grant(cluster) == {"small": some("b")}


def test_any_order_of_events_leases_a_worker_once_and_serves_every_request():
    for seed in range(300):
        rng, queue, cluster, asked = random.Random(seed), WorkerQueue(), ["w"], {}
        for step in range(60):
            event = rng.choice(["request", "request", "release", "join", "leave"])
            if event == "request":
                asked[str(step)] = rng.choice([None, 1, 1, 2, 4])
                queue.request(str(step), rng.choice("xyz"), asked[str(step)])
            elif event == "release" and (names := [*queue.held, *queue.waiting]):
                queue.release(rng.choice(names))
            elif event == "join":
                cluster.append(f"w{step}")
            elif event == "leave" and cluster:
                cluster.remove(rng.choice(cluster))
            running = {worker for worker in cluster if rng.random() < 0.9}
            for name, (workers, _) in queue.grant(cluster, set(cluster) - running).items():
                assert set(workers) <= running
                assert len(workers) == min(asked[name] or len(running), len(running)) > 0
            leased = [worker for each in queue.held.values() for worker in each.workers]
            assert len(leased) == len(set(leased))
            assert len(queue.held) == 1 or all(asked[name] for name in queue.held)
        while queue.waiting:
            for name in list(queue.held):
                queue.release(name)
            assert queue.grant([*cluster, "last"])


def test_a_request_gets_the_free_workers_that_it_prefers_or_fewer_if_it_says_so():
    queue = WorkerQueue()
    queue.request("first", "client", 2, preferred=["d", "gone", "b"])
    queue.request("second", "client", 3, preferred=["b", "c"], takes_fewer=True)
    queue.request("third", "client", 1, takes_fewer=True)
    granted = {name: found.workers for name, found in queue.grant(list("abcd")).items()}
    assert granted == {"first": ("d", "b"), "second": ("c", "a")}
