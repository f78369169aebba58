"""`allreduce` and `broadcast` for callbacks and custom functions, over the fit's own group."""

import enum
import functools
import pickle
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.collective.context import rank_context
from gpuhist_dist.errors import ParameterError

Shared = TypeVar("Shared")


class Op(enum.IntEnum):
    """How `allreduce` combines the ranks' arrays."""

    MAX = 0
    MIN = 1
    SUM = 2
    BITWISE_AND = 3
    BITWISE_OR = 4
    BITWISE_XOR = 5


FUNCTIONS = np.maximum, np.minimum, np.add, np.bitwise_and, np.bitwise_or, np.bitwise_xor


def allreduce(data: NDArray[Any], op: Op) -> NDArray[Any]:
    """Combine all ranks' arrays, in the order of the ranks. Every rank must make the call."""
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "biuf":
        raise TypeError("allreduce takes a NumPy array of numbers")
    parts = _exchange(f"allreduce {Op(op).name} of {data.dtype}{list(data.shape)}", data.tobytes())
    arrays = (np.frombuffer(part, data.dtype) for part in parts)
    return np.array(functools.reduce(FUNCTIONS[op], arrays)).reshape(data.shape)


def broadcast(data: Shared, root: int) -> Shared:
    """The `data` of rank `root`, which must pickle. Every rank must make the call."""
    context = rank_context.get()
    if root not in range(context.size):
        raise ParameterError(f"there is no rank {root!r} among {context.size}")
    sends = context.rank == root
    parts = _exchange(f"broadcast from {root}", pickle.dumps(data) if sends else b"")
    return data if sends else pickle.loads(parts[root])


def _exchange(call: str, payload: bytes) -> list[bytes]:
    """Each message names its call, so that ranks that are out of step fail."""
    header = f"{call}\n".encode()
    messages = rank_context.get().allgather(header + payload)
    for rank, message in enumerate(messages):
        if not message.startswith(header):
            raise ParameterError(
                f"rank {rank} did not join the {call}; all ranks must make the same calls"
            )
    return [message[len(header) :] for message in messages]
