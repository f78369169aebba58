"""Sums over UCX, straight from the back end's buffers, on the device or on the host."""

import os
import time
from typing import Any

from ucxx._lib import libucxx
from ucxx._lib.arr import Array as UcxArray
from ucxx.exceptions import UCXError

from gpuhist_dist.backend import Array
from gpuhist_dist.collective.abort import Interrupted
from gpuhist_dist.collective.pairwise import sum_pairwise
from gpuhist_dist.collective.rdma import ucx_devices
from gpuhist_dist.collective.tcp import OverTcp, TcpGroup
from gpuhist_dist.errors import CollectiveError

SPIN_SECONDS = 0.002
SLEEP_SECONDS = 0.0002
CLOSE_NANOSECONDS = 200_000_000


class UcxGroup(OverTcp):
    """Each group makes its own UCX worker, which the rank's thread drives.

    Dask's cannot be used: it belongs to an event loop, and it outlives an attempt, so a message
    of a failed attempt could reach the next one.
    """

    def __init__(self, control: TcpGroup) -> None:
        super().__init__(control)
        self._worker: Any = None
        self._endpoints: dict[int, Any] = {}
        self._in_flight: list[tuple[int, Any, Any]] = []
        self._deadline: float | None = time.monotonic() + control.peers.timeout
        try:
            self._connect()
        except UCXError as error:
            self.close()
            raise self._connection_error(error) from None
        except BaseException:
            self.close()
            raise
        self._deadline = None

    def allreduce(self, buffer: Array) -> None:
        self._sum(buffer, everywhere=True)

    def reduce_scatter(self, buffer: Array) -> None:
        self._sum(buffer, everywhere=bool(buffer.size % self.size))

    def close(self) -> None:
        # UCX may write to a pending receive's buffer until the worker is gone.
        buffers = [buffer for _, _, buffer in self._in_flight]
        if self._in_flight:
            self._worker.cancel_inflight_requests()
        while self._endpoints:
            self._endpoints.popitem()[1].close_blocking(CLOSE_NANOSECONDS, 1)
        self._in_flight = []
        self._worker = None
        del buffers

    def _connect(self) -> None:
        interface = self.control.network.interface
        restrict = "UCX_NET_DEVICES" not in os.environ
        settings = {"NET_DEVICES": ucx_devices(interface)} if interface and restrict else {}
        # UCX looks for this thread's CUDA context as it starts; an allocation makes it current.
        first_sum = self.backend.zeros(self.size, "int64")
        self.backend.wait(self.check)
        context = libucxx.UCXContext(settings, (libucxx.Feature.TAG,))
        if self.backend.name == "cuda" and not context.cuda_support:
            raise self._connection_error(
                "this UCX has no CUDA transport; UCX_TLS must list cuda_copy"
            )
        self._worker = libucxx.UCXWorker(context)
        addresses = self.allgather(self._worker.address.tobytes())
        for peer in self.control.others:
            address = libucxx.UCXAddress.create_from_buffer(addresses[peer])
            self._endpoints[peer] = self._worker.create_endpoint_from_worker_address(address, True)
        self.allreduce(first_sum)

    def _sum(self, buffer: Array, everywhere: bool) -> None:
        if buffer.size:
            words, xp = buffer.reshape(-1), self.backend.xp
            sum_pairwise(words, self.rank, self.size, self._exchange, xp, everywhere=everywhere)

    def _exchange(self, outgoing: dict[int, Array], incoming: dict[int, Array]) -> None:
        # UCX knows nothing of our stream.
        self.backend.wait(self.check)
        self.progress.expect(sum(part.nbytes for part in outgoing.values()))
        self.progress.advance()
        # Messages of one sender arrive in order, so its rank serves as the tag.
        for peer, part in incoming.items():
            if part.size:
                request = self._worker.tag_recv(UcxArray(part), libucxx.UCXXTag(peer))
                self._in_flight.append((peer, request, part))
        for peer, part in outgoing.items():
            if part.size:
                try:
                    tag = libucxx.UCXXTag(self.rank)
                    request = self._endpoints[peer].tag_send(UcxArray(part), tag)
                except UCXError as error:
                    self._fail(peer, error)
                self._in_flight.append((peer, request, part))
        self._complete()
        self.progress.advance()

    def _complete(self) -> None:
        """Once connected, a slow peer is waited for: the heartbeats keep the deadlines."""
        active = time.monotonic()
        while self._in_flight:
            now = time.monotonic()
            if self._worker.progress_once():
                active = now
            elif now - active > SPIN_SECONDS:
                time.sleep(SLEEP_SECONDS)
            self._in_flight = [entry for entry in self._in_flight if not self._done(*entry[:2])]
            self.check()
            if self._deadline is not None and now > self._deadline:
                missing = sorted({peer for peer, _, _ in self._in_flight})
                raise self._connection_error(f"ranks {missing} did not answer")

    def _done(self, peer: int, request: Any) -> bool:
        if not request.completed:
            return False
        try:
            request.check_error()
        except UCXError as error:
            self._fail(peer, error)
        return True

    def _fail(self, peer: int, error: Exception) -> None:
        if self._deadline is not None:
            raise self._connection_error(error) from None
        self.abort.set(Interrupted(f"UCX lost {self.control.peers.name(peer)}: {error}"))
        self.check()

    def _connection_error(self, reason: object) -> CollectiveError:
        devices = os.environ.get("UCX_NET_DEVICES", self.control.network.interface or "all")
        return CollectiveError(
            f"UCX could not connect rank {self.rank} (devices {devices}): {reason}. Set "
            "UCX_NET_DEVICES and UCX_TLS on every worker to what they share, or use "
            "collective='tcp'"
        )
