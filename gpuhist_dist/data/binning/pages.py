"""The layout of an ELLPACK page: one block of bytes that holds the bins of consecutive rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.records import GROUP_LANES, NARROW_MISSING, Page
from gpuhist_dist.data.binning.cuts import Cuts

ALIGNMENT = 256
DTYPES = (np.uint8, np.uint8, np.uint16, np.int64, np.int32)  # of Page's arrays, in order


class PageRange(NamedTuple):
    first_row: int
    n_rows: int
    n_values: int = 0  # of a sparse page


@dataclass(frozen=True)
class PageLayout:
    """Narrow columns, of up to 255 bins, take a byte a row, and wide ones two.

    A lane is one of a row's narrow bytes. Lanes are padded: 70 narrow columns take 64 + 16.
    """

    feature_at: NDArray[np.int32]  # -1 for a lane that only pads
    n_narrow: int
    n_wide: int
    sparse: bool
    n_copied: int = 0  # lanes that are also stored by column

    @classmethod
    def of(cls, cuts: Cuts, sparse: bool) -> "PageLayout":
        if sparse:
            return cls(np.arange(len(cuts.max_counts), dtype=np.int32), 0, 0, True)
        narrow, wide = (
            np.flatnonzero((cuts.max_counts > NARROW_MISSING) == side) for side in (0, 1)
        )
        padding = np.full(lanes_for(len(narrow)) - len(narrow), -1)
        feature_at = np.concatenate([narrow, padding, wide]).astype(np.int32)
        return cls(feature_at, len(narrow), len(wide), False)

    @property
    def n_lanes(self) -> int:
        return lanes_for(self.n_narrow)

    def places(self) -> NDArray[np.int32]:
        """The inverse of `feature_at`: each feature's position in a row."""
        used = np.flatnonzero(self.feature_at >= 0)
        return used[np.argsort(self.feature_at[used])].astype(np.int32)

    def n_bytes(self, page_range: PageRange) -> int:
        return sum(_aligned(size) for size in self._sizes(page_range))

    def view(self, block: Array, page_range: PageRange, places: Array) -> Page:
        arrays, at = [], 0
        for size, dtype in zip(self._sizes(page_range), DTYPES, strict=True):
            arrays.append(block[at : at + size].view(dtype))
            at += _aligned(size)
        return Page._make(
            [
                *arrays,
                places,
                page_range.n_rows,
                self.n_lanes,
                self.n_copied,
                self.n_wide,
                +self.sparse,
            ]
        )

    def _sizes(self, page_range: PageRange) -> tuple[int, ...]:
        _, rows, values = page_range
        if self.sparse:
            return 0, 0, 2 * values, 8 * (rows + 1), 4 * values
        return (
            rows * self.n_lanes,
            rows * self.n_copied,
            2 * rows * self.n_wide,
            0,
            0,
        )


def lanes_for(n_narrow: int) -> int:
    rest = n_narrow % GROUP_LANES
    return n_narrow - rest + min(width for width in (0, 16, 32, GROUP_LANES) if width >= rest)


def _aligned(size: int, step: int = ALIGNMENT) -> int:
    return -(-size // step) * step
