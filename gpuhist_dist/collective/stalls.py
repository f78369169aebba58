"""Tells a sum that has stalled from one that waits for a slow rank.

Heartbeats show that the ranks live, but not that the links which carry their sums do. A rank may
take any time to reach a sum. Once all have begun it, only the transfer is left, and that has a
deadline.
"""

import numpy as np

# NCCL and UCX show nothing of a transfer until it ends, so it gets the time that this rate needs.
MIN_BYTES_PER_SECOND = 1e6


class SumProgress:
    """How far a rank is in its calls over one kind of link. All ranks make the same calls."""

    def __init__(self) -> None:
        # Goes up as a call begins, and again as it ends, so 5 means within the third call. It is
        # an array because under NCCL the GPU counts.
        self.position = np.zeros(1, np.int64)
        self.activity = 0  # changes whenever bytes are seen to move
        self._transfer_seconds = self._since = 0.0
        self._last: tuple[int, int] | None = None

    def expect(self, n_bytes: int) -> None:
        """From now on, a call may move this many bytes with no `activity`."""
        self._transfer_seconds = max(self._transfer_seconds, n_bytes / MIN_BYTES_PER_SECOND)

    def advance(self) -> None:
        self.position[0] += 1

    def overdue(self, peer_positions: list[int], now: float, timeout: float) -> bool:
        """Whether a call that every rank has begun has stood still for too long. Poll it."""
        position = int(self.position[0])
        begun_by_all = position % 2 == 1 and position <= min(peer_positions)
        state = (position, self.activity) if begun_by_all else None
        if state is None or state != self._last:
            self._last, self._since = state, now
        return now - self._since > timeout + self._transfer_seconds
