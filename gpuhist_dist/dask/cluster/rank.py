"""The one long task that each leased worker runs: join the group, run the function, report."""

import asyncio
import contextlib
import gc
import pickle
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle
from distributed import Worker, get_worker, rejoin, secede
from distributed.core import error_message

from gpuhist_dist.backend import Backend, open_backend
from gpuhist_dist.collective.abort import (
    ATTEMPT_OVER,
    AbortableSingleRank,
    AbortSignal,
    Interrupted,
)
from gpuhist_dist.collective.choice import summing_group
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.mesh import Peers, listen
from gpuhist_dist.collective.tcp import TcpGroup
from gpuhist_dist.config import config_context
from gpuhist_dist.dask.cluster import coordinator
from gpuhist_dist.dask.cluster.messages import MessageKind, RankOutcome, ReportLost
from gpuhist_dist.dask.cluster.releases import check_version
from gpuhist_dist.dask.cluster.settings import NetworkSettings, network_of
from gpuhist_dist.dask.cluster.tasks import warnings_to
from gpuhist_dist.errors import CollectiveError

# Rounds that finish within this time are sent together, which spares the worker's event loop.
BATCH_SECONDS = 0.05
# How many timeouts a rank has to stop in. It may be compiling kernels, or in the user's code.
TIMEOUTS_TO_STOP = 5


@dataclass(frozen=True)
class RankConfig:
    """What a rank needs before it can connect to the others."""

    lease: str
    size: int
    secret: bytes
    settings: NetworkSettings
    timeout: float
    device: str
    nthread: int
    collective: str
    shares_cluster: bool  # other jobs run on the other workers
    global_config: dict[str, Any]  # the client's


class RankFunction(Protocol):
    """What each rank runs. `emit` sends rank 0's events to the client."""

    def __call__(self, group: Group, backend: Backend, emit: Callable[[Any], None]) -> Any: ...


def run_rank(version: str, pickled_config: bytes, rank: int, *shards: None) -> None:
    """`shards` only makes Dask run this after the tasks that cache them."""
    check_version(version)
    config: RankConfig = pickle.loads(pickled_config)
    connection = CoordinatorClient(get_worker(), config, rank)
    with contextlib.ExitStack() as stack:
        if config.shares_cluster:
            # Another job's rows may lie on this worker, and its tasks must not wait for this fit.
            secede()
            stack.callback(rejoin)  # this thread's back end, with its memory, is used again
        stack.enter_context(contextlib.closing(connection))
        stack.enter_context(config_context(**config.global_config))
        stack.enter_context(warnings_to(lambda text: connection.send("warning", text)))
        # The outcome is sent before the connections close, so that the client learns of an
        # exception before it learns of the interruptions that this causes on other ranks.
        try:
            connection.finish("done", _run_in_group(config, rank, connection, stack))
        except BaseException as error:
            connection.finish(*_outcome_of(error, connection.abort))
            # The frames may hold CUDA graphs, which NCCL waits for as it closes.
            traceback.clear_frames(error.__traceback__)
            gc.collect()
    if connection.lost:  # the other ranks may be waiting for this one to join
        raise ReportLost(f"rank {rank} could not report to the scheduler")


def _run_in_group(
    config: RankConfig, rank: int, connection: "CoordinatorClient", stack: contextlib.ExitStack
) -> Any:
    threads = config.nthread if config.nthread > 0 else connection.worker.state.nthreads
    backend = open_backend(config.device, threads)
    if config.size == 1:
        _, function = connection.join(None)
        return function(AbortableSingleRank(connection.abort), backend, connection.emit)
    network, host = network_of(connection.worker, config.settings)
    listener = stack.enter_context(listen(network))
    addresses, function = connection.join((host, listener.getsockname()[1]))
    peers = Peers(rank, list(map(tuple, addresses)), config.secret, config.timeout)
    control = TcpGroup(listener, network, peers, connection.abort, backend)
    stack.callback(control.close)
    with backend:
        group = stack.enter_context(summing_group(control, config.collective))
        result = function(group, backend, connection.emit)
        backend.wait(group.check)
    group.check()
    control.finish()
    return result


def _outcome_of(error: BaseException, abort: AbortSignal) -> tuple[RankOutcome, Any]:
    # Whatever is raised once the group has failed may be caused by a partial sum or the abort.
    error = abort.error or error
    if isinstance(error, Interrupted):
        return "interrupted", (str(error), error.silent)
    kind: RankOutcome = "connect-failed" if isinstance(error, CollectiveError) else "raised"
    return kind, error_message(error)["exception"].data


class CoordinatorClient:
    """The rank's calls to the coordinator. They run on the worker's event loop."""

    def __init__(self, worker: Worker, config: RankConfig, rank: int) -> None:
        self.worker, self.config, self.rank = worker, config, rank
        self.abort = AbortSignal()
        self._unsent: list[tuple[MessageKind, Any]] = []
        self._lock = threading.Lock()
        self._in_order = asyncio.Lock()
        self._closed = False
        self.lost = False  # a call has failed, and a later message would leave a gap in the rounds
        self._watching = self._start(self._watch())

    def close(self) -> None:
        self._closed = True

    def join(self, address: Any) -> tuple[Any, RankFunction]:
        """Waits as long as the others live: one may still be busy with somebody's task."""
        reply = "wait"
        while reply == "wait":
            self.abort.check()
            reply = self._wait(self._call("join", rank=self.rank, address=address))
        if reply is None:
            raise Interrupted(ATTEMPT_OVER)
        return reply[0], pickle.loads(reply[1])  # type: ignore[arg-type]

    def emit(self, event: Any) -> None:
        # After an abort the GPU finishes its tree from garbage, which must never be kept.
        self.abort.check()
        if self.rank == 0:
            self.send("event", event)

    def send(self, kind: MessageKind, value: Any) -> None:
        with self._lock:
            self._unsent.append((kind, value))
            if len(self._unsent) == 1:
                self._start(self._flush(None))

    def finish(self, outcome: RankOutcome, value: Any) -> None:
        with self._lock:
            self._unsent.append((outcome, value))
        self._wait(self._flush(outcome))

    def _start(self, work: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self.worker.loop.asyncio_loop)  # type: ignore[attr-defined]

    def _wait(self, work: Any) -> Any:
        # A worker that closes stops its loop, and what was started on it then never returns.
        running = self._start(work)
        waited = 0.0
        while True:
            try:
                return running.result(coordinator.POLL_SECONDS)
            except TimeoutError:
                waited += coordinator.POLL_SECONDS
                if self.worker.status.name == "closed" or waited > 3 * self.config.timeout + 5:
                    self.lost = True
                    return None

    async def _request(self, name: str, **arguments: Any) -> Any:
        scheduler, config = self.worker.scheduler, self.config
        return await coordinator.call(scheduler, config.timeout, name, config.lease, **arguments)

    async def _call(self, name: str, **arguments: Any) -> Any:
        if self._closed or self.lost:
            return None
        try:
            return await self._request(name, **arguments)
        except (OSError, RuntimeError):
            self.lost = True
            self.abort.set(Interrupted(f"rank {self.rank} cannot reach the scheduler"))
            return None

    async def _watch(self) -> None:
        """Tell the rank when to stop, and the coordinator if it then does not."""
        while await self._call("wait_for_stop") == "wait":
            if self.abort.error or self.worker.status.name == "closing":
                break
        self.abort.set(Interrupted(ATTEMPT_OVER))
        waited = 0.0
        while not self._closed:
            if waited > TIMEOUTS_TO_STOP * self.config.timeout:
                with contextlib.suppress(OSError, RuntimeError):
                    await self._request("report_stuck", worker=self.worker.address)
            await asyncio.sleep(coordinator.POLL_SECONDS)
            waited += coordinator.POLL_SECONDS

    async def _flush(self, outcome: RankOutcome | None) -> None:
        if outcome is None:
            await asyncio.sleep(BATCH_SECONDS)
        async with self._in_order:
            with self._lock:
                unsent, self._unsent = self._unsent, []
            if unsent:
                messages = [(kind, self.rank, cloudpickle.dumps(value)) for kind, value in unsent]
                await self._call("send", messages=messages, outcome=outcome)
