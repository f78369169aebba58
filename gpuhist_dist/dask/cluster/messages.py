"""What the client is told during an attempt, by the ranks, the coordinator and its own futures."""

from typing import Any, Literal, NamedTuple

from gpuhist_dist.errors import CollectiveError, DataError, GPUHistError

RANK_TASK = "gpuhist-rank"  # the prefix of a rank's key

# How a rank ends. Each is its last message.
RankOutcome = Literal[
    "done",  # with its result
    "raised",  # with its exception
    "connect-failed",  # with the exception that names the cause
    "interrupted",  # with the reason, and the ranks that it no longer heard from
]
# Why Dask has run none of the tasks that a client waits for, for all of its timeout.
Stall = Literal[
    "no-workers",
    "worker-paused",  # about the worker, with the bytes that it uses and its limit
    "task-pinned",  # about the task, with the workers that it may run on
    "input-missing",  # about the worker that lacks it, if the task has one
]
MessageKind = (
    RankOutcome
    | Stall
    | Literal[
        # From a rank, while it runs
        "event",
        "warning",
        # From the coordinator
        "granted",  # with each worker's address and id
        "worker-lost",  # with the reason for its eviction, if it was evicted
        "workers-checked",  # the answer to the call `check_workers`
        "client-silent",
        # From the client itself
        "inputs-ready",
        "memory-enough",  # with the workers that were checked
        "memory-short",
        "inputs-released",  # the rows cannot be placed without computing partitions again
        "placed",  # with the workers in rank order, and whether an earlier fit's shards are used
        "shards-ready",
        "task-failed",  # with the exception
        "cluster-restarted",
        "scheduler-lost",
        "error",  # with an exception of the client's own, such as KeyboardInterrupt
        "tick",  # with the seconds since the last one
    ]
)


class Message(NamedTuple):
    kind: MessageKind
    subject: Any = None  # the rank, worker or task that it is about
    details: Any = None  # a rank's travel pickled, so that the scheduler passes them on unread


class RetryableError(CollectiveError):
    """The attempt failed for a reason that another one may not meet."""


class WorkerGone(RetryableError):
    """A worker has died or left, without having been evicted."""


class ShardMoved(RetryableError):
    """Dask moved the task's result, as it does to retire or rebalance, so the shard was dropped."""


class ReportLost(RetryableError):
    """A rank's task raises this if the coordinator did not get its outcome."""


def error_for(message: Message, timeout: float) -> GPUHistError:
    """The error that ends a wait, for a `Stall` or a lost scheduler."""
    kind, subject, details = message
    if kind == "no-workers":
        return CollectiveError(f"the cluster has had no running worker for {timeout:g} s")
    if kind == "worker-paused":
        used, limit = details
        usage = f": it uses {used:,} bytes of its {limit:,}" if limit else ""
        return CollectiveError(
            f"Dask has paused worker {subject} for {timeout:g} s, for want of memory{usage}; "
            "raise its memory limit or add workers"
        )
    if kind == "input-missing":
        where = f" to worker {subject}; check its links to the others" if subject else ""
        return RetryableError(f"for {2 * timeout:g} s Dask has not delivered a task's input{where}")
    if kind == "task-pinned":
        return DataError(
            f"task {subject} may run only on {', '.join(details)}, which the cluster has lacked "
            f"for {timeout:g} s; submit or persist the data with allow_other_workers=True"
        )
    return CollectiveError(
        f"the client is closed, or the scheduler is gone or silent for {timeout:g} s"
    )
