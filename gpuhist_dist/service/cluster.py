"""The service's Dask cluster. A child process runs or watches it, and is replaced if it dies."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from gpuhist_dist.errors import CollectiveError, StorageError
from gpuhist_dist.service.processes import start_child
from gpuhist_dist.storage import write_atomically

if TYPE_CHECKING:
    from distributed import Client

REPORT_SECONDS = 0.5
TIMEOUT_SECONDS = 30
# A child that sends nothing for this long is replaced. A cluster on many GPUs is slow to start.
MAX_SILENT_SECONDS = 3 * TIMEOUT_SECONDS
MAX_STARTUP_SECONDS = 300
MAX_EMPTY_SECONDS = 60  # a local cluster that has no workers for this long is started again
MAX_PAUSED_SECONDS = 5  # and so is a local worker that is paused while it has no task
RETRY_SECONDS = 1.0
CLOSING_SECONDS = 10
# The local cluster has no dashboard to show what these sample, and it is idle for most of its life.
LOCAL_DASK_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}

log = logging.getLogger(__package__)


class ClusterStatus(NamedTuple):
    kind: str
    address: str
    identity: str  # changes when a scheduler is restarted at the same address
    workers: tuple[str, ...]
    paused: tuple[str, ...] = ()  # of those, the ones that take no tasks
    credentials: str | None = None  # of a local cluster, in PEM


def cluster_status(client: "Client") -> ClusterStatus | None:
    """None if the scheduler does not answer."""
    try:
        scheduler = client.scheduler
        found = client.sync(scheduler.identity, n_workers=0, callback_timeout=TIMEOUT_SECONDS)
        workers = client.sync(scheduler.ncores, callback_timeout=TIMEOUT_SECONDS)
        running = client.sync(scheduler.ncores_running, callback_timeout=TIMEOUT_SECONDS)
        paused = tuple(sorted(workers.keys() - running.keys()))
        kind = type(client.cluster).__name__ if client.cluster else "cluster"
        credentials = getattr(client.security, "credentials", None)
        addresses = tuple(sorted(workers))
        return ClusterStatus(kind, scheduler.address, found["id"], addresses, paused, credentials)
    except Exception:  # a client that is losing its connection raises errors of many types
        return None


class ClusterSupervisor:
    """`latest` is None while there is no scheduler. `failure` is set if none starts locally."""

    def __init__(self, scheduler: str | None, workers: int | None, credentials: Path) -> None:
        self._scheduler, self._workers, self._credentials_file = scheduler, workers, credentials
        self.latest: ClusterStatus | None = None
        self.failure: Exception | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._ever_started = False
        self._last_error: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="cluster")

    @property
    def workers(self) -> tuple[str, ...]:
        return latest.workers if (latest := self.latest) else ()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        self._thread.join()  # it kills a child that outlasts CLOSING_SECONDS
        with contextlib.suppress(OSError):
            self._credentials_file.unlink()

    def _supervise(self) -> None:
        while not (self._closing.is_set() or self.failure):
            try:
                child, pipe = start_child(_watch_cluster, self._scheduler, self._workers)
            except OSError as error:
                self._on_message(f"cannot start a process: {error}")
                self._closing.wait(RETRY_SECONDS)
                continue
            with pipe:
                self._listen(pipe)
            was_up = self.latest is not None
            self._on_message(None)
            child.join(CLOSING_SECONDS if was_up else 0)
            child.kill()
            child.join()
            if not (self._closing.is_set() or self._ever_started or self._scheduler):
                reason = self._last_error or "its process ended"
                self.failure = CollectiveError(f"the local cluster did not start: {reason}")
            self._closing.wait(0 if was_up else RETRY_SECONDS)

    def _listen(self, pipe: Connection) -> None:
        received = time.monotonic()
        with contextlib.suppress(EOFError, OSError):
            while not self._closing.is_set():
                max_wait = MAX_SILENT_SECONDS if self.latest else MAX_STARTUP_SECONDS
                if pipe.poll(REPORT_SECONDS):
                    self._on_message(pipe.recv())
                    received = time.monotonic()
                elif time.monotonic() - received > max_wait:
                    return

    def _on_message(self, message: ClusterStatus | str | None) -> None:
        """A text says why there is no cluster yet, and None means that it was lost."""
        if isinstance(message, str):
            if message != self._last_error:
                log.warning("no cluster: %s", message)
            self._last_error = message
        elif message != self.latest:
            if message:
                kind, address, _, workers, paused, credentials = message
                if credentials and not self.latest:  # for the service's own user, to look inside
                    with contextlib.suppress(StorageError):
                        write_atomically(self._credentials_file, credentials.encode(), mode=0o600)
                log.info("the %s at %s has %d worker(s)", kind, address, len(workers))
                for worker in paused:
                    log.warning("worker %s takes no tasks, perhaps for want of memory", worker)
            elif not self._closing.is_set():
                log.warning("the scheduler is gone; jobs wait until there is one again")
            self.latest, self._ever_started, self._last_error = message, True, None
            self.on_change()


def _watch_cluster(service: Connection, scheduler: str | None, workers: int | None) -> None:
    """Report on the cluster until it is lost, or the service closes the pipe."""
    import dask

    from gpuhist_dist.dask.cluster.local import local_cluster

    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        try:
            if scheduler:
                _report(service, _connect(service, scheduler), local=False)
                os._exit(0)  # a client would first try to reconnect
            with dask.config.set(LOCAL_DASK_CONFIG), local_cluster(workers) as client:
                _report(service, client, local=True)
        except Exception as error:
            service.send(str(error))


def _connect(service: Connection, scheduler: str) -> "Client":
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    while True:  # for as long as the service runs, which accepts jobs and reports that it waits
        try:
            return Client(scheduler, timeout=5)
        except OSError:
            service.send(f"cannot reach a Dask scheduler at {scheduler}")
            time.sleep(RETRY_SECONDS)


def _report(service: Connection, client: "Client", local: bool) -> None:
    had_workers = time.monotonic()
    paused_since: dict[str, float] = {}
    while True:
        service.send(status := cluster_status(client))
        if status is None or service.poll(REPORT_SECONDS):
            return
        if status.workers or not local:
            had_workers = time.monotonic()
        elif time.monotonic() - had_workers > MAX_EMPTY_SECONDS:
            return
        idle = [worker for worker in status.paused if local and _has_no_task(client, worker)]
        paused_since = {worker: paused_since.get(worker, time.monotonic()) for worker in idle}
        # Its memory is none of Dask's, which would leave it paused for ever.
        if stuck := [w for w in idle if time.monotonic() - paused_since[w] > MAX_PAUSED_SECONDS]:
            client.restart_workers(stuck, TIMEOUT_SECONDS, raise_for_error=False)


def _has_no_task(client: "Client", address: str) -> bool:
    worker = client.cluster.scheduler.workers.get(address)
    return worker is not None and not (worker.processing or worker.has_what)
