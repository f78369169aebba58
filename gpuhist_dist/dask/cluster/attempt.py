"""One attempt to run a job on all the workers, and the verdict if it fails."""

import pickle
import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cloudpickle
from dask.utils import key_split
from distributed import Future, KilledWorker
from distributed.core import clean_exception, error_message

from gpuhist_dist.dask.cluster.calling import PRIORITY, RANK_TASK, max_workers
from gpuhist_dist.dask.cluster.coordinator import Message
from gpuhist_dist.dask.cluster.lease import Lease
from gpuhist_dist.dask.cluster.rank import Job, RankConfig, run_rank
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.errors import CollectiveError, DataError, GPUHistWarning
from gpuhist_dist.params import Params
from gpuhist_dist.version import __version__


class RetryableError(CollectiveError):
    """The attempt failed for a reason that another one may not meet."""


class Unshelved(RetryableError):
    """Dask moved the result that stood for a shard, as it does to retire or rebalance."""


class Attempt:
    def __init__(self, turn: Lease, on_event: Callable[[Any], None], warned: set[str]) -> None:
        self.turn, self._on_event, self._warned = turn, on_event, warned
        self.ranks: list[str] = []  # the workers' addresses
        self._results: dict[int, Any] = {}

    def take_workers(self) -> dict[str, str]:
        """Wait for this client's turn. Returns each worker's address and id."""
        self.turn.call("ask", max_workers=max_workers.get())
        workers = self._until("granted")
        self.ranks = list(workers)
        return workers

    def wait_for(self, futures: Iterable[Future]) -> None:
        if pending := [future for future in futures if future.status != "finished"]:
            self.turn.report_when_settled(pending, "ready")
            self._until("ready")

    def run(
        self,
        job: Job,
        params: Params,
        settings: NetworkSettings,
        shards: Sequence[Sequence[Future]] = (),
    ) -> list[Any]:
        """Each rank's result. `shards` holds, for each matrix, a future for each rank."""
        turn, size = self.turn, len(self.ranks)
        summons = RankConfig(
            turn.name,
            size,
            secrets.token_bytes(32),
            settings,
            params.timeout,
            params.device,
            params.nthread,
            params.collective,
            shares_cluster=max_workers.get() is not None,
        )
        turn.call("launch", job=_pickled(job))
        if size > 1:
            # A rank that started early could hold the thread that another's rows are waiting for.
            self.wait_for(future for placed in shards for future in placed)
        tasks = [
            turn.client.submit(
                run_rank,
                __version__,
                cloudpickle.dumps(summons),
                rank,
                *(placed[rank] for placed in shards),
                key=(RANK_TASK, turn.name, rank),
                workers=[worker],
                priority=PRIORITY,
            )
            for rank, worker in enumerate(self.ranks)
        ]
        try:
            turn.report_when_settled(tasks, "returned")
            while len(self._results) < size:
                self._until("done")
        finally:
            for task in tasks:
                task.release()
        return [self._results[rank] for rank in range(size)]

    def _until(self, wanted: str) -> Any:
        while True:
            kind, _, details = letter = self._next()
            if kind == wanted:
                return details
            if kind == "returned":  # their last letters, if any, come before the roll call's
                self.turn.call("roll_call")
            elif kind != "done":
                raise self._verdict(letter)

    def _next(self) -> Message:
        """The next letter that is more than news."""
        while True:
            kind, subject, details = self.turn.next_letter()
            if isinstance(subject, int):
                details = pickle.loads(details)
            if kind == "event":
                self._on_event(details)
            elif kind == "warning":
                if details not in self._warned:
                    self._warned.add(details)
                    warnings.warn(details, GPUHistWarning, stacklevel=2)
            else:
                if kind == "done":
                    self._results[subject] = details
                return kind, subject, details

    def _verdict(self, letter: Message) -> BaseException:
        kind, subject, details = letter
        timeout = f"{self.turn.timeout:g} s"
        if kind == "failed":
            return self._raised(subject, details)
        if kind == "broken":
            return _failure_of(details)
        if kind == "lost":
            return RetryableError(self._loss(subject, details))
        if kind == "deserted":
            return CollectiveError(
                f"the cluster has had no running worker for {timeout}; Dask pauses one that is "
                "short of memory"
            )
        if kind == "present":
            return RetryableError("a rank could not report to the scheduler")
        if kind == "abandoned":
            return RetryableError(f"the client gave no sign of life for {timeout}")
        if kind == "paused":
            return CollectiveError(
                f"Dask has paused worker {subject} for {timeout}, for want of memory; "
                "raise its memory limit or add workers"
            )
        return self._investigate(letter)

    def _investigate(self, first: Message) -> BaseException:
        """A rank lost touch with another. It cannot know why, so ask the scheduler who is there."""
        self.turn.call("roll_call")
        letters = [first]
        while (letter := self._next())[0] != "present":
            if letter[0] in ("lost", "failed"):
                return self._verdict(letter)
            letters.append(letter)
        kind, rank, details = first
        if kind == "unconnected":
            return self._raised(rank, details)
        # All are alive, so a link is down. Dask would move data over it too: one end must go.
        blame: Counter[int] = Counter()
        for kind, accuser, report in letters:
            for accused in report[1] if kind == "interrupted" else ():
                blame.update({accused: 3, accuser: 2})
        if not blame:
            return RetryableError(details[0])
        worker = self.ranks[blame.most_common(1)[0][0]]
        reason = f"is cut off ({details[0]})"
        self.turn.call("evict", worker=worker, reason=reason)
        return RetryableError(self._loss(worker, reason))

    def _loss(self, worker: str, reason: str) -> str:
        return f"worker {worker} (rank {self.ranks.index(worker)}) {reason}"

    def _raised(self, rank: int, pickled: bytes) -> BaseException:
        error = _unpickled(pickled)
        error.add_note(f"Raised on rank {rank}, worker {self.ranks[rank]}.")
        return error


def _pickled(job: Job) -> bytes:
    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        error.add_note("Callbacks and custom functions go to the workers, so they must pickle.")
        raise


def _failure_of(future: Future) -> BaseException:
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
