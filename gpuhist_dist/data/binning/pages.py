"""The layout of an ELLPACK page: one block of bytes that holds the bins of consecutive rows."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.records import GROUP_LANES, NARROW_MISSING, Page, Place
from gpuhist_dist.data.binning.cuts import Cuts

ALIGNMENT = 256
# Separating a bundle's histograms costs a few microseconds a step, which fewer bytes do not repay.
MIN_BYTES_SAVED = 12 << 20
MIN_FINE_BINS = 200  # quantiles give fewer bins only if a few values hold many of the rows
# A sparse page's copy by column. A feature that enough rows have gets bits of its own.
MAX_BITS_PER_ENTRY, MAX_COPIED_BITS = 128, 96 * 8
SHARED_BITS_PER_ENTRY = 16  # of the other features, so that 1 row in 16 needs a search for one
DTYPES = (np.uint8, np.uint8, np.uint16, np.int64, np.int32)  # of Page's arrays, in order


class PageRange(NamedTuple):
    first_row: int
    n_rows: int
    n_values: int = 0  # of a sparse page


@dataclass(frozen=True)
class PageLayout:
    """Narrow columns, of up to 255 bins, take at most a byte a row, and wide ones two.

    A lane is one of a row's narrow bytes. Lanes are padded: 70 take 64 + 16. Columns of few bins
    are bundled, several to a lane, if that makes the padded rows enough shorter.
    """

    places: NDArray[np.void]  # a Place for each feature
    n_narrow: int  # the lanes in use; further ones only pad
    n_wide: int
    sparse: bool
    n_fine: int = 0  # lanes whose rows are spread over many bins
    missing_share: float = 0  # of the lanes' values
    n_copied: int = 0  # lanes that are also stored by column
    coarseness: int = 0  # of that copy; see Page
    copies: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, Place))  # see Page

    @classmethod
    def of(
        cls, cuts: Cuts, missing: NDArray[np.float64], n_rows: int, sparse: bool
    ) -> "PageLayout":
        """`missing` is the share of each feature's values, on all ranks."""
        places = np.zeros(len(cuts.max_counts), Place)
        places["mask"] = places["missing"] = NARROW_MISSING
        narrow = cuts.max_counts <= NARROW_MISSING
        if sparse:
            places["column"] = np.arange(len(places))
            return cls(places, 0, 0, True, copies=_sparse_copies(cuts.max_counts, 1 - missing))
        has_missing = missing[narrow] > 0
        bits = np.maximum(np.frexp(cuts.max_counts[narrow] + has_missing - 1)[1], 1)
        lanes, shifts = bundle(bits)
        lanes_saved = lanes_for(len(lanes)) - lanes_for(int(lanes.max(initial=-1)) + 1)
        if lanes_saved * n_rows < MIN_BYTES_SAVED:
            lanes, shifts = np.arange(len(lanes)), np.zeros_like(shifts)
        alone = np.bincount(lanes)[lanes] == 1
        masks = np.where(alone, NARROW_MISSING, (1 << bits) - 1)
        places["column"][narrow], places["shift"][narrow] = lanes, shifts
        places["mask"][narrow] = masks
        places["missing"][narrow] = np.where(alone | has_missing, masks, -1)
        n_narrow, n_wide = int(lanes.max(initial=-1)) + 1, len(places) - len(lanes)
        places["column"][~narrow] = lanes_for(n_narrow) + np.arange(n_wide)
        n_fine = int(np.count_nonzero(cuts.counts[narrow] >= MIN_FINE_BINS))
        missing_share = float(missing[narrow].sum()) / max(len(lanes), 1)
        return cls(places, n_narrow, n_wide, False, n_fine, missing_share)

    @property
    def n_lanes(self) -> int:
        return lanes_for(self.n_narrow)

    @property
    def has_bundles(self) -> bool:
        return len(self.features_by_column) > 1

    @property
    def wide_features(self) -> NDArray[np.int32]:
        return self.features_by_column[0, self.n_lanes :][: self.n_wide]

    @functools.cached_property
    def features_by_column(self) -> NDArray[np.int32]:
        """[n][lane or wide column]: the column's nth feature from the lowest bits up, or -1."""
        order = np.lexsort((self.places["shift"], self.places["column"]))
        columns = self.places["column"][order]
        nth = np.arange(len(order)) - np.searchsorted(columns, columns)
        n_columns = len(order) if self.sparse else self.n_lanes + self.n_wide
        features = np.full((nth.max(initial=0) + 1, n_columns), -1, np.int32)
        features[nth, columns] = order
        return features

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
                self.copies[: None if self.n_copied else 0],
                page_range.n_rows,
                self.n_lanes,
                self.n_copied,
                +(self.n_copied == self.n_narrow),
                self.coarseness,
                self.n_wide,
                +self.has_bundles,
                +self.sparse,
            ]
        )

    def _sizes(self, page_range: PageRange) -> tuple[int, ...]:
        _, rows, values = page_range
        if self.sparse:
            return 0, rows * self.n_copied, 2 * values, 8 * (rows + 1), 4 * values
        return (
            rows * self.n_lanes,
            -(-rows >> self.coarseness) * self.n_copied,
            2 * rows * self.n_wide,
            0,
            0,
        )


def bundle(bits: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The lane and the shift of fields of these widths. The widest are placed first.

    Widths 1, 8, 4, 1, 3, 4 get lanes 2, 0, 1, 2, 2, 1: 8 | 4 + 4 | 3 + 1 + 1.
    """
    lanes, shifts = np.zeros((2, len(bits)), np.int64)
    taken = np.zeros(0, np.int64)  # bits of each lane
    for width in range(8, 0, -1):
        waiting = np.flatnonzero(bits == width)
        beyond_room = max(len(waiting) - int(((8 - taken) // width).sum()), 0)
        taken = np.pad(taken, (0, -(-beyond_room // (8 // width))))
        while len(waiting):
            fitting = np.flatnonzero(taken + width <= 8)[: len(waiting)]
            placed, waiting = np.split(waiting, [len(fitting)])
            lanes[placed], shifts[placed] = fitting, taken[fitting]
            taken[fitting] += width
    return lanes, shifts


def _sparse_copies(n_bins: NDArray[np.int32], present: NDArray[np.float64]) -> NDArray[np.void]:
    """The features with most entries for their bits get fields of their own, and the rest share.

    Widths are powers of two and the widest come first, so that no field spans two lanes.
    """
    bits = np.select([n_bins < 2, n_bins < 4, n_bins < 16], [1, 2, 4], 8)
    worth = np.flatnonzero((bits <= MAX_BITS_PER_ENTRY * present) & (n_bins <= NARROW_MISSING))
    worth = worth[np.argsort(bits[worth] / present[worth], kind="stable")]
    own = worth[np.cumsum(bits[worth]) <= MAX_COPIED_BITS]
    own = own[np.argsort(-bits[own], kind="stable")]
    rest = np.delete(np.arange(len(bits)), own)
    shared_bits = 1 + int(SHARED_BITS_PER_ENTRY * present[rest].sum())

    copies, first_bits = np.zeros(len(bits), Place), np.zeros_like(bits)
    first_bits[own] = np.cumsum(bits[own]) - bits[own]
    first_bits[rest] = bits[own].sum() + np.arange(len(rest)) % shared_bits
    copies["column"], copies["shift"] = np.divmod(first_bits, 8)
    copies["mask"], copies["missing"] = 1, -1
    copies["mask"][own] = copies["missing"][own] = (1 << bits[own]) - 1
    return copies


def lanes_for(n_narrow: int) -> int:
    rest = n_narrow % GROUP_LANES
    return n_narrow - rest + min(width for width in (0, 16, 32, GROUP_LANES) if width >= rest)


def _aligned(size: int, step: int = ALIGNMENT) -> int:
    return -(-size // step) * step
