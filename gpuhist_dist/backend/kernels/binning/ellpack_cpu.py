"""Turning raw rows into pages of bins, and back."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.lookup_cpu import bin_at, group_width, narrow_index
from gpuhist_dist.backend.records import (
    GROUP_LANES,
    NARROW_MISSING,
    WIDE_MISSING,
    Edges,
    Page,
    RawRows,
)
from gpuhist_dist.backend.runtime.cpu.intrinsics import load, store
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

ROWS_AT_ONCE = 256  # few enough to stay in the cache while their columns are visited in turn


def fill_dense(
    cpu: CpuLauncher,
    rows: RawRows,
    edges: Edges,
    features_by_column: Array,
    page: Page,
    first_row: int,
) -> None:
    for nth, feature_at in enumerate(features_by_column):
        args = rows, edges, feature_at, page, first_row, nth == 0
        cpu.parallel_for(_fill_dense, rows.n_rows, *args, cost=8 * rows.n_features)


def fill_sparse(
    cpu: CpuLauncher, rows: RawRows, edges: Edges, page: Page, first_row: int, first_value: int
) -> None:
    entries = slice(first_value, first_value + len(rows.values))
    page.row_start[first_row : first_row + rows.n_rows + 1] = first_value + rows.row_start
    page.features[entries] = rows.features
    cpu.parallel_for(_fill_sparse, len(rows.values), rows, edges, page.wide[entries], cost=8)


def copy_by_column(cpu: CpuLauncher, page: Page) -> None:
    by_column = page.by_column.reshape(page.n_copied, page.n_rows)
    if page.sparse:
        by_column.fill(NARROW_MISSING)
        cpu.parallel_for(_copy_entries, page.n_rows, page, cost=len(page.wide) // page.n_rows + 1)
        return
    for first in range(0, len(by_column), GROUP_LANES):
        lanes = by_column[first : first + GROUP_LANES]
        group = page.narrow[first * page.n_rows : (first + GROUP_LANES) * page.n_rows]
        lanes[...] = group.reshape(page.n_rows, -1)[:, : len(lanes)].T


def pack_lanes(cpu: CpuLauncher, page: Page, columns: Array, packed: Page) -> None:
    cpu.parallel_for(_pack_lanes, page.n_rows, page, columns, packed, cost=packed.n_lanes)


def decode_page(cpu: CpuLauncher, page: Page, edges: Edges, first: int, values: Array) -> None:
    cpu.parallel_for(_decode, values.size, page, edges, first, values.reshape(-1), cost=4)


@helper
def _bin_of(edges: Edges, feature: int, value: float) -> int:
    start, count, low = edges.start[feature], i64(edges.count[feature]), 0
    while count > 1:
        half = count >> 1
        # A mask, not a branch: the processor would guess half of these wrong.
        low += half & -i64(load(edges.values, start + low + half) <= value)
        count -= half
    return low if value == value else WIDE_MISSING


@bare
def _fill_dense(
    begin: int,
    end: int,
    rows: RawRows,
    edges: Edges,
    feature_at: Array,
    page: Page,
    first_row: int,
    is_first: bool,
) -> None:
    """Writes one feature of each column. A bundle's later features add their bits to the first."""
    for first in range(begin, end, ROWS_AT_ONCE):
        for column_index in range(page.n_lanes + page.n_wide):
            feature = i64(feature_at[column_index])
            place = page.places[max(feature, 0)]
            shift, mask = (
                (0, NARROW_MISSING) if feature < 0 else (i64(place.shift), i64(place.mask))
            )
            for row in range(first, min(first + ROWS_AT_ONCE, end) * (is_first or feature >= 0)):
                bin = WIDE_MISSING
                if feature >= 0:
                    value = load(rows.values, row * rows.row_stride + feature * rows.column_stride)
                    bin = _bin_of(edges, feature, value)
                if column_index < page.n_lanes:
                    at = narrow_index(page.n_rows, page.n_lanes, first_row + row, column_index)
                    earlier = 0 if is_first else page.narrow[at]
                    page.narrow[at] = earlier | min(bin, mask) << shift
                else:
                    page.wide[(first_row + row) * page.n_wide + column_index - page.n_lanes] = bin


@bare
def _fill_sparse(begin: int, end: int, rows: RawRows, edges: Edges, bins: Array) -> None:
    for at in range(begin, end):
        bins[at] = _bin_of(edges, i64(rows.features[at]), rows.values[at])


@bare
def _copy_entries(begin: int, end: int, page: Page) -> None:
    for row in range(begin, end):
        for at in range(page.row_start[row], page.row_start[row + 1]):
            place = page.copies[page.features[at]]
            bin = min(i64(page.wide[at]), i64(place.mask)) if place.missing >= 0 else 0
            unset = i64(place.mask) - bin  # all bits are set at first, which stands for missing
            page.by_column[place.column * page.n_rows + row] &= ~(unset << i64(place.shift))


@bare
def _pack_lanes(begin: int, end: int, page: Page, columns: Array, packed: Page) -> None:
    for first in range(begin, end, ROWS_AT_ONCE):
        for lane in range(packed.n_lanes):
            source = i64(columns[lane].source)
            start = narrow_index(page.n_rows, page.n_lanes, first, source)
            out = narrow_index(page.n_rows, packed.n_lanes, first, lane)
            stride = group_width(page.n_lanes, source)
            out_stride = group_width(packed.n_lanes, lane)
            for i in range(min(ROWS_AT_ONCE, end - first)):
                store(packed.narrow, out + i * out_stride, load(page.narrow, start + i * stride))


@bare
def _decode(begin: int, end: int, page: Page, edges: Edges, first: int, values: Array) -> None:
    n_features = len(edges.count)
    for at in range(first + begin, first + end):
        feature = i64(page.features[at]) if page.sparse else at % n_features
        bin = i64(page.wide[at]) if page.sparse else bin_at(page, at // n_features, feature)
        missing = bin == WIDE_MISSING
        values[at - first] = f32(np.nan) if missing else edges.values[edges.start[feature] + bin]
