"""The numeric columns that stand for one categorical column, as tables by fold and category."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.encoding.codes import N_FOLDS
from gpuhist_dist.encoding.sums import CategorySums

ALL_FOLDS = N_FOLDS  # the table's row for all but training rows
MAX_LEVELS = 128
LEVEL_STRIDE = 256
MAX_ONE_HOT = 2
# Rows' worth of the prior that a category's mean is mixed with.
SMOOTHINGS = (1, 3, 10, 30, 100)


def derived_table(sums: CategorySums) -> NDArray[np.uint16]:
    """The derived values by [fold, slot, derived column].

    A training row reads the row of its fold, which was made from the other folds. A value is a
    rank, its *level*, plus an offset: derived column 2 holds 513, 514 and so on. So the threshold
    of a split also tells which derived column it is on.
    """
    # A column that is the same in all training rows is left out. Unique ids give only such columns.
    varying = [own for own in _level_tables(sums) if np.ptp(own[:N_FOLDS][sums.rows > 0])]
    table = np.empty((N_FOLDS + 1, sums.rows.shape[1], len(varying)), np.uint16)
    for index, levels in enumerate(varying):
        table[:, :, index] = index * LEVEL_STRIDE + 1 + levels
    return table


def _level_tables(sums: CategorySums) -> Iterator[NDArray[np.intp]]:
    counts = sums.rows.sum(axis=0)
    shape = N_FOLDS + 1, len(counts)
    seen = np.flatnonzero(counts)
    if len(seen) <= MAX_ONE_HOT:
        # The commonest category needs no column, and those never seen then go with it.
        for slot in np.delete(seen, counts[seen].argmax()):
            yield np.broadcast_to(np.arange(len(counts)) == slot, shape).astype(np.intp)
        return
    for residuals in sums.residuals:
        means = _smoothed_means(residuals, sums.weights)
        yield _levels(means, means[ALL_FOLDS], counts)
    yield np.broadcast_to(_levels(counts, counts, counts), shape)


def _smoothed_means(
    residuals: NDArray[np.float64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each category's mean without each fold, and over all folds. The prior is a mean of 0.

    The smoothing is the one with which the other folds predict a fold with least squared error.
    """
    other_residuals, other_weights = _without_each_fold(residuals), _without_each_fold(weights)

    def squared_error(smoothing: int) -> float:  # less the residuals' squares, which are constant
        means = other_residuals[:N_FOLDS] / (other_weights[:N_FOLDS] + smoothing)
        return float((means * (weights * means - 2 * residuals)).sum())

    return other_residuals / (other_weights + min(SMOOTHINGS, key=squared_error))


def _without_each_fold(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    total = sums.sum(axis=0)
    return np.vstack([total - sums, total])


def _levels(values: NDArray, by_slot: NDArray, counts: NDArray[np.int64]) -> NDArray[np.intp]:
    """Ranks values among bounds that lie between the categories', at quantiles of the rows."""
    distinct, positions = np.unique(by_slot[counts > 0], return_inverse=True)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > MAX_LEVELS:
        rows = np.bincount(positions, counts[counts > 0]).cumsum()
        quantiles = np.searchsorted(rows, rows[-1] * np.arange(1, MAX_LEVELS) / MAX_LEVELS)
        below = np.intersect1d(below, quantiles)
    return np.searchsorted((distinct[below] + distinct[below + 1]) / 2, values)
