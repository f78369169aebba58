"""Threads for preparing data, which NumPy and Arrow do without the GIL."""

import collections
import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from gpuhist_dist.config import get_config

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 16  # copying is bound by memory and by the GIL well before a large host is full

_limit = contextvars.ContextVar("thread_limit", default=0)


def core_count() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    chosen = _limit.get() or get_config()["nthread"]
    return min(chosen if chosen > 0 else core_count(), MAX_THREADS)


@contextlib.contextmanager
def thread_limit(nthread: int | None) -> Iterator[None]:
    """Use this many threads inside the block. None, 0 and -1 change nothing."""
    token = _limit.set(nthread if nthread and nthread > 0 else _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results in order, or the error of the first item that fails.

    The caller takes items too, and waits only for threads that have begun, so calls may nest.
    """
    if len(items) < 2 or (threads := thread_count()) < 2:
        return list(map(function, items))
    pending = iter(list(enumerate(items)))
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}

    def drop_pending() -> None:
        collections.deque(pending, maxlen=0)

    def work() -> None:
        for index, item in pending:
            try:
                results[index] = function(item)
            except Exception as error:
                errors[index] = error
                drop_pending()

    pool, count = thread_pool("data", threads - 1), min(threads, len(items)) - 1
    others = [pool.submit(contextvars.copy_context().run, work) for _ in range(count)]
    try:
        work()
    finally:
        drop_pending()
        wait([other for other in others if not other.cancel()])
    if errors:
        raise errors.pop(min(errors))
    return results


@functools.cache
def thread_pool(purpose: str, threads: int) -> ThreadPoolExecutor:
    """Kept for reuse. Each purpose has its own, since the work of one may wait for another's."""
    return ThreadPoolExecutor(threads, thread_name_prefix=f"gpuhist-{purpose}")


# A forked process inherits the pools without their threads, and would wait for them for ever.
os.register_at_fork(after_in_child=thread_pool.cache_clear)
