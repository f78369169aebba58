"""Heartbeats between ranks, sent by a thread so that a busy rank is not taken for dead."""

import contextlib
import select
import socket
import ssl
import struct
import threading
import time

from gpuhist_dist.collective.abort import ATTEMPT_OVER, AbortSignal, Interrupted
from gpuhist_dist.collective.mesh import Peers
from gpuhist_dist.collective.stalls import SumProgress
from gpuhist_dist.collective.transfer import ready

WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
BEATS_PER_TIMEOUT = 10
# Whether the sender has stopped, and its positions in `over_tcp` and `over_library`.
BEAT = struct.Struct("<?qq")


class _PeerBeats:
    """The heartbeats to and from one peer. A socket may take or give part of one."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link
        self.heard = 0.0
        self.stopped, self.positions = False, [0, 0]
        self._unsent = self._received = b""

    def send(self, beat: bytes) -> None:
        self._unsent = self._unsent or beat
        with contextlib.suppress(*WOULD_BLOCK):
            self._unsent = self._unsent[self.link.send(self._unsent) :]

    def receive(self, now: float) -> None:
        with contextlib.suppress(*WOULD_BLOCK):
            if not (received := self.link.recv(4096)):
                raise ConnectionResetError
            self.heard, self._received = now, self._received + received
        while len(self._received) >= BEAT.size:
            self.stopped, *self.positions = BEAT.unpack_from(self._received)
            self._received = self._received[BEAT.size :]


class Heartbeat:
    """Sets the abort signal when a peer's connection ends or is silent, or a sum has stalled."""

    def __init__(self, links: dict[int, socket.socket], peers: Peers, abort: AbortSignal) -> None:
        self.over_tcp, self.over_library = SumProgress(), SumProgress()  # NCCL or UCX
        self._beats = {peer: _PeerBeats(link) for peer, link in links.items()}
        self._peers, self._abort_signal = peers, abort
        self._wake, self._woken = socket.socketpair()
        self._stopped = self._closed = False
        self._all_stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpuhist-heartbeat", daemon=True)
        self._thread.start()

    def stop_all_ranks(self) -> None:
        """Set every peer's abort signal, and wait until each has called this too. The wait ends
        for a peer that is gone or silent for the timeout, and for all at `close`."""
        self._stopped = True
        with contextlib.suppress(OSError):  # it is closed already
            self._wake.send(b"\0")
        self._all_stopped.wait()

    def close(self) -> None:
        self._closed = True
        self._wake.send(b"\0")
        self._thread.join()  # it blocks only in a poll, which that byte ends
        self._all_stopped.set()
        for link in (self._wake, self._woken, *(each.link for each in self._beats.values())):
            link.close()

    def _run(self) -> None:
        interval = min(self._peers.timeout / BEATS_PER_TIMEOUT, 1.0)
        links = [self._woken, *(each.link for each in self._beats.values())]
        wanted = dict.fromkeys(links, select.POLLIN)
        now, awake, next_beat = time.monotonic(), 0.0, 0.0
        while not self._closed:
            if self._woken.fileno() in ready(wanted, max(next_beat - time.monotonic(), 0) * 1e3):
                self._woken.recv(16)
                next_beat = 0.0
            # `awake` leaves out time for which this process was suspended, as by Ctrl-Z.
            before, now = now, time.monotonic()
            awake += min(now - before, 2 * interval)
            beat = BEAT.pack(
                self._stopped, self.over_tcp.position[0], self.over_library.position[0]
            )
            for peer, beats in self._beats.items():
                if beats.link not in wanted:
                    continue
                try:
                    beats.receive(awake)
                    if now >= next_beat:
                        beats.send(beat)
                except OSError:
                    del wanted[beats.link]
                    self._abort_signal.set(Interrupted(f"{self._peers.name(peer)} is gone"))
            if now >= next_beat:
                next_beat = now + interval
            if error := self._expired(awake):
                self._abort_signal.set(error)
            if all(
                each.stopped or each.link not in wanted or awake - each.heard > self._peers.timeout
                for each in self._beats.values()
            ):
                self._all_stopped.set()

    def _expired(self, now: float) -> Interrupted | None:
        peers, timeout, beats = self._peers, self._peers.timeout, self._beats
        all_heard = min(each.heard for each in beats.values())
        if now - all_heard > timeout:
            silent = tuple(peer for peer in beats if now - beats[peer].heard > timeout / 2)
            message = (
                f"{peers.name(peers.rank)} heard nothing from "
                f"{', '.join(map(peers.name, silent))} for {timeout:g} s"
            )
            return Interrupted(message, silent)
        if any(each.stopped for each in beats.values()):
            return Interrupted(ATTEMPT_OVER)
        for index, progress in enumerate((self.over_tcp, self.over_library)):
            # This clock stops when a peer falls silent, so that the peer is named as the cause.
            if progress.overdue([b.positions[index] for b in beats.values()], all_heard, timeout):
                return Interrupted(
                    f"a sum that every rank has begun has stalled on {peers.name(peers.rank)} "
                    f"for {timeout:g} s"
                )
        return None
