"""Runs a function on a group of ranks, by carrying out the instructions of a `FitState`."""

import collections
import pickle
import secrets
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import cloudpickle
from distributed import Client, Future

from gpuhist_dist.config import get_config
from gpuhist_dist.dask.cluster.calling import PRIORITY
from gpuhist_dist.dask.cluster.fit_state import FROM_START, FitState, Instruction
from gpuhist_dist.dask.cluster.futures import ask_scheduler
from gpuhist_dist.dask.cluster.lease import Lease, unpickled_error
from gpuhist_dist.dask.cluster.messages import RANK_TASK, Message
from gpuhist_dist.dask.cluster.polling import naming_lost_client
from gpuhist_dist.dask.cluster.rank import RankConfig, RankFunction, run_rank
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.cluster.tasks import WarnOnce
from gpuhist_dist.errors import GPUHistWarning, ParameterError
from gpuhist_dist.params import Params
from gpuhist_dist.version import __version__

# From `warn_of_restart` to the line that called `train`.
CALLER_STACKLEVEL = 7


class WantedWorkers(NamedTuple):
    """As in `allocation.WorkerRequest`."""

    max_workers: int | None = None  # None takes the whole cluster
    preferred: Sequence[str] = ()
    takes_fewer: bool = False


class RankPlan(NamedTuple):
    function: RankFunction
    workers: list[str]  # in rank order
    shards: Sequence[Sequence[Future]] = ()  # for each matrix, a future for each rank
    reuses_shards: bool = False


class Workload:
    """What is to run on the ranks. One that has no data need only say so in `place`."""

    def going_on(self) -> str:
        """For the warning of a restart that comes before any event."""
        return FROM_START

    def inputs(self) -> Iterable[Future]:
        """Start computing what `place` needs."""
        return ()

    def wanted_workers(self) -> WantedWorkers:
        """Asked for each attempt, before it holds any."""
        return WantedWorkers()

    def fits_on(self, workers: Sequence[str]) -> bool:
        """By a rough estimate of their memory. Asked once workers have been lost."""
        return True

    def place(self, workers: dict[str, str]) -> RankPlan | None:
        """Given each worker's address and id. None means that `inputs` must be computed again."""
        raise NotImplementedError

    def drop_shards(self) -> None:
        pass

    def record(self, event: Any) -> None:
        """Given what rank 0 emits."""


class Driver:
    """`check` is called during every wait, and raises to end it."""

    def __init__(
        self,
        client: Client,
        params: Params,
        settings: NetworkSettings,
        workload: Workload,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self._client, self._params, self._settings = client, params, settings
        self._workload, self._check = workload, check
        self._state = FitState(params.timeout, params.max_restarts, workload.going_on())
        self._warn_once = WarnOnce()
        self._lease = Lease(client, params.timeout, check)
        self._wanted = WantedWorkers()
        self._plan: RankPlan | None = None
        self._tasks: list[Future] = []

    def run(self) -> list[Any]:
        """Each rank's result."""
        self._check_device()
        todo = collections.deque(self._state.start())
        try:
            while not todo or todo[0].action not in ("finish", "fail"):
                try:
                    with naming_lost_client(self._client):
                        todo += self._step(todo.popleft() if todo else None)
                except BaseException as error:
                    traceback.clear_frames(error.__traceback__)  # they hold futures
                    todo = collections.deque(self._state.handle(Message("error", None, error)))
        finally:
            self.close_lease()
        if todo[0].action == "fail":
            raise todo.popleft().argument
        return todo[0].argument

    def _check_device(self) -> None:
        device = self._params.device
        if int(device.partition(":")[2] or 0) and len(ask_scheduler(self._client, "ncores")) > 1:
            raise ParameterError(
                f"device={device!r} cannot be used with several workers: Dask-CUDA makes each "
                "worker's own GPU its first. Use device='cuda', and choose the GPUs with "
                "CUDA_VISIBLE_DEVICES when you start the workers"
            )

    def _step(self, instruction: Instruction | None) -> list[Instruction]:
        if instruction is None:
            reply = self._next_message()
        else:
            action, argument = instruction
            reply = getattr(self, action)(*(() if argument is None else (argument,)))
        return self._state.handle(reply) if reply else []

    def _next_message(self) -> Message:
        began = time.monotonic()
        if (message := self._lease.next_message()) is None:
            return Message("tick", None, time.monotonic() - began)
        kind, subject, details = message
        if isinstance(subject, int):
            details = pickle.loads(details)
        if kind in ("raised", "connect-failed"):
            details = unpickled_error(details)
        return Message(kind, subject, details)

    # The instructions

    def open_lease(self) -> None:
        self._lease = Lease(self._client, self._params.timeout, self._check)
        self._lease.open()
        self._lease.notify_when_finished(self._workload.inputs(), "inputs-ready")

    def request_workers(self) -> None:
        self._wanted = self._workload.wanted_workers()
        self._lease.call("request_workers", **self._wanted._asdict())

    def check_memory(self, workers: dict[str, str]) -> Message:
        fits = self._workload.fits_on(list(workers))
        return Message("memory-enough" if fits else "memory-short", None, workers)

    def place_rows(self, workers: dict[str, str]) -> Message:
        plan = self._plan = self._workload.place(workers)
        if plan is None:
            return Message("inputs-released")
        self._lease.call("set_function", function=_pickled(plan.function))
        return Message("placed", None, (plan.workers, plan.reuses_shards))

    def wait_for_shards(self) -> None:
        assert self._plan is not None
        shards = [future for by_rank in self._plan.shards for future in by_rank]
        self._lease.notify_when_finished(shards, "shards-ready")

    def start_ranks(self) -> None:
        lease, params, plan = self._lease, self._params, self._plan
        assert plan is not None
        config = RankConfig(
            lease.name,
            len(plan.workers),
            secrets.token_bytes(32),
            self._settings,
            params.timeout,
            params.device,
            params.nthread,
            params.collective,
            shares_cluster=self._wanted.max_workers is not None,
            global_config=get_config(),
        )
        self._tasks = [
            self._client.submit(
                run_rank,
                __version__,
                cloudpickle.dumps(config),
                rank,
                *(by_rank[rank] for by_rank in plan.shards),
                key=(RANK_TASK, lease.name, rank),
                workers=[worker],
                priority=PRIORITY,
            )
            for rank, worker in enumerate(plan.workers)
        ]
        lease.notify_when_finished(self._tasks, None)

    def record(self, event: Any) -> None:
        self._workload.record(event)

    def relay_warning(self, text: str) -> None:
        self._warn_once(text)

    def warn_of_restart(self, text: str) -> None:
        warnings.warn(text, GPUHistWarning, stacklevel=CALLER_STACKLEVEL)

    def check_workers(self) -> None:
        self._lease.call("check_workers")

    def evict(self, target: tuple[str, str]) -> None:
        self._lease.call("evict", worker=target[0], reason=target[1])

    def drop_shards(self) -> None:
        self._workload.drop_shards()

    def close_lease(self) -> None:
        self._plan = None
        while self._tasks:
            self._tasks.pop().release()
        self._lease.close()


def _pickled(function: RankFunction) -> bytes:
    try:
        return cloudpickle.dumps(function)
    except Exception as error:
        error.add_note("Callbacks and custom functions go to the workers, so they must pickle.")
        raise
