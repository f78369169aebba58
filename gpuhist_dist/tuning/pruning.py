"""When a trial is too weak to go on.

A trial is compared only with those whose numbers are well below its own, and is afterwards cut
back to the first round at which it was too weak. So it makes no difference how many run at once.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpuhist_dist.tuning.trial import Trials

LAG = 8  # trial 20 is compared with trials 0 to 12, and trials 1 to 8 with trial 0
# A trial is expected to gain at most this many times what the latter half of its rounds gained.
OPTIMISM = 2


def loss_to_beat(number: int, trials: Trials) -> tuple[float, bool]:
    """The best loss of the trials that this one is compared with, and whether it can still fall."""
    rivals = [trials.get(other) for other in range(max(number - LAG + 1, min(number, 1)))]
    final = [trial.loss for trial in rivals if trial and trial.settled]
    return min(final, default=math.inf), len(final) < len(rivals)


def pruned_after(losses: Sequence[float], to_beat: float, patience: int) -> int | None:
    """The number of rounds after which these losses first had no hope of `to_beat`."""
    best = np.minimum.accumulate(losses) if len(losses) else losses
    for rounds in range(2 * patience, len(losses), patience):
        now, before = best[rounds - 1], best[rounds // 2 - 1]
        if now - OPTIMISM * (before - now) > to_beat:
            return rounds
    return None
