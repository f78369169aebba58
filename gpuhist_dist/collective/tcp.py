"""Ranks joined by plain or TLS sockets. Also the control channel under NCCL and UCX."""

import contextlib
import functools
import socket
import struct

import numpy as np

from gpuhist_dist.backend import Array, Backend, on_device
from gpuhist_dist.collective.abort import AbortSignal, Interrupted
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.heartbeat import Heartbeat
from gpuhist_dist.collective.mesh import DATA, HEARTBEAT, Network, Peers, connect
from gpuhist_dist.collective.pairwise import sum_pairwise
from gpuhist_dist.collective.transfer import Transfer, WrongHeader, ready
from gpuhist_dist.errors import CollectiveError

# Every message names its call and size, so that ranks out of step fail rather than hang or mix up.
HEADER = struct.Struct("<cQ")
ALLREDUCE, REDUCE_SCATTER, ALLGATHER, FINISH = b"A", b"R", b"G", b"F"


class TcpGroup(Group):
    def __init__(
        self,
        listener: socket.socket,
        network: Network,
        peers: Peers,
        abort: AbortSignal,
        backend: Backend,
    ) -> None:
        self.rank, self.size = peers.rank, len(peers.addresses)
        self.network, self.peers, self.abort, self.backend = network, peers, abort, backend
        self.others = [peer for peer in range(self.size) if peer != self.rank]
        with listener:
            links = connect(listener, network, peers, abort)
        self._links = {peer: links[peer, DATA] for peer in self.others}
        heartbeat_links = {peer: links[peer, HEARTBEAT] for peer in self.others}
        self.heartbeat = Heartbeat(heartbeat_links, peers, abort)

    def check(self) -> None:
        self.abort.check()

    def allreduce(self, buffer: Array) -> None:
        self._sum(buffer, ALLREDUCE)

    def reduce_scatter(self, buffer: Array) -> None:
        self._sum(buffer, ALLREDUCE if buffer.size % self.size else REDUCE_SCATTER)

    def allgather(self, payload: bytes) -> list[bytes]:
        header = HEADER.pack(ALLGATHER, 0)
        lengths = np.full((self.size, 1), len(payload), np.int64)
        outgoing = dict.fromkeys(self.others, lengths[self.rank])
        self._exchange(header, outgoing, {peer: lengths[peer] for peer in self.others})
        received = {peer: np.empty(lengths[peer], np.uint8) for peer in self.others}
        self._exchange(header, dict.fromkeys(self.others, payload), received)
        return [received[r].tobytes() if r in received else payload for r in range(self.size)]

    def finish(self) -> None:
        """Wait until every rank is done, so that none mistakes our closed sockets for a failure."""
        nothing = dict.fromkeys(self.others, b"")
        # A peer closes its sockets once it has heard from everyone, perhaps before this rank has.
        with contextlib.suppress(Interrupted):
            self._exchange(HEADER.pack(FINISH, 0), nothing, nothing)

    def close(self) -> None:
        self.heartbeat.close()
        for link in self._links.values():
            link.close()

    def _sum(self, buffer: Array, call: bytes) -> None:
        if not buffer.size:
            return
        host = self.backend.read(buffer, self.check) if on_device(buffer) else buffer
        exchange = functools.partial(self._exchange, HEADER.pack(call, host.size))
        words = host.reshape(-1)
        sum_pairwise(words, self.rank, self.size, exchange, np, everywhere=call == ALLREDUCE)
        if host is not buffer:
            self.backend.write(buffer, host)

    def _exchange(
        self, header: bytes, outgoing: dict[int, Array], incoming: dict[int, Array]
    ) -> None:
        self.check()
        pending = {
            peer: Transfer(self._links[peer], [header, _raw(part)], header, _raw(incoming[peer]))
            for peer, part in outgoing.items()
        }
        wanted: dict[socket.socket, int] = {}
        due, progress = list(pending), self.heartbeat.over_tcp
        progress.advance()
        while True:  # a slow peer is waited for; the heartbeats keep the deadlines
            for peer in due:
                link = self._links[peer]
                wanted[link] = self._advance(peer, pending[peer])
                if not wanted[link]:
                    del wanted[link], pending[peer]
            if not pending:
                progress.advance()
                return
            descriptors = ready(wanted)
            progress.activity += len(descriptors)
            self.check()
            due = [peer for peer in pending if self._links[peer].fileno() in descriptors]

    def _advance(self, peer: int, transfer: Transfer) -> int:
        try:
            return transfer.advance()
        except OSError:
            self.abort.set(Interrupted(f"{self.peers.name(peer)} is gone"))
        except WrongHeader:
            self.abort.set(
                CollectiveError(
                    f"ranks {self.rank} and {peer} are out of step: they made different "
                    "collective calls. A callback must decide alike on every rank"
                )
            )
        self.check()
        return 0


def _raw(part: Array) -> memoryview:
    return memoryview(part).cast("B") if len(part) else memoryview(b"")


class OverTcp(Group):
    """A group that has a faster way to sum, and leaves all else to a TCP group."""

    def __init__(self, control: TcpGroup) -> None:
        self.rank, self.size = control.rank, control.size
        self.control, self.backend, self.abort = control, control.backend, control.abort
        self.progress = control.heartbeat.over_library

    def allgather(self, payload: bytes) -> list[bytes]:
        return self.control.allgather(payload)

    def check(self) -> None:
        self.abort.check()
