"""Ways to divide the rows into a few groups by one column."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.encoding.codes import slots_of


class ByValue(NamedTuple):
    """A group for each range between the thresholds, and a last one for missing."""

    feature: int
    thresholds: NDArray[np.float32]

    @classmethod
    def at_quantiles(cls, feature: int, column: NDArray[np.float32], count: int) -> "ByValue":
        values = np.sort(column[~np.isnan(column)])
        lowest = np.unique(values)
        if len(lowest) > count:
            lowest = np.unique(values[np.arange(count) * len(values) // count])
        return cls(feature, lowest[1:])

    @property
    def n_groups(self) -> int:
        return len(self.thresholds) + 2

    def groups(self, cells: Array) -> Array:
        xp = array_module(cells)
        # Infinity keeps the array from being empty, and only NaN sorts after it.
        return xp.searchsorted(
            xp.asarray(np.append(self.thresholds, np.float32(np.inf))), cells, "right"
        )


class ByCategory(NamedTuple):
    feature: int
    of_slots: NDArray[np.int64]

    @classmethod
    def commonest(cls, feature: int, counts: NDArray[np.int64], count: int) -> "ByCategory":
        """A group for each of so many slots, and a last one for all others."""
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        return cls(feature, np.minimum(ranks, count))

    @property
    def n_groups(self) -> int:
        return int(self.of_slots.max()) + 1

    def groups(self, cells: Array) -> Array:
        return array_module(cells).asarray(self.of_slots)[slots_of(cells, len(self.of_slots) - 2)]


Grouping = ByValue | ByCategory
