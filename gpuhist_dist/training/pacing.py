"""How many rounds are queued at once, and how far ahead of the callbacks."""

import collections
import time

from gpuhist_dist.collective.group import Group

# A window is the rounds queued together, which share an upload and a download. Progress and
# checkpoints lag by at most two windows, or two rounds if those take longer.
WINDOW_SECONDS = 0.1
MAX_WINDOW_ROUNDS = 64
LAST_WINDOW_ROUNDS = 8
# The share of a window's time that may go to rounds which early stopping then discards.
SPECULATION = 0.02


class Pacer:
    """All ranks make the same calls and get the same answers, which order their collectives.

    With `runs_ahead`, a second window is queued before the first is read, to keep a GPU busy.
    """

    def __init__(self, group: Group, max_rounds: int, runs_ahead: bool) -> None:
        self._group, self._max_rounds, self._runs_ahead = group, max_rounds, runs_ahead
        self._windows: collections.deque[int] = collections.deque()
        self._taken = 0  # of the oldest window's rounds
        self._size = self._affordable = 1
        self._began, self._finished = time.perf_counter(), 0

    @property
    def n_queued(self) -> int:
        return sum(self._windows) - self._taken

    def next_window(self, remaining: int, certain: int) -> int:
        """How many more rounds to queue now, if any.

        The fit has at most `remaining` unfinished rounds, and will need the first `certain`.
        """
        if len(self._windows) > self._runs_ahead:
            return 0
        if not self._runs_ahead:
            return min(self._size, remaining, certain)
        horizon = certain + max(1, int(SPECULATION * self._affordable))
        # Half the horizon leaves room for a second window. Towards the end of a fit windows shrink
        # too, since the GPU is idle while the host reads the last.
        half = -(-min(horizon, max(remaining, 2 * LAST_WINDOW_ROUNDS)) // 2)
        return max(0, min(self._size, half, min(horizon, remaining) - self.n_queued))

    def add_window(self, n_rounds: int) -> None:
        self._windows.append(n_rounds)

    def finish_round(self) -> None:
        self._taken += 1
        if self._taken < self._windows[0]:
            return
        self._finished += self._windows.popleft()
        self._taken = 0
        if self._max_rounds > 1:
            # By the whole fit's pace: the time between two windows says little of either.
            own = int(self._finished * WINDOW_SECONDS / (time.perf_counter() - self._began))
            self._affordable = min(self._group.gather_json(own))
            self._size = max(1, min(self._affordable, 8 * self._size, self._max_rounds))
