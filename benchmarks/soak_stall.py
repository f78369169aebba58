"""A fault of the soak: a rank's sums are lost on their way, while its heartbeats arrive."""

import contextlib
import gc
import os
import socket
import threading
from typing import Any

import psutil

from gpuhist_dist.training.session import Session

CLOSE_SECONDS = 1.0  # after the rank has given up
finish_round = Session.finish_round


def stall_after_next_round() -> None:
    """Run on a worker. The rank's own thread does it, so that no socket is closed meanwhile."""

    def stalling(session: Session) -> Any:
        finished = finish_round(session)
        if session.group.size > 1:
            Session.finish_round = finish_round
            _stall(session.group)
        return finished

    Session.finish_round = stalling


def _stall(group: Any) -> None:
    """Each connection stays open under a new descriptor. The old one now leads nowhere."""
    over_tcp = not group.capturable
    descriptors = [link.fileno() for link in group._links.values()] if over_tcp else _of_nccl()
    kept = contextlib.ExitStack()
    for descriptor in descriptors:
        near, far = socket.socketpair()
        kept.enter_context(far)
        kept.callback(os.close, os.dup(descriptor))
        with near:
            near.setblocking(False)
            os.dup2(near.fileno(), descriptor)
    group.abort.on_set(threading.Timer(CLOSE_SECONDS, kept.close).start)


def _of_nccl() -> list[int]:
    """The connections to other processes that Python does not know of."""
    connections = psutil.Process().net_connections("tcp")
    known = {each.fileno() for each in gc.get_objects() if issubclass(type(each), socket.socket)}
    own = {(), *(each.laddr for each in connections)}
    return [each.fd for each in connections if each.fd not in known and each.raddr not in own]
