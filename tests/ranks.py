"""Ranks as threads of this process, for quick tests of what does not depend on sharding."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuhist_dist.backend import on_device, to_host
from gpuhist_dist.collective.group import Group


class ThreadGroup(Group):
    def __init__(self, rank, barrier, slots):
        self.rank, self.size = rank, barrier.parties
        self.barrier, self.slots = barrier, slots

    def allgather(self, payload):
        self.slots[self.rank] = payload
        self.barrier.wait()
        payloads = list(self.slots)
        self.barrier.wait()
        return payloads

    def allreduce(self, buffer):
        assert buffer.dtype == np.int64 and buffer.flags.c_contiguous
        parts = [
            np.frombuffer(part, np.int64) for part in self.allgather(to_host(buffer).tobytes())
        ]
        total = np.sum(parts, axis=0).reshape(buffer.shape)
        if on_device(buffer):
            buffer.set(total)
        else:
            buffer[...] = total

    def check(self):
        pass


def on_ranks(size, work, group_type=ThreadGroup):
    """The results of `work(group)` on each of `size` ranks."""
    barrier, slots = threading.Barrier(size, timeout=300), [None] * size

    def run(rank):
        try:
            return work(group_type(rank, barrier, slots))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    for future in futures:
        if not isinstance(future.exception(), threading.BrokenBarrierError):
            future.result()
    return [future.result() for future in futures]
