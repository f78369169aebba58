"""Finds the pairs of columns whose joint effect matters, such as a shop's on one day of the week.

A split can test only one column. So a pair becomes several statistics of its column of many
categories, each taken over the rows of one group of the other column, its *condition*. A tree can
then split on the day, and below that on "the shop's effect on Sundays".
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.encoding.additive import AdditiveModel
from gpuhist_dist.encoding.codes import slots_of
from gpuhist_dist.encoding.groupings import ByCategory, ByValue, Grouping
from gpuhist_dist.encoding.sample import Floats, RowSample

# Trees find the interactions of fewer categories unaided, and more are too rare in the sample.
MIN_CATEGORIES, MAX_CODES = 9, 20_000
MAX_FEATURES, MAX_CONDITIONS = 8, 24  # that are tried
CATEGORICAL_GROUPS, NUMERIC_GROUPS = 8, 4
MIN_GROUP_SHARE = 0.02
SMOOTHINGS = (1, 4, 16, 64)
# A pair must explain this share of the squared error, and as much as this many rows have.
MIN_GAIN, MIN_GAIN_IN_ROWS = 0.002, 12
MAX_COLUMNS = 24  # for all pairs together


class Pair(NamedTuple):
    feature: int
    condition: Grouping
    groups: list[int]  # those large enough for a statistic
    statistic: int
    smoothing: int


def choose_pairs(
    sample: RowSample, models: list[AdditiveModel], n_codes: dict[int, int]
) -> list[Pair]:
    slots = {k: slots_of(sample.columns[k], count) for k, count in n_codes.items()}
    counts = {k: np.bincount(slots[k], minlength=n_codes[k] + 2) for k in slots}
    eligible = {
        feature
        for feature, own in counts.items()
        if np.count_nonzero(own > 1) >= MIN_CATEGORIES and n_codes[feature] <= MAX_CODES
    }
    least = MIN_GROUP_SHARE * len(sample.weights)

    def grouping(feature: int) -> Grouping:
        if feature not in counts:
            return ByValue.at_quantiles(feature, sample.columns[feature], NUMERIC_GROUPS)
        common = min(CATEGORICAL_GROUPS, int((counts[feature] >= least).sum()))
        return ByCategory.commonest(feature, counts[feature], common)

    def candidates() -> Iterator[tuple[float, Pair]]:
        for statistic, model in enumerate(models if eligible else ()):
            features = [k for k in model.by_importance if k in eligible][:MAX_FEATURES]
            alone = {k: _MainEffect(slots[k], model.adjusted, sample.weights) for k in features}
            for condition in map(grouping, model.by_importance[:MAX_CONDITIONS]):
                rows = condition.groups(sample.columns[condition.feature])
                groups = np.flatnonzero(np.bincount(rows) >= least).tolist()
                for feature in features if len(groups) > 1 else ():
                    if feature != condition.feature:
                        gain, smoothing = alone[feature].gain_from(rows, condition.n_groups)
                        yield gain, Pair(feature, condition, groups, statistic, smoothing)

    chosen, room = [], MAX_COLUMNS
    for gain, pair in sorted(candidates(), key=lambda found: -found[0]):
        enough = gain >= max(MIN_GAIN, MIN_GAIN_IN_ROWS / len(sample.weights))
        if enough and len(pair.groups) <= room:
            chosen.append(pair)
            room -= len(pair.groups)
    return chosen


class _MainEffect:
    """Predicts each row of the sample from the other rows of its category."""

    def __init__(self, slots: NDArray[np.int64], residuals: Floats, weights: Floats) -> None:
        self._slots, self._residuals, self._weights = slots, residuals, weights
        sums, weight = self._of_others(slots)
        self._effects = sums / (weight + _best_smoothing(sums, weight, residuals, weights)[1])
        self._left = residuals - weights * self._effects
        self._error = float((self._left * self._left / weights).sum())

    def gain_from(self, groups: NDArray[np.int64], n_groups: int) -> tuple[float, int]:
        """The share of the squared error that an effect for each category and group removes."""
        sums, weight = self._of_others(self._slots * n_groups + groups)
        sums -= weight * self._effects
        gain, smoothing = _best_smoothing(sums, weight, self._left, self._weights)
        return gain / self._error if self._error else 0.0, smoothing

    def _of_others(self, keys: NDArray[np.int64]) -> tuple[Floats, Floats]:
        sums, weight = (
            np.bincount(keys, own)[keys] - own for own in (self._residuals, self._weights)
        )
        return sums, weight


def _best_smoothing(
    sums: Floats, weight: Floats, residuals: Floats, weights: Floats
) -> tuple[float, int]:
    """The most that smoothed means of the other rows lower the squared error, and the smoothing."""

    def gain(smoothing: int) -> float:
        means = sums / (weight + smoothing)
        return float((means * (2 * residuals - weights * means)).sum())

    return max((gain(smoothing), smoothing) for smoothing in SMOOTHINGS)
