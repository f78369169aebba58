"""Heartbeats between ranks, sent by a thread so that a busy rank is not taken for dead."""

import contextlib
import select
import socket
import ssl
import threading
import time

from gpuhist_dist.collective.abort import AbortSignal, Interrupted
from gpuhist_dist.collective.mesh import Peers
from gpuhist_dist.collective.transfer import ready

WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
BEATS_PER_TIMEOUT = 10


class Heartbeat:
    """Sets the abort signal when a peer's connection ends, or is silent for the timeout."""

    def __init__(self, links: dict[int, socket.socket], peers: Peers, abort: AbortSignal) -> None:
        self._links, self._peers, self._abort_signal = links, peers, abort
        self._stop, self._stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._run, name="gpuhist-heartbeat", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.send(b"\0")
        self._thread.join()  # it blocks only in a poll, which that byte ends
        for link in (self._stop, self._stopped, *self._links.values()):
            link.close()

    def _run(self) -> None:
        timeout = self._peers.timeout
        interval = min(timeout / BEATS_PER_TIMEOUT, 1.0)
        wanted = dict.fromkeys([self._stopped, *self._links.values()], select.POLLIN)
        heard = dict.fromkeys(self._links, 0.0)
        now, awake, next_beat = time.monotonic(), 0.0, 0.0
        while True:
            if self._stopped.fileno() in ready(wanted, max(next_beat - time.monotonic(), 0) * 1e3):
                return
            # `awake` leaves out time for which this process was suspended, as by Ctrl-Z.
            before, now = now, time.monotonic()
            awake += min(now - before, 2 * interval)
            for peer, link in list(self._links.items()):
                if link not in wanted:
                    continue
                try:
                    if _received_any(link):
                        heard[peer] = awake
                    if now >= next_beat:
                        with contextlib.suppress(*WOULD_BLOCK):
                            link.send(b"\0")
                except OSError:
                    del wanted[link]
                    self._abort_signal.set(Interrupted(f"{self._peers.name(peer)} is gone"))
            if now >= next_beat:
                next_beat = now + interval
            if awake - min(heard.values()) > timeout:
                self._report_silent(
                    tuple(peer for peer in heard if awake - heard[peer] > timeout / 2)
                )

    def _report_silent(self, silent: tuple[int, ...]) -> None:
        peers = self._peers
        message = (
            f"{peers.name(peers.rank)} heard nothing from "
            f"{', '.join(map(peers.name, silent))} for {peers.timeout:g} s"
        )
        self._abort_signal.set(Interrupted(message, silent))


def _received_any(link: socket.socket) -> bool:
    try:
        if not link.recv(4096):
            raise ConnectionResetError
    except WOULD_BLOCK:
        return False
    return True
