"""The arithmetic of one output of a vector leaf: output_gain.cuh, operation for operation."""

from typing import NamedTuple

from gpuhist_dist.backend.kernels.splits.gain_cpu import Record, best_score, leaf_weight, score_at
from gpuhist_dist.backend.runtime.cpu.jit import f32, helper


# Copies of records' fields. A loop that reads records is not vectorised.
class OutputPenalties(NamedTuple):
    reg_lambda: float
    reg_alpha: float


class OutputNode(NamedTuple):
    g: int
    h: int
    lower: float
    upper: float


@helper
def child_weights(
    scaled: Record, parent: Record, left_g: int, left_h: int, direction: int
) -> tuple[float, float]:
    low = leaf_weight(scaled, left_g, left_h, parent.lower, parent.upper)
    high = leaf_weight(scaled, parent.g - left_g, parent.h - left_h, parent.lower, parent.upper)
    if (direction > 0 and low > high) or (direction < 0 and low < high):
        two_leaves = OutputPenalties(scaled.reg_lambda * f32(2), scaled.reg_alpha * f32(2))
        low = high = leaf_weight(two_leaves, parent.g, parent.h, parent.lower, parent.upper)
    return low, high


@helper
def split_sums(
    scaled: Record, parent: Record, g: int, h: int, direction: int, left: Record, right: Record
) -> None:
    """Fill the children's records, given the left one's sums."""
    low, high = child_weights(scaled, parent, g, h, direction)
    middle = f32(0.5) * (low + high)
    left.g, left.h, right.g, right.h = g, h, parent.g - g, parent.h - h
    left.lower = middle if direction < 0 else parent.lower
    left.upper = middle if direction > 0 else parent.upper
    right.lower = middle if direction > 0 else parent.lower
    right.upper = middle if direction < 0 else parent.upper


@helper
def _unbounded_score(scaled: Record, g: int, h: int) -> float:
    return best_score(scaled, g, h) if h > 0 else f32(0)


@helper
def own_score(scaled: Record, bounded: bool, node: Record) -> float:
    if not bounded:
        return _unbounded_score(scaled, node.g, node.h)
    weight = leaf_weight(scaled, node.g, node.h, node.lower, node.upper)
    return score_at(scaled, node.g, node.h, weight)


@helper
def children_score(
    scaled: Record, bounded: bool, parent: Record, left_g: int, left_h: int, direction: int
) -> float:
    right_g, right_h = parent.g - left_g, parent.h - left_h
    if not bounded:
        return _unbounded_score(scaled, left_g, left_h) + _unbounded_score(scaled, right_g, right_h)
    low, high = child_weights(scaled, parent, left_g, left_h, direction)
    return score_at(scaled, left_g, left_h, low) + score_at(scaled, right_g, right_h, high)
