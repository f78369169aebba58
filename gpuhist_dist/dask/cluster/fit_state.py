"""The client's half of the life of a fit: from one attempt to the next, until a result or an error.

This is a state machine without I/O or a clock: `handle` takes a message, and returns instructions
for the driver. lease_table.py is the scheduler's half. It keeps the deadlines that concern workers,
and sends a message when one passes. The scheduler's own silence comes as "scheduler-lost".

    reading -> queued -> placing -> running -> ended
       ^                    |          |-> draining -> ended      a rank has raised
       |------------ restart ----------'-> diagnosing             ranks have lost contact
       '------ waiting <----'                                     too few workers are left
"""

from collections import Counter
from typing import Any, Literal, NamedTuple, get_args

from gpuhist_dist.collective.abort import ATTEMPT_OVER
from gpuhist_dist.dask.cluster.messages import (
    Message,
    RankOutcome,
    ReportLost,
    RetryableError,
    ShardMoved,
    Stall,
    WorkerGone,
    error_for,
)
from gpuhist_dist.errors import CollectiveError
from gpuhist_dist.training.progress import Round, RunState
from gpuhist_dist.tuning.trial import Reports

# Rank 0 sends its rounds in batches, which another rank's exception can overtake.
DRAINING_SECONDS = 2.0
# How often a fit that waits for lost workers asks again.
WAITING_SECONDS = 0.5
FROM_START = "training goes on after round 0"
MEMORY_ADVICE = (
    "; no round had been reported, so see the workers' logs for whether they ran out of memory, "
    "and if so use more or larger workers"
)

State = Literal[
    "reading", "queued", "placing", "waiting", "running", "draining", "diagnosing", "ended"
]


class Instruction(NamedTuple):
    action: Literal[
        "open_lease",  # and compute the inputs
        "request_workers",
        "check_memory",  # of these workers
        "place_rows",  # on these workers
        "wait_for_shards",
        "start_ranks",
        "record",  # this event of rank 0
        "relay_warning",
        "warn_of_restart",
        "check_workers",
        "evict",  # this worker, for this reason
        "drop_shards",
        "close_lease",
        "finish",  # with the ranks' results
        "fail",  # with this exception
    ]
    argument: Any = None


class FitState:
    """`going_on` says where a restart takes up the work, until rank 0 reports some progress."""

    def __init__(self, timeout: float, max_restarts: int, going_on: str = FROM_START) -> None:
        self._timeout, self._max_restarts, self._going_on = timeout, max_restarts, going_on
        self._has_trained = False
        self._restarts = 0  # since the last finished round
        self._last_size = 0  # of the latest attempt whose rows were placed
        self._wait_left = 0.0  # seconds, for lost workers to come back

    def start(self) -> list[Instruction]:
        self.state: State = "reading"
        self._workers: list[str] = []  # in rank order
        self._reuses_shards = self._training = self._has_round = False
        self._outcomes: dict[int, Message] = {}
        self._cause = Message("error")  # of draining or diagnosing
        self._ticked_seconds = 0.0  # of draining or waiting
        return [Instruction("open_lease")]

    def handle(self, message: Message) -> list[Instruction]:
        kind, subject, details = message
        if kind == "error":
            # A finished round shows that every rank's shards are binned and whole.
            return self._fail(details, keep_shards=self._has_round)
        if kind == "warning":
            return [Instruction("relay_warning", details)]
        if kind == "event":
            self._training = True
            if isinstance(details, Round):
                self._going_on = f"training goes on after round {details.epoch + 1}"
                self._restarts, self._has_round, self._has_trained = 0, True, True
            elif isinstance(details, RunState):
                self._going_on = f"training goes on after round {details.epochs}"
            elif isinstance(details, Reports):
                self._going_on = f"the search goes on with {details.n_settled} of its trials done"
                if any(each.settled or each.parts for each in details.trials):
                    self._restarts, self._has_trained = 0, True
            return [Instruction("record", details)]
        if kind in get_args(RankOutcome):
            self._outcomes[subject] = message
        if self.state == "draining":
            return self._drain(message)
        if (error := self._error_of(message)) is not None:
            return self._restart_or_fail(error)
        if kind == "raised":
            self.state, self._cause = "draining", message
            return self._drain(message)
        if self.state == "diagnosing":
            # A rank that has only followed another may be the first to report.
            followed = self._cause.kind == "interrupted" and self._cause.details[0] == ATTEMPT_OVER
            if followed and kind in ("interrupted", "connect-failed"):
                self._cause = message
            return self._diagnose() if kind == "workers-checked" else []
        if kind in ("interrupted", "connect-failed", "task-failed"):
            # A rank cannot know why it lost contact, so ask the scheduler who lives.
            self.state, self._cause = "diagnosing", message
            return [Instruction("check_workers")]
        return self._advance(message)

    def _advance(self, message: Message) -> list[Instruction]:
        """The steps of an attempt in which nothing fails."""
        match self.state, message.kind:
            case "reading", "inputs-ready":
                self.state = "queued"
                return [Instruction("request_workers")]
            case "queued", "granted":
                self.state = "placing"
                may_wait = len(message.details) < self._last_size and self._wait_left > 0
                return [Instruction("check_memory" if may_wait else "place_rows", message.details)]
            case "placing", "memory-enough":
                return [Instruction("place_rows", message.details)]
            case "placing", "memory-short":
                # A nanny brings its worker back in seconds, and the rows would overload the others.
                self.state = "waiting"
            case "waiting", "tick":
                self._ticked_seconds += message.details
                if self._ticked_seconds >= WAITING_SECONDS:
                    self._wait_left -= self._ticked_seconds
                    return [Instruction("close_lease"), *self.start()]
            case "placing", "inputs-released":
                # Inputs are never computed under a lease: one of their tasks may itself start a
                # fit, which would wait for this one for ever.
                return [Instruction("close_lease"), *self.start()]
            case "placing", "placed":
                self._workers, self._reuses_shards = message.details
                self._last_size = len(self._workers)
                if len(self._workers) > 1:
                    # A rank that started early could hold the thread that another's rows need.
                    return [Instruction("wait_for_shards")]
                return self._advance(Message("shards-ready"))
            case "placing", "shards-ready":
                self.state = "running"
                return [Instruction("start_ranks")]
            case "running", "done" if len(self._outcomes) == len(self._workers):
                self.state = "ended"
                results = [self._outcomes[rank].details for rank in range(len(self._workers))]
                return [Instruction("close_lease"), Instruction("finish", results)]
        return []

    def _error_of(self, message: Message) -> BaseException | None:
        """The error for a message that ends the attempt at once."""
        kind, subject, details = message
        if kind == "worker-lost":
            return self._lost_worker(subject, details)
        if kind == "cluster-restarted":
            return RetryableError("the cluster was restarted")
        if kind == "client-silent":
            return RetryableError(f"the client gave no sign of life for {self._timeout:g} s")
        if kind == "task-pinned" and subject.startswith("gpuhist"):
            return self._lost_worker(details[0], "takes no more tasks")
        if kind == "scheduler-lost" or kind in get_args(Stall):
            return error_for(message, self._timeout)
        # In mid-run a task fails when a worker is lost, and that news may come second.
        if kind == "task-failed" and not (self._training or isinstance(details, ReportLost)):
            return details
        return None

    def _drain(self, message: Message) -> list[Instruction]:
        if message.kind == "tick":
            self._ticked_seconds += message.details
        if 0 in self._outcomes or self._ticked_seconds >= DRAINING_SECONDS:
            return self._restart_or_fail(self._rank_error(self._cause))
        return []

    def _diagnose(self) -> list[Instruction]:
        """All the workers are alive."""
        kind, _, details = self._cause
        if kind == "connect-failed":
            return self._restart_or_fail(self._rank_error(self._cause))
        if kind == "task-failed":
            return self._restart_or_fail(details)
        reason = details[0]
        # A link is down. Dask would move data over it too, so one end must go: the rank in most
        # reports of silence, or in a tie the one that was not heard.
        scores: Counter[int] = Counter()
        for outcome, reporter, report in self._outcomes.values():
            for silent in report[1] if outcome == "interrupted" else ():
                scores.update({silent: 3, reporter: 2})
        if not scores:
            return self._restart_or_fail(RetryableError(reason))
        worker, reason = self._workers[scores.most_common(1)[0][0]], f"is cut off ({reason})"
        evict = Instruction("evict", (worker, reason))
        return [evict, *self._restart_or_fail(self._lost_worker(worker, reason))]

    def _restart_or_fail(self, error: BaseException) -> list[Instruction]:
        if not isinstance(error, RetryableError):
            return self._fail(error)
        if isinstance(error, ShardMoved) and self._reuses_shards:  # nothing has gone wrong
            return [*self._abandon(), *self.start()]
        if self._restarts == self._max_restarts:
            limit = f"max_restarts={self._max_restarts} allows no further attempt"
            killed_early = isinstance(error, WorkerGone) and not self._has_trained
            return self._fail(
                CollectiveError(f"{error}, and {limit}{MEMORY_ADVICE * killed_early}")
            )
        self._restarts, self._wait_left = self._restarts + 1, self._timeout
        text = f"{error}; {self._going_on}"
        return [*self._abandon(), Instruction("warn_of_restart", text), *self.start()]

    def _fail(self, error: BaseException, keep_shards: bool = False) -> list[Instruction]:
        closing = [Instruction("close_lease")] if keep_shards else self._abandon()
        instructions = [*closing, Instruction("fail", error)]
        self.state = "ended"
        return instructions

    def _abandon(self) -> list[Instruction]:
        # Once rows are placed, some ranks may have binned theirs and others not.
        drop = [] if self.state in ("reading", "queued") else [Instruction("drop_shards")]
        return [*drop, Instruction("close_lease")]

    def _lost_worker(self, worker: str, reason: str | None) -> RetryableError:
        rank = f" (rank {self._workers.index(worker)})" if worker in self._workers else ""
        if reason is None:
            return WorkerGone(f"worker {worker}{rank} is gone")
        return RetryableError(f"worker {worker}{rank} {reason}")

    def _rank_error(self, message: Message) -> BaseException:
        _, rank, error = message
        error.add_note(f"Raised on rank {rank}, worker {self._workers[rank]}.")
        return error
