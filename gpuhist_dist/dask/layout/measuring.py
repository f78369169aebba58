"""On a worker: finds out its profile, and with its peers the speed of their links."""

import functools
import os
import socket
import time
import timeit
from typing import Any

import numpy as np
import psutil
from dask.system import CPU_COUNT
from distributed import Worker
from distributed.comm import get_address_host

from gpuhist_dist.backend import Backend, open_backend, uses_gpu
from gpuhist_dist.collective.choice import machine_id
from gpuhist_dist.collective.group import Group
from gpuhist_dist.dask.layout.hardware import LinkSpeed, WorkerProfile
from gpuhist_dist.host_memory import free_host_bytes

# Of the hardware of `work.RATES`.
BINCOUNT_SECONDS = 1e-4
MULTIPROCESSORS, GPU_BYTES_PER_SECOND = 132, 3.35e12

SMALL_BYTES, FIRST_BYTES = 4 << 10, 256 << 10
MAX_BYTES = {True: 16 << 20, False: 4 << 20}  # by whether the sums are queued on a GPU
ENOUGH_SECONDS = 0.01
REPEATS, SMALL_SUMS_AT_ONCE = 3, 4


def profile_of(worker: Worker, device: str, nthread: int) -> WorkerProfile:
    on_gpu = uses_gpu(device)
    threads = nthread if nthread > 0 else worker.state.nthreads
    # A worker without a memory limit keeps its results in a plain dict.
    spillable = int(getattr(getattr(worker.data, "fast", None), "total_weight", 0))
    return WorkerProfile(
        worker.address,
        get_address_host(worker.address),
        on_gpu,
        *(_gpu(open_backend(device)) if on_gpu else _cores(threads)),
        host_bytes=free_host_bytes(worker) + spillable,
        machine=machine_id(),
        machine_bytes=psutil.virtual_memory().available,
    )


def _gpu(backend: Any) -> tuple[str, int, int, float, int]:
    from cuda.core import Device

    limits = backend.device.attributes
    bandwidth = 2 * limits["MemoryClockRate"] * 1e3 * limits["GlobalMemoryBusWidth"] / 8
    speed = min(limits["MultiProcessorCount"] / MULTIPROCESSORS, bandwidth / GPU_BYTES_PER_SECOND)
    return Device(backend.device.id).uuid, 1, 1, speed, backend.free_bytes()


def _cores(threads: int) -> tuple[str, int, int, float, int]:
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    # Dask counts fewer cores if a container has a quota, and a container has its own host name.
    pool = socket.gethostname() if len(allowed) > CPU_COUNT else allowed
    return f"{machine_id()} {pool}", CPU_COUNT, threads, _core_speed(), 0


@functools.cache
def _core_speed() -> float:
    """From a small histogram. Some of its runs are short enough to escape other programs."""
    bins = np.random.default_rng(0).integers(256, size=1 << 16)
    weights = np.ones(len(bins))
    return BINCOUNT_SECONDS / min(
        timeit.repeat(lambda: np.bincount(bins, weights), number=1, repeat=20)
    )


def measure_link(group: Group, backend: Backend, between_hosts: bool) -> LinkSpeed:
    """Every rank gets the same figures. A slow link is not sent more than it takes to time it."""
    latency = _seconds_for_a_sum(group, backend, SMALL_BYTES, SMALL_SUMS_AT_ONCE)
    n_bytes = FIRST_BYTES
    while (
        seconds := _seconds_for_a_sum(group, backend, n_bytes, 1)
    ) < ENOUGH_SECONDS + 4 * latency:
        if n_bytes >= MAX_BYTES[group.capturable]:
            break
        n_bytes *= 4
    sent = 2 * (group.size - 1) / group.size * n_bytes
    bandwidth = sent / max(seconds - latency, seconds / 2)
    connecting = max(group.gather_json(group.connect_seconds))
    return LinkSpeed(group.size, between_hosts, latency, bandwidth, connecting, group.capturable)


def _seconds_for_a_sum(group: Group, backend: Backend, n_bytes: int, at_once: int) -> float:
    words, times = backend.zeros(n_bytes // 8, np.int64), []
    for _ in range(1 + REPEATS):  # the first waits for late ranks, and fills any burst allowance
        began = time.perf_counter()
        for _ in range(at_once):
            group.allreduce(words)
        backend.wait(group.check)
        times.append((time.perf_counter() - began) / at_once)
    # A rank that comes late finds its peers' data waiting, and other programs only add time.
    return float(np.max(group.gather_json(times[1:]), axis=0).min())
