"""The service's Dask cluster. A child process holds or watches it, and is replaced if it dies."""

import contextlib
import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NamedTuple, Self

from gpuhist_dist.errors import CollectiveError
from gpuhist_dist.service.children import live_and_die_with_parent

if TYPE_CHECKING:
    from distributed import Client

REPORT_SECONDS = 0.5
ANSWER_SECONDS = 30
SILENCE_SECONDS = 300  # it covers the start of a local cluster on many GPUs
DESERTED_SECONDS = 60
RETRY_SECONDS = 1.0
CLOSING_SECONDS = 10

log = logging.getLogger(__package__)


class ClusterStatus(NamedTuple):
    kind: str
    address: str
    identity: str  # tells a scheduler from its successor at the same address
    workers: tuple[str, ...]


def sight(client: "Client") -> ClusterStatus | None:
    """None if the scheduler does not answer."""
    try:
        scheduler = client.scheduler
        found = client.sync(scheduler.identity, n_workers=0, callback_timeout=ANSWER_SECONDS)
        workers = client.sync(scheduler.ncores, callback_timeout=ANSWER_SECONDS)
        kind = type(client.cluster).__name__ if client.cluster else "cluster"
        return ClusterStatus(kind, scheduler.address, found["id"], tuple(sorted(workers)))
    except Exception:  # a client that is losing its connection raises all sorts
        return None


class Cluster:
    """`latest` is None while there is no scheduler. `failure` is set if ours never starts."""

    def __init__(self, scheduler: str | None, workers: int | None) -> None:
        self._scheduler, self._workers = scheduler, workers
        self.latest: ClusterStatus | None = None
        self.failure: Exception | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._seen = False
        self._complaint: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._maintain, name="cluster")

    @property
    def workers(self) -> tuple[str, ...]:
        return latest.workers if (latest := self.latest) else ()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        self._thread.join()

    def _maintain(self) -> None:
        context = multiprocessing.get_context("spawn")
        while not (self._closing.is_set() or self.failure):
            ours, theirs = context.Pipe()
            keeper = context.Process(target=_keep, args=(theirs, self._scheduler, self._workers))
            try:
                with ours, theirs:
                    keeper.start()
                    theirs.close()
                    self._listen(ours)
            except OSError as error:
                self._hear(f"cannot start a process: {error}")
                self._closing.wait(RETRY_SECONDS)
                continue
            was_up = self.latest is not None
            self._hear(None)
            keeper.join(CLOSING_SECONDS if was_up else 0)
            keeper.kill()
            keeper.join()
            if not (self._closing.is_set() or self._seen or self._scheduler):
                reason = self._complaint or "its process ended"
                self.failure = CollectiveError(f"the local cluster did not start: {reason}")
            self._closing.wait(0 if was_up else RETRY_SECONDS)

    def _listen(self, keeper: Connection) -> None:
        heard = time.monotonic()
        with contextlib.suppress(EOFError, OSError):
            while not self._closing.is_set():
                if keeper.poll(REPORT_SECONDS):
                    self._hear(keeper.recv())
                    heard = time.monotonic()
                elif time.monotonic() - heard > (
                    3 * ANSWER_SECONDS if self.latest else SILENCE_SECONDS
                ):
                    return

    def _hear(self, news: ClusterStatus | str | None) -> None:
        if isinstance(news, str):
            if news != self._complaint:
                log.warning("no cluster: %s", news)
            self._complaint = news
        elif news != self.latest:
            if news:
                log.info(
                    "the %s at %s has %d worker(s)", news.kind, news.address, len(news.workers)
                )
            elif not self._closing.is_set():
                log.warning("the scheduler is gone; jobs wait until there is one again")
            self.latest, self._seen, self._complaint = news, True, None
            self.on_change()


def _keep(service: Connection, scheduler: str | None, workers: int | None) -> None:
    """Report on the cluster until it is lost, or the service hangs up."""
    live_and_die_with_parent()
    from gpuhist_dist.dask.cluster.local import local_cluster

    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        try:
            if scheduler:
                _report(service, _connect(service, scheduler), own=False)
                os._exit(0)  # a client would first try to reconnect
            with local_cluster(workers) as client:
                _report(service, client, own=True)
        except Exception as error:
            service.send(str(error))


def _connect(service: Connection, scheduler: str) -> "Client":
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    while True:
        try:
            return Client(scheduler, timeout=5)
        except OSError:
            service.send(f"cannot reach a Dask scheduler at {scheduler}")
            time.sleep(RETRY_SECONDS)


def _report(service: Connection, client: "Client", own: bool) -> None:
    staffed = time.monotonic()
    while True:
        service.send(sighting := sight(client))
        if sighting is None or service.poll(REPORT_SECONDS):
            return
        if sighting.workers or not own:
            staffed = time.monotonic()
        elif time.monotonic() - staffed > DESERTED_SECONDS:
            return
