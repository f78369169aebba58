"""Sums by NCCL, queued on the back end's stream so that a CUDA graph can hold them."""

import collections
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, cast

import cupy
import cupyx
import numpy as np
from cupy.cuda import nccl

from gpuhist_dist.backend import Array
from gpuhist_dist.collective.abort import Interrupted
from gpuhist_dist.collective.tcp import OverTcp, TcpGroup
from gpuhist_dist.errors import CollectiveError

# Sums that show the links to work. They also connect the usual algorithms if that was put off,
# as it is when another library has started NCCL in this process with its default settings.
WARM_UP_WORDS = (1, 2**15)
# Behind a sum that waits for a dead peer, CUDA's queue would fill up and block a call into NCCL.
MAX_QUEUED_SUMS = 8
# How long an abort lets a call into NCCL finish. After that, nothing else would end the call.
CALL_SECONDS = 2.0
RELEASE_SECONDS = 3.0
POLL_SECONDS = 0.0001

POSITION, STATE = range(2)  # the words of `pinned`
RUNNING, STOPPING, ALL_STOPPED = range(3)
# Runs before a sum with no words, and after it with the sum's. The count is kept on the GPU too,
# since reading it back from the host would be slower.
GUARD_SOURCE = f"""
extern "C" __global__ void guard_sum(
    long long* count, volatile long long* pinned, long long* words, long long n_words) {{
  long long state = {RUNNING};
  if (threadIdx.x == 0) {{
    pinned[{POSITION}] = ++*count;
    if (n_words) do state = pinned[{STATE}]; while (state == {STOPPING});
  }}
  if (__syncthreads_or(state == {ALL_STOPPED}))
    for (long long at = threadIdx.x; at < n_words; at += blockDim.x) words[at] = 0;
}}
"""
GUARD_THREADS = 256

_guard_sum = cupy.RawKernel(GUARD_SOURCE, "guard_sum")
# For each back end, the pinned words of its last group, whose queued work may outlive it.
_pinned_words: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


class NcclGroup(OverTcp):
    """The steps of stopping must come in order.

    A kernel that waits for a dead peer ends only when the communicator is aborted, and any CUDA
    call of the rank may block behind that kernel. But the abort returns only once every graph that
    captured NCCL is gone, and those are the rank's to drop. So the abort signal starts NCCL's abort
    at once on a thread of its own, the rank then unwinds and drops its graphs, and `close` waits
    for the thread.

    NCCL forbids an abort while another thread is inside a call on the communicator. So the thread
    that connects keeps it to itself until it is ready, and the abort waits for any later call.

    An aborted sum yields stale bytes, here and on the peers, and the queued work goes on with them.
    Some sums hold indices, and a wild one would cost the worker its CUDA context. So once a rank
    has stopped, a kernel after each sum holds its GPU until all have stopped, and from then on sets
    the result to zero. Only then is NCCL aborted. A GPU that went on from zeros any sooner would
    add wrong terms to the sums of a peer that still trusts them, and that reports its rounds.
    """

    capturable = True

    def __init__(self, control: TcpGroup) -> None:
        super().__init__(control)
        self._gpu = cast(Any, self.backend)
        self._device = self._gpu.device.id
        self._communicator: Any = None
        self._queued: collections.deque[Any] = collections.deque()  # an event after each sum
        self._pinned = cupyx.zeros_pinned(2, np.int64)
        self._in_use = threading.Lock()
        self._closing = threading.Lock()
        self._all_stopped, self._aborted = threading.Event(), threading.Event()
        self.abort.on_set(self._start_abort)
        try:
            self._connect()
        except BaseException:
            self._start_abort()
            raise

    def allreduce(self, buffer: Array) -> None:
        if buffer.size:
            self._queue("allReduce", buffer, 0, buffer.size)

    def reduce_scatter(self, buffer: Array) -> None:
        share, rest = divmod(buffer.size, self.size)
        if rest or not share:
            self.allreduce(buffer)
        else:
            self._queue("reduceScatter", buffer, self.rank * share * buffer.itemsize, share)

    def check(self) -> None:
        self._call("check_async_error")

    def close(self) -> None:
        self._start_abort()
        self._all_stopped.wait()  # the heartbeats keep the deadline
        self._aborted.wait(RELEASE_SECONDS)

    def _queue(self, operation: str, buffer: Array, offset: int, count: int) -> None:
        """The result is `count` words, from the buffer's byte `offset` on."""
        source, target = buffer.data.ptr, buffer.data.ptr + offset
        stream = self._gpu.stream  # looked up each time: `on_side_stream` changes it
        self.progress.expect(8 * buffer.size)
        self._guard()
        self._call(operation, source, target, count, nccl.NCCL_INT64, nccl.NCCL_SUM, stream.ptr)
        self._guard(buffer)
        if not stream.is_capturing():
            self._queued.append(stream.record())
            if len(self._queued) == MAX_QUEUED_SUMS:
                _wait(self._queued.popleft(), self.check)

    def _guard(self, buffer: Array | None = None) -> None:
        """The GPU also counts its way through the sums, since the host cannot see into a graph."""
        start, size = (0, 0) if buffer is None else (buffer.data.ptr, buffer.size)
        arguments = np.array(
            [self._count.data.ptr, self._pinned.ctypes.data, start, size], np.int64
        )
        with self._gpu.stream:
            _guard_sum((1,), (GUARD_THREADS,), tuple(arguments))

    def _start_guarding(self, check: Callable[[], None]) -> None:
        self.backend.wait(check)  # for what the last group had queued
        _pinned_words[self.backend] = self._pinned
        self._count = self.backend.asarray(np.full(1, -1, np.int64))
        self._guard()  # loads the kernel, which could later block behind a sum
        self.backend.wait(check)
        self.progress.position = self._pinned[POSITION:]

    def _call(self, method: str, *args: int) -> None:
        try:
            with self._in_use:
                self._check_open()
                getattr(self._communicator, method)(*args)
        except nccl.NcclError as error:
            self.abort.set(Interrupted(f"NCCL failed on rank {self.rank}: {error}"))
            self.abort.check()

    def _check_open(self) -> None:
        self.abort.check()
        if self._closing.locked():
            raise Interrupted("the group is closed")

    def _start_abort(self) -> None:
        if self._closing.acquire(blocking=False):
            self._pinned[STATE] = STOPPING
            threading.Thread(
                target=self._abort_communicator, name="gpuhist-nccl", daemon=True
            ).start()

    def _abort_communicator(self) -> None:
        # No new call can begin. Let a running one end, so its communicator is not freed under it.
        if self._in_use.acquire(timeout=CALL_SECONDS):
            self._in_use.release()
        if self._communicator is not None:
            self.control.heartbeat.stop_all_ranks()
        self._pinned[STATE] = ALL_STOPPED
        self._all_stopped.set()
        if self._communicator is not None:
            with cupy.cuda.Device(self._device):
                self._communicator.abort()
        self._aborted.set()

    def _connect(self) -> None:
        if self.control.network.interface:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={self.control.network.interface}")
        interface = os.environ.get("NCCL_SOCKET_IFNAME", "chosen by NCCL").removeprefix("=")
        descriptions = self.gather_json(
            f"rank {self.rank} (host {socket.gethostname()}, interface {interface})"
        )
        deadline = time.monotonic() + self.control.peers.timeout

        def check() -> None:
            self.abort.check()
            if time.monotonic() > deadline:
                raise _connection_error(
                    f"{', '.join(descriptions)} did not meet in {self.control.peers.timeout:g} s"
                )

        ones = np.ones(max(WARM_UP_WORDS) * self.size, np.int64)
        words = self.backend.asarray(ones)
        self._start_guarding(check)
        try:
            unique_id = self.allgather(nccl.get_unique_id() if self.rank == 0 else b"")[0]
            _on_a_thread(lambda: self._join(unique_id, words), check)
        except nccl.NcclError as error:
            raise _connection_error(f"{descriptions[self.rank]} reports {error}") from None

    def _join(self, unique_id: bytes, words: Array) -> None:
        with cupy.cuda.Device(self._device):
            communicator = nccl.NcclCommunicator(self.size, unique_id, self.rank)
            try:
                self._warm_up(communicator, words)
                with self._in_use:
                    self._check_open()
                    self._communicator = communicator
            except BaseException:
                communicator.abort()
                raise

    def _warm_up(self, communicator: Any, words: Array) -> None:
        """Each sum ends before the next call, which could otherwise block behind it."""

        def check() -> None:
            self._check_open()
            communicator.check_async_error()

        start, stream = words.data.ptr, self._gpu.stream
        for share in WARM_UP_WORDS:
            own = start + self.rank * share * words.itemsize
            for call, target, count in (
                (communicator.allReduce, start, share * self.size),
                (communicator.reduceScatter, own, share),
            ):
                check()
                call(start, target, count, nccl.NCCL_INT64, nccl.NCCL_SUM, stream.ptr)
                _wait(stream.record(), check)


def _wait(event: Any, check: Callable[[], None]) -> None:
    while not event.done:
        check()
        time.sleep(POLL_SECONDS)


def _on_a_thread(work: Callable[[], None], check: Callable[[], None]) -> None:
    """NCCL's set-up blocks for as long as a peer is missing, and cannot be interrupted."""
    errors: list[Exception] = []

    def run() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="gpuhist-nccl", daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.05)
        check()
    if errors:
        raise errors.pop()


def _connection_error(reason: str) -> CollectiveError:
    return CollectiveError(
        f"NCCL could not connect: {reason}. Set NCCL_SOCKET_IFNAME on every worker to an "
        "interface that they share (NCCL_DEBUG=WARN logs the details), or use collective='tcp'"
    )
