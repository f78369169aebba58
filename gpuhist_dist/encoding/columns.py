"""The numeric columns that stand for one categorical column, as tables by fold and category."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.encoding.codes import N_FOLDS
from gpuhist_dist.encoding.pairs import Pair
from gpuhist_dist.encoding.sample import Floats
from gpuhist_dist.encoding.sums import CategorySums

ALL_FOLDS = N_FOLDS  # the table's row for all but training rows
MAX_LEVELS, PAIR_LEVELS = 128, 8
LEVEL_STRIDE = 256
MAX_ONE_HOT = 2
# Rows' worth of the prior that a category's mean is mixed with.
SMOOTHINGS = (1, 3, 10, 30, 100)
# A column of more categories gets a statistic only if that predicts held-out folds.
MAX_UNTESTED, MIN_GAIN = 256, 4
FEW_ROWS, MIN_RARE_SHARE = 4, 0.02


def derived_table(
    sums: CategorySums, effects: list[Floats], pairs: list[tuple[Pair, CategorySums]]
) -> NDArray[np.uint16]:
    """The derived values by [fold, slot, derived column].

    A training row reads the row of its fold, which was made from the other folds. A value is a
    rank, its *level*, plus an offset: derived column 2 holds 513, 514 and so on. So the threshold
    of a split also tells which derived column it is on.
    """
    shape = N_FOLDS + 1, sums.rows.shape[1]
    tables = (np.broadcast_to(own, shape) for own in _level_tables(sums, effects, pairs))
    # A column that is the same in all training rows is left out. Unique ids give only such columns.
    varying = [own for own in tables if np.ptp(own[:N_FOLDS][sums.rows > 0])]
    table = np.empty((*shape, len(varying)), np.uint16)
    for index, levels in enumerate(varying):
        table[:, :, index] = index * LEVEL_STRIDE + 1 + levels
    return table


def _level_tables(
    sums: CategorySums, effects: list[Floats], pairs: list[tuple[Pair, CategorySums]]
) -> Iterator[NDArray[np.intp]]:
    """Each is by [fold, slot], or by slot if it needs no cross-fitting."""
    counts = sums.rows.sum(axis=0)
    seen, slots = np.flatnonzero(counts), np.arange(len(counts))
    if len(seen) <= MAX_ONE_HOT:
        # The commonest category needs no column, and those never seen then go with it.
        for slot in np.delete(seen, counts[seen].argmax()):
            yield (slots == slot).astype(np.intp)
        return
    useful = len(seen) <= MAX_UNTESTED
    for residuals in sums.residuals:
        means, gain = _smoothed_means(residuals, sums.weights)
        if gain > MIN_GAIN or len(seen) <= MAX_UNTESTED:
            useful = True
            yield _levels(means, counts)
    for effect in effects:
        yield _levels(effect, counts)
    for pair, joint in pairs:
        for departures in _departures(pair, joint):
            yield _levels(departures, counts, PAIR_LEVELS)
    yield _levels(counts, counts)
    if useful:
        # Names that sort together often belong together, and this tells apart equal statistics.
        middle = np.searchsorted(counts.cumsum(), counts.sum() / 2)
        yield _levels(np.where(counts > 1, slots, middle), counts)
        if counts[counts <= FEW_ROWS].sum() > MIN_RARE_SHARE * counts.sum():
            yield np.minimum(_without_each_fold(sums.rows), FEW_ROWS)  # how far to trust a mean


def _smoothed_means(residuals: Floats, weights: Floats) -> tuple[Floats, float]:
    """Each category's mean without each fold, and over all folds. The prior is a mean of 0.

    The smoothing is the one with which the other folds predict a fold with least squared error.
    Also returns the error that this saves, in units of what is left to chance in one mean.
    """
    other_residuals, other_weights = _without_each_fold(residuals), _without_each_fold(weights)
    filled = weights > 0
    sums, weight = other_residuals[:N_FOLDS][filled], other_weights[:N_FOLDS][filled]
    own_sums, own_weight = residuals[filled], weights[filled]

    def gain(smoothing: int) -> float:
        means = sums / (weight + smoothing)
        return float((means * (2 * own_sums - own_weight * means)).sum())

    best, smoothing = max((gain(smoothing), smoothing) for smoothing in SMOOTHINGS)
    spread = float((own_sums * own_sums / own_weight).mean())
    return other_residuals / (other_weights + smoothing), best / spread if spread else 0.0


def _departures(pair: Pair, joint: CategorySums) -> Iterator[Floats]:
    """For each group of the condition, how far a category's mean in it is from its own mean."""
    (residuals,) = joint.residuals
    means = _smoothed_means(residuals.sum(axis=2), joint.weights.sum(axis=2))[0]
    for group in pair.groups:
        weights = _without_each_fold(joint.weights[..., group])
        sums = _without_each_fold(residuals[..., group])
        yield (sums - weights * means) / (weights + pair.smoothing)


def _without_each_fold(sums: NDArray[Any]) -> NDArray[Any]:
    total = sums.sum(axis=0)
    return np.vstack([total - sums, total])


def _levels(
    values: NDArray[Any], counts: NDArray[np.int64], n_levels: int = MAX_LEVELS
) -> NDArray[np.intp]:
    """Ranks values among bounds that lie between the categories', at quantiles of the rows."""
    by_slot = values if values.ndim == 1 else values[ALL_FOLDS]
    distinct, positions = np.unique(by_slot[counts > 0], return_inverse=True)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > n_levels:
        rows = np.bincount(positions, counts[counts > 0]).cumsum()
        quantiles = np.searchsorted(rows, rows[-1] * np.arange(1, n_levels) / n_levels)
        below = np.intersect1d(below, quantiles)
    return np.searchsorted((distinct[below] + distinct[below + 1]) / 2, values)
