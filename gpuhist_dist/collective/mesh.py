"""Connecting every rank of one attempt to every other, and to nobody else."""

import contextlib
import errno
import hmac
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuhist_dist.collective.abort import AbortSignal
from gpuhist_dist.collective.transfer import Transfer, WrongHeader, ready
from gpuhist_dist.errors import CollectiveError

# Heartbeats have a connection of their own, so that they never queue behind a histogram.
DATA, PULSE = CHANNELS = (0, 1)
MAGIC = b"gpuhist1"
GREETING = struct.Struct("<IB32s")  # rank, channel, proof
# Callers that have not proved themselves, beyond which the oldest is dropped.
MAX_STRANGERS = 256
DIAL_SECONDS = 1.0

Address = tuple[str, int]
Links = dict[tuple[int, int], socket.socket]  # by peer and channel


@dataclass(frozen=True)
class Network:
    """Where a rank listens, and how it secures its connections."""

    host: str = "127.0.0.1"
    ports: Sequence[int] = (0,)  # 0 lets the system choose
    interface: str | None = None  # the one that NCCL and UCX should keep to as well
    server_tls: ssl.SSLContext | None = None
    client_tls: ssl.SSLContext | None = None


def listen(network: Network) -> socket.socket:
    family = socket.AF_INET6 if ":" in network.host else socket.AF_INET
    for port in network.ports:
        try:
            return socket.create_server(
                (network.host, port), family=family, backlog=socket.SOMAXCONN
            )
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise CollectiveError(f"cannot listen on {network.host}:{port}: {error}") from None
    raise CollectiveError(
        f"no port from {network.ports[0]} to {network.ports[-1]} is free on {network.host}; "
        "gpuhist.port-range needs one for each worker of a host"
    )


@dataclass(frozen=True)
class Peers:
    """Who takes part in an attempt."""

    rank: int
    addresses: Sequence[Address]
    secret: bytes
    timeout: float

    def name(self, rank: int) -> str:
        host, port = self.addresses[rank]
        return f"rank {rank} ({host}:{port})"

    def proof(self, speaker: int, hearer: int, channel: int) -> bytes:
        """Shows knowledge of the secret without giving it to whoever now has a stale port."""
        return hmac.digest(self.secret, struct.pack("<IIB", speaker, hearer, channel), "sha256")


def connect(listener: socket.socket, network: Network, roster: Peers, alarm: AbortSignal) -> Links:
    """Call the lower ranks and admit the higher ones."""
    with contextlib.ExitStack() as on_failure:
        meeting = _Meeting(listener, network, roster, alarm)
        on_failure.callback(meeting.abandon)
        links = meeting.hold()
        on_failure.pop_all()
    return links


class _Meeting:
    def __init__(
        self, listener: socket.socket, network: Network, roster: Peers, alarm: AbortSignal
    ) -> None:
        self.listener, self.network, self.roster, self.alarm = listener, network, roster, alarm
        self.deadline = time.monotonic() + roster.timeout
        peers = [peer for peer in range(len(roster.addresses)) if peer != roster.rank]
        self.absent = {(peer, channel) for peer in peers for channel in CHANNELS}
        self.links: Links = {}
        self.handshakes: dict[Transfer, tuple[int, int]] = {}
        self.strangers: dict[Transfer, bytearray] = {}

    def hold(self) -> Links:
        self.listener.setblocking(False)
        for peer, channel in sorted(self.absent):
            if peer < self.roster.rank:
                self._dial(peer, channel)
        while True:
            self._accept()
            wanted = self._hear_strangers() | self._shake_hands()
            if not self.absent:
                break
            self._check(min(self.absent)[0], "no answer")
            ready(wanted | {self.listener: select.POLLIN})
        for stranger in self.strangers:
            stranger.link.close()
        return self.links

    def abandon(self) -> None:
        for link in (*self.links.values(), *(stranger.link for stranger in self.strangers)):
            link.close()

    def _check(self, peer: int, reason: object) -> None:
        self.alarm.check()
        if time.monotonic() > self.deadline:
            raise self._unreachable(peer, f"{reason} in {self.roster.timeout:g} s")

    def _unreachable(self, peer: int, reason: object) -> CollectiveError:
        return CollectiveError(
            f"{self.roster.name(self.roster.rank)} could not connect with "
            f"{self.roster.name(peer)}: {reason}. Workers must reach each other: set Dask's "
            "gpuhist.interface to a network they share, or gpuhist.port-range to open ports"
        )

    def _dial(self, peer: int, channel: int) -> None:
        roster = self.roster
        while True:
            try:
                link = socket.create_connection(roster.addresses[peer], DIAL_SECONDS)
                link = _prepared(link, self.network.client_tls, server_side=False)
                break
            except TimeoutError:
                self._check(peer, "no answer")
            except OSError as error:
                raise self._unreachable(peer, error) from None
        self.links[peer, channel] = link
        greeting = GREETING.pack(roster.rank, channel, roster.proof(roster.rank, peer, channel))
        answer = roster.proof(peer, roster.rank, channel)
        self.handshakes[Transfer(link, [MAGIC + greeting], answer)] = peer, channel

    def _accept(self) -> None:
        # A few at a time, so that a flood cannot push a rank out before it has been heard.
        for _ in range(MAX_STRANGERS // 8):
            try:
                link = _prepared(self.listener.accept()[0], self.network.server_tls, True)
            except BlockingIOError:
                return
            except OSError:
                continue
            if len(self.strangers) >= MAX_STRANGERS + len(self.absent):
                self._dismiss(next(iter(self.strangers)))
            greeting = bytearray(GREETING.size)
            self.strangers[Transfer(link, (), MAGIC, memoryview(greeting))] = greeting

    def _dismiss(self, stranger: Transfer) -> None:
        del self.strangers[stranger]
        stranger.link.close()

    def _hear_strangers(self) -> dict[socket.socket, int]:
        return _advance(list(self.strangers), self._judge, lambda who, _: self._dismiss(who))

    def _judge(self, stranger: Transfer) -> None:
        roster = self.roster
        peer, channel, proof = GREETING.unpack(self.strangers[stranger])
        genuine = hmac.compare_digest(proof, roster.proof(peer, roster.rank, channel))
        if not genuine or (peer, channel) in self.links:
            self._dismiss(stranger)
            return
        del self.strangers[stranger]
        self.links[peer, channel] = stranger.link
        answer = Transfer(stranger.link, [roster.proof(roster.rank, peer, channel)])
        self.handshakes[answer] = peer, channel

    def _shake_hands(self) -> dict[socket.socket, int]:
        def refused(handshake: Transfer, error: Exception) -> None:
            reason = "it is not of this attempt" if isinstance(error, WrongHeader) else error
            raise self._unreachable(self.handshakes[handshake][0], reason) from None

        def done(handshake: Transfer) -> None:
            self.absent.remove(self.handshakes.pop(handshake))

        return _advance(list(self.handshakes), done, refused)


def _advance(
    transfers: list[Transfer],
    done: Callable[[Transfer], None],
    failed: Callable[[Transfer, Exception], None],
) -> dict[socket.socket, int]:
    wanted = {}
    for transfer in transfers:
        try:
            events = transfer.advance()
        except (OSError, WrongHeader) as error:
            failed(transfer, error)
            continue
        if events:
            wanted[transfer.link] = events
        else:
            done(transfer)
    return wanted


def _prepared(link: socket.socket, tls: ssl.SSLContext | None, server_side: bool) -> socket.socket:
    link.setblocking(False)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if tls is None:
        return link
    # The TLS handshake then happens within the first send or receive, without blocking.
    return tls.wrap_socket(link, server_side=server_side, do_handshake_on_connect=False)
