"""The choices that the absolute and the pseudo-Huber loss make in each round: see robust.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.exact_sums import sum_value
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

MAX_NEWTON_RESIDUAL = 2.5
MAX_LOSS_GROWTH = 1.1


def choose_width(
    cpu: CpuLauncher,
    sums: Array,
    total_weight: float,
    slope: float,
    tests_tail: bool,
    states: Array,
) -> None:
    for output, (width, lowest) in enumerate(states.tolist()):
        root, loss = (sum_value(words) / total_weight for words in sums[output].tolist())
        typical = root * root
        grew = loss > max(MAX_LOSS_GROWTH * lowest, slope * slope / 100)
        heavy_tail = tests_tail and loss > 2 * slope * slope
        if width or grew or heavy_tail or typical > MAX_NEWTON_RESIDUAL * slope:
            width = max(typical, slope)
        states[output] = width, min(lowest, loss)


def follow_gradient(
    cpu: CpuLauncher, tree: TreeState, state: Array, slope: float, searches: Array
) -> None:
    eta = tree.params["eta"][0]
    if eta and not state["width"][0] > slope:
        near = np.flatnonzero((searches["total"] > 0) & (np.abs(searches["step"]) <= slope))
        searches["step"][near] = tree.nodes["value"][near].astype(np.float64) * slope / eta
