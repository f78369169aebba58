"""Calls on all cores, with their results in order and a bounded amount of work in memory."""

import collections
import contextlib
import contextvars
import functools
import itertools
import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from gpuhist_dist.host_memory import free_host_bytes
from gpuhist_dist.threads import MAX_THREADS, thread_count, thread_limit, thread_pool

CHECK_SECONDS = 0.1
BYTES_PER_THREAD = 256 << 20  # an open Parquet file alone has some 3 MiB of buffers a column

Calls = Iterable[Callable[[], Any]]


def threads_within_memory() -> int:
    return min(thread_count(), max(free_host_bytes() // BYTES_PER_THREAD, 1))


def run_in_order(
    sources: Iterable[Calls],
    *,
    lazy: bool = False,
    max_threads: int = MAX_THREADS,
    check: Callable[[], None] = lambda: None,
) -> Generator[Any, None, None]:
    """The results of all calls of all sources. An error is raised in its call's place.

    Each source is a generator that runs on a thread of its own, so several files can be unpacked
    at once while their blocks are parsed. With `lazy`, only a few results wait for the caller.
    `check` is called between results and during waits, and may raise.
    """
    run = _Run(max_threads, lazy)
    starting = map(run.start, sources)
    try:
        run.sources += itertools.islice(starting, run.threads + 1 if lazy else None)
        while run.sources:
            source = run.sources[0]
            source.ahead.release(run.threads)  # the one that the caller is at may use all threads
            while future := _next(source.futures, check):
                while not wait([future], CHECK_SECONDS).done:
                    check()
                yield future.result()
                source.ahead.release()
            run.sources.popleft()
            run.sources += itertools.islice(starting, 1)
    finally:
        run.close()


class _Source(NamedTuple):
    calls: Calls
    futures: "queue.SimpleQueue[Future[Any] | None]"  # of its calls, and None after the last
    ahead: threading.Semaphore  # how many more it may submit, if the run is lazy


class _Run:
    def __init__(self, max_threads: int, lazy: bool) -> None:
        # Pools are kept by their size, which must not follow the free memory.
        self._pool_size = min(thread_count(), max_threads)
        threads = min(threads_within_memory(), max_threads)
        self.threads, self._lazy, self._closed = threads, lazy, False
        self.sources = collections.deque[_Source]()
        self._unread = queue.SimpleQueue[_Source | None]()
        self._readers: list[threading.Thread] = []
        self._idle = threading.Semaphore(threads)  # one for each thread that has no call

    def start(self, calls: Calls) -> _Source:
        self._unread.put(source := _Source(calls, queue.SimpleQueue(), threading.Semaphore()))
        if len(self._readers) < self.threads:
            # A daemon, since a program may end while it waits for its results to be taken.
            read = functools.partial(contextvars.copy_context().run, self._read)
            self._readers.append(threading.Thread(target=read, name="gpuhist-read", daemon=True))
            self._readers[-1].start()
        return source

    def close(self) -> None:
        """Wait for what has begun, and begin nothing more."""
        self._closed = True
        for source in self.sources:
            source.ahead.release()
        for _ in self._readers:
            self._unread.put(None)
        if not sys.is_finalizing():
            for reader in self._readers:
                reader.join()
            for _ in range(self.threads):
                self._idle.acquire()
            _release_arrow_memory()

    def _read(self) -> None:
        while (source := self._unread.get()) and not self._closed:
            try:
                self._submit(source)
            except BaseException as error:
                failed = Future[Any]()
                failed.set_exception(error)
                source.futures.put(failed)
            source.futures.put(None)

    def _submit(self, source: _Source) -> None:
        for call in source.calls:
            if self._lazy:
                source.ahead.acquire()
            if self._closed:
                if isinstance(source.calls, Generator):
                    source.calls.close()  # and its file
                return
            self._idle.acquire()
            try:
                pool = thread_pool("decode", self._pool_size)
                future = pool.submit(contextvars.copy_context().run, _alone, call)
            except BaseException:  # such as for lack of threads; `close` must not wait for it
                self._idle.release()
                raise
            future.add_done_callback(lambda _: self._idle.release())
            source.futures.put(future)
            del call, future  # which hold a batch, while the next one is read


def _release_arrow_memory() -> None:
    """Arrow keeps what it has freed, which is quicker, but counts against a tight limit."""
    import pyarrow

    pool = pyarrow.default_memory_pool()
    if 8 * (pool.max_memory() or 0) > free_host_bytes():
        pool.release_unused()


def _alone(call: Callable[[], Any]) -> Any:
    """The cores are busy with other calls, so more threads would only contend for the GIL."""
    with thread_limit(1):
        return call()


def _next(
    futures: "queue.SimpleQueue[Future[Any] | None]", check: Callable[[], None]
) -> Future[Any] | None:
    while True:
        check()
        with contextlib.suppress(queue.Empty):
            return futures.get(timeout=CHECK_SECONDS)
