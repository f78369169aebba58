"""What the client is told during an attempt, by the ranks, the coordinator and its own futures."""

from typing import Any, Literal

# How a rank ends. Each is its last message.
RankOutcome = Literal[
    "done",  # with its result
    "raised",  # with its exception
    "connect-failed",  # with the exception that names the cause
    "interrupted",  # with the reason, and the ranks that it no longer heard from
]
MessageKind = (
    RankOutcome
    | Literal[
        # From a rank, while it runs
        "event",
        "warning",
        # From the coordinator
        "granted",  # with each worker's address and id
        "worker-lost",  # with the reason
        "worker-paused",
        "workers-checked",  # the answer to the call `check_workers`
        "no-workers",
        "client-silent",
        # From the client's own event loop
        "inputs-ready",
        "ranks-returned",
        "future-failed",  # with the future
        "scheduler-lost",
    ]
)
# The kind, the rank or the worker's address that it is about, and the details. A rank's details are
# pickled, so that the scheduler passes them on unread.
Message = tuple[MessageKind, Any, Any]
