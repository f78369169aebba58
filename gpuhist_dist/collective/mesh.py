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
DATA, HEARTBEAT = CHANNELS = (0, 1)
MAGIC = b"gpuhist1"
GREETING = struct.Struct("<IB32s")  # rank, channel, proof
# Accepted connections that have yet to send a valid greeting. Beyond this, the oldest is dropped.
MAX_UNVERIFIED = 256
CONNECT_SECONDS = 1.0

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
    for port in network.ports:
        try:
            address, family = (network.host, port), _family(network.host)
            listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
            _avoid_bbr(listener)
            return listener
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise CollectiveError(f"cannot listen on {network.host}:{port}: {error}") from None
    raise CollectiveError(
        f"no port from {network.ports[0]} to {network.ports[-1]} is free on {network.host}; "
        "gpuhist.port-range needs one for each worker of a host"
    )


def _dial(address: Address) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        link = on_failure.enter_context(socket.socket(_family(address[0])))
        _avoid_bbr(link)
        link.settimeout(CONNECT_SECONDS)
        link.connect(address)
        on_failure.pop_all()
    return link


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _avoid_bbr(link: socket.socket) -> None:
    """Under BBR, a large sum among four ranks on a fast link can take ten times as long.

    Reno is the one alternative that Linux allows every user. A connection that has begun with BBR
    may stay paced, so this comes first; accepted sockets follow their listener.
    """
    with contextlib.suppress(AttributeError, OSError):  # not Linux, or a sandbox without the option
        option = socket.IPPROTO_TCP, socket.TCP_CONGESTION
        if link.getsockopt(*option, 16).startswith(b"bbr"):
            link.setsockopt(*option, b"reno")


@dataclass(frozen=True)
class Peers:
    """The ranks of one attempt, and which of them this is."""

    rank: int
    addresses: Sequence[Address]
    secret: bytes
    timeout: float

    def name(self, rank: int) -> str:
        host, port = self.addresses[rank]
        return f"rank {rank} ({host}:{port})"

    def proof(self, sender: int, receiver: int, channel: int) -> bytes:
        """Shows knowledge of the secret without sending it: another process may have the port."""
        return hmac.digest(self.secret, struct.pack("<IIB", sender, receiver, channel), "sha256")


def connect(listener: socket.socket, network: Network, peers: Peers, abort: AbortSignal) -> Links:
    """Connect to each lower rank, and accept a connection from each higher one."""
    with contextlib.ExitStack() as on_failure:
        connector = _Connector(listener, network, peers, abort)
        on_failure.callback(connector.close_all)
        links = connector.run()
        on_failure.pop_all()
    return links


class _Connector:
    """The connecting side sends MAGIC and a GREETING, and the accepting side answers with its own
    proof. All sockets advance together, so one that stalls holds up no other."""

    def __init__(
        self, listener: socket.socket, network: Network, peers: Peers, abort: AbortSignal
    ) -> None:
        self.listener, self.network, self.peers, self.abort = listener, network, peers, abort
        self.deadline = time.monotonic() + peers.timeout
        others = [peer for peer in range(len(peers.addresses)) if peer != peers.rank]
        self.missing = {(peer, channel) for peer in others for channel in CHANNELS}
        self.links: Links = {}
        self.handshakes: dict[Transfer, tuple[int, int]] = {}
        self.unverified: dict[Transfer, bytearray] = {}

    def run(self) -> Links:
        self.listener.setblocking(False)
        for peer, channel in sorted(self.missing):
            if peer < self.peers.rank:
                self._connect_to(peer, channel)
        while True:
            self._accept()
            wanted = self._read_greetings() | self._advance_handshakes()
            if not self.missing:
                break
            self._check(min(self.missing)[0], "no answer")
            ready(wanted | {self.listener: select.POLLIN})
        for caller in self.unverified:
            caller.link.close()
        return self.links

    def close_all(self) -> None:
        for link in (*self.links.values(), *(caller.link for caller in self.unverified)):
            link.close()

    def _check(self, peer: int, reason: object) -> None:
        self.abort.check()
        if time.monotonic() > self.deadline:
            raise self._unreachable(peer, f"{reason} in {self.peers.timeout:g} s")

    def _unreachable(self, peer: int, reason: object) -> CollectiveError:
        return CollectiveError(
            f"{self.peers.name(self.peers.rank)} could not connect with "
            f"{self.peers.name(peer)}: {reason}. Workers must reach each other: set Dask's "
            "gpuhist.interface to a network they share, or gpuhist.port-range to open ports"
        )

    def _connect_to(self, peer: int, channel: int) -> None:
        peers = self.peers
        while True:
            try:
                link = _dial(peers.addresses[peer])
                link = _prepared(link, self.network.client_tls, server_side=False)
                break
            except TimeoutError:
                self._check(peer, "no answer")
            except OSError as error:
                raise self._unreachable(peer, error) from None
        self.links[peer, channel] = link
        greeting = GREETING.pack(peers.rank, channel, peers.proof(peers.rank, peer, channel))
        answer = peers.proof(peer, peers.rank, channel)
        self.handshakes[Transfer(link, [MAGIC + greeting], answer)] = peer, channel

    def _accept(self) -> None:
        # A few at a time, so that a flood cannot push out a rank before its greeting is read.
        for _ in range(MAX_UNVERIFIED // 8):
            try:
                link = _prepared(self.listener.accept()[0], self.network.server_tls, True)
            except BlockingIOError:
                return
            except OSError:
                continue
            if len(self.unverified) >= MAX_UNVERIFIED + len(self.missing):
                self._drop(next(iter(self.unverified)))
            greeting = bytearray(GREETING.size)
            self.unverified[Transfer(link, (), MAGIC, memoryview(greeting))] = greeting

    def _drop(self, caller: Transfer) -> None:
        del self.unverified[caller]
        caller.link.close()

    def _read_greetings(self) -> dict[socket.socket, int]:
        return _advance(list(self.unverified), self._verify, lambda who, _: self._drop(who))

    def _verify(self, caller: Transfer) -> None:
        peers = self.peers
        peer, channel, proof = GREETING.unpack(self.unverified[caller])
        genuine = hmac.compare_digest(proof, peers.proof(peer, peers.rank, channel))
        if not genuine or (peer, channel) in self.links:
            self._drop(caller)
            return
        del self.unverified[caller]
        self.links[peer, channel] = caller.link
        answer = Transfer(caller.link, [peers.proof(peers.rank, peer, channel)])
        self.handshakes[answer] = peer, channel

    def _advance_handshakes(self) -> dict[socket.socket, int]:
        def refused(handshake: Transfer, error: Exception) -> None:
            reason = "it is not of this attempt" if isinstance(error, WrongHeader) else error
            raise self._unreachable(self.handshakes[handshake][0], reason) from None

        def done(handshake: Transfer) -> None:
            self.missing.remove(self.handshakes.pop(handshake))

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
