import functools
import subprocess
import sys
import threading
import time

import psutil
import pytest

from gpuhist_dist.pipeline import run_in_order
from gpuhist_dist.threads import thread_limit


def source(values, made=None):
    for value in values:
        if made is not None:
            made.append(value)
        yield functools.partial(divmod, 12, value)


@pytest.mark.parametrize(("free_mib", "threads"), [(100, 1), (640, 2)])
def test_no_more_calls_run_at_once_than_memory_allows(monkeypatch, free_mib, threads):
    def call():
        running.append(None)
        meeting.wait()
        most = len(running)
        meeting.wait()
        running.pop()
        return most

    running, meeting = [], threading.Barrier(threads, lambda: time.sleep(0.05), timeout=60)
    limit = (psutil.Process().memory_info().rss >> 20) + free_mib
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(limit))
    with thread_limit(8):
        assert max(run_in_order([[call] * 8])) == threads


def test_calls_run_side_by_side_and_their_results_come_in_order():
    meeting = threading.Barrier(3, timeout=60)

    def meet(value):
        meeting.wait()
        return value

    for groups in [[0, 1, 2, 3, 4, 5]], [[0], [], [1, 2], [3, 4, 5]]:
        sources = ([functools.partial(meet, value) for value in group] for group in groups)
        with thread_limit(3):
            assert list(run_in_order(sources)) == list(range(6))


def test_an_error_comes_in_its_place():
    def failing():
        yield from source([4])
        raise KeyError

    results = run_in_order([source([1, 2, 0, 3]), failing()])
    assert [next(results), next(results)] == [(12, 0), (6, 0)]
    with pytest.raises(ZeroDivisionError):
        next(results)
    with pytest.raises(KeyError):
        list(run_in_order([failing(), source([0])]))


@pytest.mark.parametrize("count", [1, 10, 500])
def test_lazy_work_stays_near_the_caller_and_ends_with_it(count):
    made = []
    with thread_limit(2):
        results = run_in_order(
            (source([1] * (500 // count), made) for _ in range(count)), lazy=True
        )
        for taken in range(1, 100):
            next(results)
            assert len(made) < taken + 12
    results.close()
    assert not [one for one in threading.enumerate() if one.name.startswith("gpuhist-read")]


def test_a_program_that_leaves_results_unread_still_ends():
    script = (
        "import itertools; from gpuhist_dist.pipeline import run_in_order\n"
        "results = run_in_order([itertools.repeat(int)], lazy=True); next(results)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
