"""One attempt to run a function on a group of ranks, and which error to raise if it fails."""

import contextlib
import math
import pickle
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, get_args

import cloudpickle
from dask.utils import key_split
from distributed import Future, KilledWorker
from distributed.core import clean_exception, error_message

from gpuhist_dist.dask.cluster.calling import PRIORITY, RANK_TASK, max_workers
from gpuhist_dist.dask.cluster.lease import Lease
from gpuhist_dist.dask.cluster.messages import Message, MessageKind, RankOutcome
from gpuhist_dist.dask.cluster.rank import RankConfig, RankFunction, run_rank
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.errors import CollectiveError, DataError
from gpuhist_dist.params import Params
from gpuhist_dist.version import __version__

# After a rank has raised, how long to wait for finished rounds that rank 0 has yet to send.
LAST_EVENTS_SECONDS = 2.0


class RetryableError(CollectiveError):
    """The attempt failed for a reason that another one may not meet."""


class Attempt:
    """`on_event` is given what rank 0 emits, and `on_warning` every rank's warnings."""

    def __init__(
        self, lease: Lease, on_event: Callable[[Any], None], on_warning: Callable[[str], None]
    ) -> None:
        self.lease, self._on_event, self._on_warning = lease, on_event, on_warning
        self.workers: list[str] = []  # addresses, in rank order
        self._outcomes: dict[int, Any] = {}  # the details of each rank's last message

    def acquire_workers(self) -> dict[str, str]:
        """Wait until the lease is granted. Returns each worker's address and id."""
        self.lease.call("request_workers", max_workers=max_workers.get())
        workers = self._wait_for_message("granted")
        self.workers = list(workers)
        return workers

    def wait_for(self, futures: Iterable[Future]) -> None:
        if pending := [future for future in futures if future.status != "finished"]:
            self.lease.notify_when_finished(pending, "inputs-ready")
            self._wait_for_message("inputs-ready")

    def run(
        self,
        function: RankFunction,
        params: Params,
        settings: NetworkSettings,
        shards: Sequence[Sequence[Future]] = (),
    ) -> list[Any]:
        """Each rank's result. `shards` holds, for each matrix, a future for each rank."""
        lease, size = self.lease, len(self.workers)
        config = RankConfig(
            lease.name,
            size,
            secrets.token_bytes(32),
            settings,
            params.timeout,
            params.device,
            params.nthread,
            params.collective,
            shares_cluster=max_workers.get() is not None,
        )
        lease.call("set_function", function=_pickled(function))
        if size > 1:
            # A rank that started early could hold the thread that another's rows are waiting for.
            self.wait_for(future for by_rank in shards for future in by_rank)
        tasks = [
            lease.client.submit(
                run_rank,
                __version__,
                cloudpickle.dumps(config),
                rank,
                *(by_rank[rank] for by_rank in shards),
                key=(RANK_TASK, lease.name, rank),
                workers=[worker],
                priority=PRIORITY,
            )
            for rank, worker in enumerate(self.workers)
        ]
        try:
            lease.notify_when_finished(tasks, "ranks-returned")
            for _ in range(size):
                self._wait_for_message("done")
        finally:
            for task in tasks:
                task.release()
        return [self._outcomes[rank] for rank in range(size)]

    def _wait_for_message(self, wanted: MessageKind) -> Any:
        while True:
            kind, _, details = message = self._next_message()
            if kind == wanted:
                return details
            if kind != "ranks-returned":
                raise self._error_for(message)
            # Outcomes that are still on their way will arrive before the answer to this.
            self.lease.call("check_workers")

    def _next_message(self, deadline: float = math.inf) -> Message:
        """Events and warnings go to their callbacks, and any other message is returned."""
        while True:
            kind, subject, details = self.lease.next_message(deadline)
            if isinstance(subject, int):
                details = pickle.loads(details)
            if kind == "event":
                self._on_event(details)
            elif kind == "warning":
                self._on_warning(details)
            else:
                if kind in get_args(RankOutcome):
                    self._outcomes[subject] = details
                return kind, subject, details

    def _error_for(self, message: Message) -> BaseException:
        kind, subject, details = message
        timeout = f"{self.lease.timeout:g} s"
        if kind == "raised":
            self._receive_last_events()
            return self._rank_error(subject, details)
        if kind == "future-failed":
            return _future_error(details)
        if kind == "worker-lost":
            return self._lost_worker_error(subject, details)
        if kind == "no-workers":
            return CollectiveError(
                f"the cluster has had no running worker for {timeout}; Dask pauses one that is "
                "short of memory"
            )
        if kind == "workers-checked":  # every task has returned, and an outcome is missing
            return RetryableError("a rank could not report to the scheduler")
        if kind == "client-silent":
            return RetryableError(f"the client gave no sign of life for {timeout}")
        if kind == "worker-paused":
            return CollectiveError(
                f"Dask has paused worker {subject} for {timeout}, for want of memory; "
                "raise its memory limit or add workers"
            )
        return self._find_cause(message)

    def _receive_last_events(self) -> None:
        """Rank 0 sends its rounds in batches, which another rank's exception can overtake."""
        deadline = time.monotonic() + LAST_EVENTS_SECONDS
        with contextlib.suppress(TimeoutError, CollectiveError):
            while 0 not in self._outcomes:
                self._next_message(deadline)

    def _find_cause(self, first: Message) -> BaseException:
        """A rank lost contact with another. It cannot know why, so ask the scheduler who lives."""
        self.lease.call("check_workers")
        messages = [first]
        while (message := self._next_message())[0] != "workers-checked":
            if message[0] in ("worker-lost", "raised"):
                return self._error_for(message)
            messages.append(message)
        kind, rank, details = first
        if kind == "connect-failed":
            return self._rank_error(rank, details)
        # All are alive, so a link is down. Dask would move data over it too, so one end must go:
        # the rank in most reports of silence, or in a tie the one that was not heard.
        scores: Counter[int] = Counter()
        for kind, reporter, report in messages:
            for silent in report[1] if kind == "interrupted" else ():
                scores.update({silent: 3, reporter: 2})
        if not scores:
            return RetryableError(details[0])
        worker = self.workers[scores.most_common(1)[0][0]]
        reason = f"is cut off ({details[0]})"
        self.lease.call("evict", worker=worker, reason=reason)
        return self._lost_worker_error(worker, reason)

    def _lost_worker_error(self, worker: str, reason: str) -> RetryableError:
        return RetryableError(f"worker {worker} (rank {self.workers.index(worker)}) {reason}")

    def _rank_error(self, rank: int, pickled: bytes) -> BaseException:
        error = _unpickled(pickled)
        error.add_note(f"Raised on rank {rank}, worker {self.workers[rank]}.")
        return error


def _pickled(function: RankFunction) -> bytes:
    try:
        return cloudpickle.dumps(function)
    except Exception as error:
        error.add_note("Callbacks and custom functions go to the workers, so they must pickle.")
        raise


def _future_error(future: Future) -> BaseException:
    if future.cancelled():
        return DataError(
            "some of the data is lost, and Dask cannot recompute it: it was scattered to a "
            "worker that is gone, or was cancelled. Read data from files, or replicate it"
        )
    error = future.exception()
    if isinstance(error, KilledWorker) and key_split(error.task).startswith("gpuhist"):
        return RetryableError(f"worker {error.last_worker.address} is gone")
    # Raising Dask's own object would tie our frames, and the futures in them, to the client.
    return _unpickled(error_message(error)["exception"].data)


def _unpickled(pickled: bytes) -> BaseException:
    _, error, _ = clean_exception(pickled)
    assert error is not None
    return error
