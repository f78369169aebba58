"""Bytes moved over many non-blocking sockets at once, with or without TLS."""

import select
import socket
import ssl
from collections import deque
from collections.abc import Iterable

# How long a wait may go without checking the abort signal.
POLL_MILLISECONDS = 50


class WrongHeader(Exception):
    """The other side opened its message with something else than was expected."""


class Transfer:
    """What one socket has yet to send and to receive. A received message opens with `header`."""

    def __init__(
        self,
        link: socket.socket,
        outgoing: Iterable[bytes | memoryview] = (),
        header: bytes = b"",
        incoming: memoryview | None = None,
    ) -> None:
        self.link = link
        self._outgoing = deque(memoryview(part) for part in outgoing if len(part))
        self._header = header
        self._found = bytearray(len(header))
        self._incoming = deque(part for part in (memoryview(self._found), incoming) if part)

    def advance(self) -> int:
        """Do what can be done at once. Returns the poll events to wait for, or 0 when done."""
        return self._send() | self._receive()

    def _send(self) -> int:
        try:
            while self._outgoing:
                _consume(self._outgoing, self.link.send(self._outgoing[0]))
        except ssl.SSLWantReadError:
            return select.POLLIN
        except (BlockingIOError, ssl.SSLWantWriteError):
            return select.POLLOUT
        return 0

    def _receive(self) -> int:
        try:
            while self._incoming:
                count = self.link.recv_into(self._incoming[0])
                if not count:
                    raise ConnectionResetError("the connection was closed")
                if _consume(self._incoming, count) and self._header:
                    if self._found != self._header:
                        raise WrongHeader
                    self._header = b""
        except ssl.SSLWantWriteError:
            return select.POLLOUT
        except (BlockingIOError, ssl.SSLWantReadError):
            return select.POLLIN
        return 0


def _consume(parts: deque[memoryview], count: int) -> bool:
    """Drop bytes from the first part, and say whether that finished it."""
    rest = parts.popleft()[count:]
    if rest:
        parts.appendleft(rest)
    return not rest


def ready(wanted: dict[socket.socket, int], milliseconds: float = POLL_MILLISECONDS) -> set[int]:
    """The descriptors of the sockets on which a wanted event, or an error, occurs in that time."""
    poller = select.poll()
    for link, events in wanted.items():
        poller.register(link, events)
    return {descriptor for descriptor, _ in poller.poll(milliseconds)}
