"""The running thread's rank, for callbacks and custom functions to ask about."""

import socket
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple


def print_now(line: str) -> None:
    print(line, flush=True)


class RankContext(NamedTuple):
    rank: int = 0
    size: int = 1
    log: Callable[[str], None] = print_now  # how a line of text reaches the user from here
    allgather: Callable[[bytes], list[bytes]] = lambda payload: [payload]


rank_context = ContextVar("rank_context", default=RankContext())  # noqa: B039  (a tuple is immutable)


def get_rank() -> int:
    return rank_context.get().rank


def get_world_size() -> int:
    return rank_context.get().size


def is_distributed() -> bool:
    return get_world_size() > 1


def get_processor_name() -> str:
    return socket.gethostname()


def communicator_print(msg: object) -> None:
    """Add a line to the training log. On a cluster the client prints rank 0's."""
    rank_context.get().log(str(msg).strip())
