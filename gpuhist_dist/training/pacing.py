"""How many rounds are queued at once, and how far ahead of the callbacks."""

import collections
import time

from gpuhist_dist.collective.group import Group

# A batch of rounds shares the host's costs of planning and converting trees. Ctrl-C and
# checkpoints wait for at most two batches, or two rounds if those take longer.
BATCH_SECONDS = 0.1
MAX_BATCH_ROUNDS = 64
LAST_BATCH_ROUNDS = 8
# The share of a batch's time that may go to rounds which early stopping then discards.
SPECULATION = 0.02


class Pacer:
    """All ranks make the same calls and get the same answers, which order their collectives.

    With `runs_ahead`, a second batch is queued before the first is read, so that a GPU never idles.
    """

    def __init__(self, group: Group, max_rounds: int, runs_ahead: bool) -> None:
        self._group, self._max_rounds, self._runs_ahead = group, max_rounds, runs_ahead
        self._batches: collections.deque[int] = collections.deque()
        self._taken = 0  # of the oldest batch's rounds
        self._size = self._affordable = 1
        self._began, self._finished = time.perf_counter(), 0

    @property
    def n_queued(self) -> int:
        return sum(self._batches) - self._taken

    def next_batch(self, remaining: int, certain: int) -> int:
        """How many more rounds to queue now, if any.

        The fit has at most `remaining` unfinished rounds, and will need the first `certain`.
        """
        if len(self._batches) > self._runs_ahead:
            return 0
        if not self._runs_ahead:
            return min(self._size, remaining, certain)
        window = certain + max(1, int(SPECULATION * self._affordable))
        # Half the window leaves room for a second batch. Towards the end of a fit batches shrink
        # too, since the GPU is idle while the host reads the last.
        half = -(-min(window, max(remaining, 2 * LAST_BATCH_ROUNDS)) // 2)
        return max(0, min(self._size, half, min(window, remaining) - self.n_queued))

    def add_batch(self, n_rounds: int) -> None:
        self._batches.append(n_rounds)

    def finish_round(self) -> None:
        self._taken += 1
        if self._taken < self._batches[0]:
            return
        self._finished += self._batches.popleft()
        self._taken = 0
        if self._max_rounds > 1:
            # By the whole fit's pace: the time between two batches says little of either.
            own = int(self._finished * BATCH_SECONDS / (time.perf_counter() - self._began))
            self._affordable = min(self._group.gather_json(own))
            self._size = max(1, min(self._affordable, 8 * self._size, self._max_rounds))
