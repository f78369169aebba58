"""A cluster on this machine, which listens on loopback only and admits none but its own client."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from gpuhist_dist.backend import uses_gpu
from gpuhist_dist.dask.cluster.futures import run_on_workers
from gpuhist_dist.dask.cluster.security import LocalSecurity, new_credentials, private_config
from gpuhist_dist.errors import DeviceError

LOOPBACK: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "death_timeout": 300,  # Dask would wait for ever for a worker that cannot start
    # The scheduler serves HTTP even without a dashboard.
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    # A task's error reaches the caller; its worker need not print the traceback too.
    "silence_logs": logging.CRITICAL,
}
# Dask closes a dead worker's nanny if the next worker has not joined within 15 s, which a busy
# machine or a large RMM pool can exceed. The cluster would then stay one worker short.
KEEP_LOST_WORKERS = {"distributed.deploy.lost-worker-timeout": "365d"}


@contextmanager
def local_cluster(workers: int | None = None, device: str = "auto") -> Iterator[Client]:
    """A client of one worker for each GPU or, without GPUs, of one worker with all the cores."""
    start = _gpu_cluster if uses_gpu(device) else _cpu_cluster
    options = LOOPBACK | {"protocol": "tls", "security": LocalSecurity(new_credentials())}
    with (
        dask.config.set(private_config() | KEEP_LOST_WORKERS),
        start(workers, options) as cluster,
        Client(cluster) as client,
    ):
        run_on_workers(client, _silence_event_loop)
        yield client


def _silence_event_loop() -> None:
    """A heartbeat that the cluster's closing cuts short is logged there, with a traceback."""
    logging.getLogger("tornado.application").setLevel(logging.CRITICAL)


def _cpu_cluster(workers: int | None, options: dict[str, Any]) -> LocalCluster:
    workers = workers or 1
    return LocalCluster(
        n_workers=workers, threads_per_worker=max(1, CPU_COUNT // workers), **options
    )


def _gpu_cluster(workers: int | None, options: dict[str, Any]) -> LocalCluster:
    import cupy
    from dask_cuda import LocalCUDACluster

    gpus = cupy.cuda.runtime.getDeviceCount()
    if workers and workers > gpus:
        raise DeviceError(f"{workers} workers need a GPU each, but CUDA finds {gpus}")
    return LocalCUDACluster(n_workers=workers, **options)
