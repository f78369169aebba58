"""Warnings from the tasks of a lazy collection, which may run long after the call that made it."""

import contextlib
import functools
import uuid
import warnings
from dataclasses import dataclass
from typing import Any, Self

from distributed import Client, get_worker

from gpuhist_dist.dask.cluster.tasks import warnings_to
from gpuhist_dist.errors import GPUHistWarning

# One for all clients, since the scheduler never forgets a topic.
TOPIC = "gpuhist-warnings"

_shown: set[tuple[str, str]] = set()  # calls and their messages


@dataclass(frozen=True)
class WarningRelay:
    """Gives each warning once, however many partitions meet it, and only to the calling client."""

    client: str
    call: str

    @classmethod
    def to(cls, client: Client) -> Self:
        client.subscribe_topic(TOPIC, functools.partial(_show, client.id))
        return cls(client.id, uuid.uuid4().hex)

    def forwarding(self) -> contextlib.AbstractContextManager[None]:
        """On a worker, sends the warnings given inside the block to the client."""
        return warnings_to(
            lambda text: get_worker().log_event(TOPIC, [self.client, self.call, text])
        )


def _show(this_client: str, event: tuple[float, Any]) -> None:
    _, (client, call, text) = event
    if client == this_client and (call, text) not in _shown:
        _shown.add((call, text))
        warnings.warn(text, GPUHistWarning, stacklevel=1)
