"""The arithmetic of leaves and splits, in fixed-point units: gain.cuh, operation for operation."""

from typing import Any

import numpy as np

from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cpu.jit import f32, float_bits, helper, i64

Record = Any  # one element of an array of records


@helper
def fixed_point(g: float, h: float, g_scale: float, h_scale: float) -> tuple[int, int]:
    whole_h = i64(np.rint(h * h_scale))
    return i64(np.rint(g * g_scale)), max(whole_h, 1) if h > 0 else whole_h


@helper
def soft_threshold(g: float, alpha: float) -> float:
    return max(g - alpha, f32(0)) + min(g + alpha, f32(0))


@helper
def leaf_weight(scaled: Record, g: int, h: int, lower: float, upper: float) -> float:
    weight = (
        -soft_threshold(f32(g), scaled.reg_alpha) / (f32(h) + scaled.reg_lambda)
        if h > 0
        else f32(0)
    )
    return lower if weight < lower else upper if weight > upper else weight


@helper
def best_score(scaled: Record, g: int, h: int) -> float:
    kept = soft_threshold(f32(g), scaled.reg_alpha)
    return kept * kept / (f32(h) + scaled.reg_lambda)


@helper
def score_at(scaled: Record, g: int, h: int, weight: float) -> float:
    linear = f32(g) * weight + scaled.reg_alpha * abs(weight)
    return -(f32(2) * linear + (f32(h) + scaled.reg_lambda) * weight * weight)


@helper
def split_gain(scaled: Record, parent: Record, left_g: int, left_h: int, direction: int) -> float:
    """0 for an illegal split."""
    right_g, right_h = parent.g - left_g, parent.h - left_h
    if left_h < scaled.min_h or right_h < scaled.min_h:
        return f32(0)
    if not scaled.bounded:
        children = best_score(scaled, left_g, left_h) + best_score(scaled, right_g, right_h)
        return children - parent.score
    low = leaf_weight(scaled, left_g, left_h, parent.lower, parent.upper)
    high = leaf_weight(scaled, right_g, right_h, parent.lower, parent.upper)
    if (direction > 0 and low > high) or (direction < 0 and low < high):
        return f32(0)
    children = score_at(scaled, left_g, left_h, low) + score_at(scaled, right_g, right_h, high)
    return children - parent.score


@helper
def candidate_key(gain: float, missing_left: int, position: int) -> int:
    return i64(float_bits(gain)) << 32 | (position if missing_left else 0xFFFFFFFF - position)


@helper
def keep_if_better(
    best: Record, gain: float, missing_left: int, position: int, g: int, h: int
) -> bool:
    """Put a candidate in `best` if it beats the one there, which is of the same feature."""
    if not (gain > 0 and gain >= best.gain):
        return False
    held = candidate_key(best.gain, i64(best.missing_left), i64(best.bin))
    if candidate_key(gain, missing_left, position) < held:
        return False
    best.gain, best.missing_left, best.bin = gain, missing_left, position
    best.left_g, best.left_h = g, h
    return True


@helper
def clear_split(split: Record, feature: int) -> None:
    split.left_g, split.left_h, split.gain, split.feature = 0, 0, 0, feature
    split.bin, split.missing_left, split.threshold, split.n_categories = 0, 0, 0, 0


@helper
def beats(a: Record, b: Record) -> bool:
    if a.gain != b.gain:
        return a.gain > b.gain
    if a.feature != b.feature:
        return a.feature < b.feature
    first = candidate_key(f32(0), i64(a.missing_left), i64(a.bin))
    return first > candidate_key(f32(0), i64(b.missing_left), i64(b.bin))


@helper
def may_use(tree: TreeState, item: int, feature: int) -> bool:
    return not len(tree.allowed) or tree.allowed[item * tree.n_features + feature] != 0


@helper
def set_sums(scaled: Record, node: Record, g: int, h: int) -> None:
    """Set the weight and score too, for which `lower` and `upper` must be set."""
    node.g, node.h = g, h
    node.weight = leaf_weight(scaled, g, h, node.lower, node.upper)
    if scaled.bounded:
        node.score = score_at(scaled, g, h, node.weight)
    else:
        node.score = best_score(scaled, g, h) if h > 0 else f32(0)
