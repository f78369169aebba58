import threading

import pytest

import gpuhist_dist as gh
from gpuhist_dist.threads import parallel_map, thread_count, thread_limit


def test_items_run_at_once_and_results_keep_their_order():
    together = threading.Barrier(3, timeout=60)
    with thread_limit(3):
        assert parallel_map(lambda item: (together.wait(), item)[1], range(9)) == list(range(9))


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_nested_calls_end_and_stay_within_the_limit(threads):
    def inner(item):
        return parallel_map(lambda _: threading.get_ident(), range(20))

    with thread_limit(threads):
        found = parallel_map(inner, range(20))
    assert sum(map(len, found)) == 400 and len(set().union(*found)) <= threads


def test_the_error_is_the_first_items_even_if_a_later_one_fails_sooner():
    failed = threading.Event()

    def fail(item):
        failed.set() if item else failed.wait(60)
        raise KeyError(item)

    with thread_limit(2), pytest.raises(KeyError, match="0"):
        parallel_map(fail, range(2))


def test_the_limit_is_the_innermost_that_was_given():
    with gh.config_context(nthread=5):
        with thread_limit(3), thread_limit(None), thread_limit(-1):
            assert thread_count() == 3
        assert thread_count() == 5
