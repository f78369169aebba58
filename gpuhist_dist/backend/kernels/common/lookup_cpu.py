"""Reading raw rows and pages of bins."""

from typing import Any

import numpy as np
from numba.extending import overload

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import (
    GROUP_LANES,
    WIDE_MISSING,
    Page,
    RawRows,
    TreeState,
)
from gpuhist_dist.backend.runtime.cpu.intrinsics import WINDOW, first_equal, load
from gpuhist_dist.backend.runtime.cpu.jit import HELPER_OPTIONS, f32, helper, i64


@helper
def find_entry(row_start: Array, features: Array, row: int, feature: int) -> int:
    """Where a sparse row holds `feature`, or -1. The search ends with one wide comparison."""
    begin = i64(load(row_start, row))
    count = load(row_start, row + 1) - begin
    has_window = len(features) >= WINDOW
    while count > (WINDOW if has_window else 1):
        half = count >> 1
        begin += half * (load(features, begin + half) <= feature)
        count -= half
    if not has_window:
        return begin if count and load(features, begin) == feature else -1
    start = min(begin, len(features) - WINDOW)
    ahead = first_equal(features, start, begin - start, feature)
    return (begin + ahead) | -i64(ahead >= count)


@helper
def row_length(rows: RawRows, row: int) -> int:
    return rows.row_start[row + 1] - rows.row_start[row] if rows.sparse else rows.n_features


@helper
def row_cell(rows: RawRows, row: int, i: int) -> tuple[int, float]:
    if rows.sparse:
        at = rows.row_start[row] + i
        return i64(rows.features[at]), rows.values[at]
    return i, rows.values[row * rows.row_stride + i * rows.column_stride]


@helper
def value_at(rows: RawRows, row: int, feature: int) -> float:
    if not rows.sparse:
        return rows.values[row * rows.row_stride + feature * rows.column_stride]
    at = find_entry(rows.row_start, rows.features, row, feature)
    return f32(np.nan) if at < 0 else rows.values[at]


@helper
def group_width(n_lanes: int, lane: int) -> int:
    return min(n_lanes - (lane & -GROUP_LANES), GROUP_LANES)


@helper
def narrow_index(n_rows: int, n_lanes: int, row: int, lane: int) -> int:
    return (lane & -GROUP_LANES) * n_rows + row * group_width(n_lanes, lane) + lane % GROUP_LANES


@helper
def bin_at(page: Page, row: int, feature: int) -> int:
    """WIDE_MISSING for a missing value of any column."""
    if len(page.copies):
        place = page.copies[feature]
        byte = i64(load(page.by_column, place.column * page.n_rows + row))
        bin = byte >> i64(place.shift) & i64(place.mask)
        if place.missing >= 0 or bin:
            return bin | -i64(bin == place.mask) & WIDE_MISSING
    if page.sparse:
        at = find_entry(page.row_start, page.features, row, feature)
        # Masks, not branches: whether a row has the feature is hard to guess.
        stored = i64(load(page.wide, at & ~(at >> 63))) if len(page.wide) else 0
        return stored | (at >> 63) & WIDE_MISSING
    place = page.places[feature]
    column_index = i64(place.column)
    if column_index >= page.n_lanes:
        return i64(page.wide[row * page.n_wide + column_index - page.n_lanes])
    byte = i64(page.narrow[narrow_index(page.n_rows, page.n_lanes, row, column_index)])
    bin = byte >> i64(place.shift) & i64(place.mask)
    return WIDE_MISSING if bin == place.missing else bin


@helper
def is_listed(tree: TreeState, node: int, category: int) -> bool:
    if category >= 32 * tree.category_words:
        return False
    word = i64(tree.categories[node * tree.category_words + (category >> 5)])
    return word >> (category & 31) & 1 == 1


def goes_left(source: Page | RawRows, tree: TreeState, node: int, row: int, feature: int) -> bool:
    """`feature` is the node's, as the source numbers it. Compiled code gets a form from below."""
    raise NotImplementedError


@overload(goes_left, strict=False, jit_options=HELPER_OPTIONS)
def _goes_left(source: Any, tree: Any, node: Any, row: Any, feature: Any) -> Any:
    return _bin_goes_left if source.instance_class is Page else _value_goes_left


def _bin_goes_left(source: Page, tree: TreeState, node: int, row: int, feature: int) -> bool:
    split = tree.nodes[node]
    bin = bin_at(source, row, feature)
    is_missing = bin == WIDE_MISSING
    is_left = not is_listed(tree, node, bin) if split.bin < 0 else bin < split.bin
    return (is_missing & (split.missing_left != 0)) | (is_left & (not is_missing))


def _value_goes_left(source: RawRows, tree: TreeState, node: int, row: int, feature: int) -> bool:
    split = tree.nodes[node]
    value = value_at(source, row, feature)
    if value != value:
        return split.missing_left != 0
    if split.bin >= 0:
        return value < split.threshold
    return not (0 <= value < WIDE_MISSING and is_listed(tree, node, i64(value)))
