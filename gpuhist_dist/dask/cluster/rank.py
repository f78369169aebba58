"""The one long task that each worker runs in a turn: join the group, do the job, report."""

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
from gpuhist_dist.collective.abort import AbortableSingleRank, AbortSignal, Interrupted
from gpuhist_dist.collective.choice import summing_group
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.mesh import Peers, listen
from gpuhist_dist.collective.tcp import TcpGroup
from gpuhist_dist.dask.cluster import coordinator
from gpuhist_dist.dask.cluster.settings import NetworkSettings, network_of
from gpuhist_dist.dask.cluster.tasks import check_version, warnings_to
from gpuhist_dist.errors import CollectiveError

# Rounds that finish within this time travel together, which spares the worker's event loop.
BATCH_SECONDS = 0.05


@dataclass(frozen=True)
class RankConfig:
    """What a rank needs before it can meet the others."""

    turn: str
    size: int
    secret: bytes
    settings: NetworkSettings
    timeout: float
    device: str
    nthread: int
    collective: str
    shares_cluster: bool  # other jobs run on the other workers


class Job(Protocol):
    def __call__(self, group: Group, backend: Backend, emit: Callable[[Any], None]) -> Any: ...


def run_rank(version: str, summons: bytes, rank: int, *shards: None) -> None:
    """`shards` only makes Dask run this after the tasks that shelve them."""
    check_version(version)
    details: RankConfig = pickle.loads(summons)
    line = CoordinatorClient(get_worker(), details, rank)
    with contextlib.ExitStack() as stack:
        if details.shares_cluster:
            # Another job's rows may lie on this worker, and its tasks must not wait for this fit.
            secede()
            stack.callback(rejoin)  # this thread's back end, with its memory, is used again
        stack.enter_context(contextlib.closing(line))
        stack.enter_context(warnings_to(lambda text: line.send("warning", text)))
        # The outcome is posted before the connections close, so a cause precedes its echoes.
        try:
            line.conclude("done", _take_part(details, rank, line, stack))
        except BaseException as error:
            line.conclude(*_explain(error, line.alarm))
            # The frames may hold CUDA graphs, which NCCL waits for as it closes.
            traceback.clear_frames(error.__traceback__)
            gc.collect()


def _take_part(
    summons: RankConfig, rank: int, line: "CoordinatorClient", stack: contextlib.ExitStack
) -> Any:
    threads = summons.nthread if summons.nthread > 0 else line.worker.state.nthreads
    backend = open_backend(summons.device, threads)
    if summons.size == 1:
        _, job = line.join(None)
        return job(AbortableSingleRank(line.alarm), backend, line.emit)
    network, host = network_of(line.worker, summons.settings)
    listener = stack.enter_context(listen(network))
    addresses, job = line.join((host, listener.getsockname()[1]))
    roster = Peers(rank, list(map(tuple, addresses)), summons.secret, summons.timeout)
    control = TcpGroup(listener, network, roster, line.alarm, backend)
    stack.callback(control.close)
    with backend:
        group = stack.enter_context(summing_group(control, summons.collective))
        result = job(group, backend, line.emit)
        backend.wait(group.check)
    group.check()
    control.finish()
    return result


def _explain(error: BaseException, alarm: AbortSignal) -> tuple[str, Any]:
    # Whatever is raised once the group has failed may come of half a sum, or of the abort.
    error = alarm.error or error
    if isinstance(error, Interrupted):
        return "interrupted", (str(error), error.silent)
    kind = "unconnected" if isinstance(error, CollectiveError) else "failed"
    return kind, error_message(error)["exception"].data


class CoordinatorClient:
    """The rank's calls to the coordinator. They run on the worker's event loop."""

    def __init__(self, worker: Worker, summons: RankConfig, rank: int) -> None:
        self.worker, self.summons, self.rank = worker, summons, rank
        self.alarm = AbortSignal()
        self._unsent: list[tuple[str, Any]] = []
        self._lock = threading.Lock()
        self._in_order = asyncio.Lock()
        self._closed = False
        self._watching = self._start(self._watch())

    def close(self) -> None:
        self._closed = True

    def join(self, address: Any) -> tuple[Any, Job]:
        """Waits as long as the others live: one may still be busy with somebody's task."""
        reply = "wait"
        while reply == "wait":
            self.alarm.check()
            reply = self._wait(self._call("join", rank=self.rank, address=address))
        if reply is None:
            raise Interrupted("the attempt is over")
        return reply[0], pickle.loads(reply[1])  # type: ignore[arg-type]

    def emit(self, event: Any) -> None:
        # After an abort the GPU finishes its tree from garbage, which must never be kept.
        self.alarm.check()
        if self.rank == 0:
            self.send("event", event)

    def send(self, kind: str, value: Any) -> None:
        with self._lock:
            self._unsent.append((kind, value))
            if len(self._unsent) == 1:
                self._start(self._flush(None))

    def conclude(self, outcome: str, value: Any) -> None:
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
                if self.worker.status.name == "closed" or waited > 3 * self.summons.timeout + 5:
                    return None

    async def _call(self, name: str, **arguments: Any) -> Any:
        summons = self.summons
        if self._closed:
            return None
        try:
            return await coordinator.call(
                self.worker.scheduler, summons.timeout, name, summons.turn, **arguments
            )
        except (OSError, RuntimeError):
            self.close()  # a later letter would leave a gap in the rounds
            self.alarm.trip(Interrupted(f"rank {self.rank} cannot reach the scheduler"))
            return None

    async def _watch(self) -> None:
        while await self._call("watch") == "wait":
            if self.worker.status.name == "closing":
                break
        self.alarm.trip(Interrupted("the attempt is over"))

    async def _flush(self, outcome: str | None) -> None:
        if outcome is None:
            await asyncio.sleep(BATCH_SECONDS)
        async with self._in_order:
            with self._lock:
                unsent, self._unsent = self._unsent, []
            if unsent:
                letters = [(kind, self.rank, cloudpickle.dumps(value)) for kind, value in unsent]
                await self._call("post", letters=letters, outcome=outcome)
