"""Signs of life between ranks, given by a thread so that a busy rank is not taken for dead."""

import contextlib
import select
import socket
import ssl
import threading
import time

from gpuhist_dist.collective.abort import AbortSignal, Interrupted
from gpuhist_dist.collective.mesh import Peers
from gpuhist_dist.collective.transfer import ready

NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
BEATS_PER_TIMEOUT = 10


class Heartbeat:
    """Trips the alarm when a peer's connection ends, or is silent for the roster's timeout."""

    def __init__(self, links: dict[int, socket.socket], roster: Peers, alarm: AbortSignal) -> None:
        self._links, self._roster, self._alarm = links, roster, alarm
        self._stop, self._stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._run, name="gpuhist-heartbeat", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.send(b"\0")
        self._thread.join()
        for link in (self._stop, self._stopped, *self._links.values()):
            link.close()

    def _run(self) -> None:
        timeout = self._roster.timeout
        interval = min(timeout / BEATS_PER_TIMEOUT, 1.0)
        wanted = dict.fromkeys([self._stopped, *self._links.values()], select.POLLIN)
        heard = dict.fromkeys(self._links, 0.0)
        now, awake, next_beat = time.monotonic(), 0.0, 0.0
        while True:
            if self._stopped.fileno() in ready(wanted, max(next_beat - time.monotonic(), 0) * 1e3):
                return
            # Time that this process spends stopped is no peer's silence: all may have been paused.
            before, now = now, time.monotonic()
            awake += min(now - before, 2 * interval)
            for peer, link in list(self._links.items()):
                if link not in wanted:
                    continue
                try:
                    if _listen(link):
                        heard[peer] = awake
                    if now >= next_beat:
                        with contextlib.suppress(*NOT_YET):
                            link.send(b"\0")
                except OSError:
                    del wanted[link]
                    self._alarm.trip(Interrupted(f"{self._roster.name(peer)} is gone"))
            if now >= next_beat:
                next_beat = now + interval
            if awake - min(heard.values()) > timeout:
                self._accuse(tuple(peer for peer in heard if awake - heard[peer] > timeout / 2))

    def _accuse(self, silent: tuple[int, ...]) -> None:
        roster = self._roster
        message = (
            f"{roster.name(roster.rank)} heard nothing from "
            f"{', '.join(map(roster.name, silent))} for {roster.timeout:g} s"
        )
        self._alarm.trip(Interrupted(message, silent))


def _listen(link: socket.socket) -> bool:
    try:
        if not link.recv(4096):
            raise ConnectionResetError
    except NOT_YET:
        return False
    return True
