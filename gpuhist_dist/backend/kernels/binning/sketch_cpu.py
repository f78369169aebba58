"""Finding cuts: summarise the columns, sample their values, and choose edges from the sample."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import (
    FLOAT_MAX,
    float_to_key,
    key_to_float,
    last_at_most,
)
from gpuhist_dist.backend.kernels.common.lookup_cpu import row_cell, row_length
from gpuhist_dist.backend.kernels.common.random_cpu import uniform
from gpuhist_dist.backend.records import WIDE_MISSING, Edges, RawRows
from gpuhist_dist.backend.runtime.cpu.intrinsics import fetch_add
from gpuhist_dist.backend.runtime.cpu.jit import bare, f64, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher, even_ranges


def summarise_columns(
    cpu: CpuLauncher,
    rows: RawRows,
    first_row: int,
    weights: Array | None,
    weight_scale: float,
    categorical: Array,
    totals: Array,
) -> None:
    ranges = even_ranges(rows.n_rows, cpu.threads_for(len(rows.values)))
    parts = np.repeat(totals[None], len(ranges), axis=0)
    parts[1:, :2] = 0
    args = rows, first_row, _readable(weights), weight_scale, categorical
    cpu.run_parallel(
        _summarise, [(*span, *args, part) for span, part in zip(ranges, parts, strict=True)]
    )
    totals[:2] = parts[:, :2].sum(axis=0)
    totals[2], totals[3] = parts[:, 2].max(axis=0), parts[:, 3].min(axis=0)


def sample_values(
    cpu: CpuLauncher,
    rows: RawRows,
    first_row: int,
    weights: Array | None,
    weight_scale: float,
    rates: Array,
    key: int,
    max_copies: int,
    keys: Array,
    key_rows: Array | None,
    count: Array,
) -> None:
    key_rows = np.empty(0, np.int32) if key_rows is None else key_rows
    args = rows, first_row, _readable(weights), weight_scale, rates, key, max_copies
    cpu.parallel_for(_sample_values, rows.n_rows, *args, keys, key_rows, count, cost=8)


def find_unseen_values(
    cpu: CpuLauncher,
    rows: RawRows,
    weights: Array | None,
    edges: Edges,
    checked: Array,
    keys: Array,
    count: Array,
) -> None:
    args = rows, _readable(weights), edges, checked, keys, count
    cpu.parallel_for(_find_unseen_values, rows.n_rows, *args, cost=8)


def choose_edges(
    cpu: CpuLauncher,
    keys: Array,
    features: range,
    max_values: int,
    max_bins: int,
    edges: Edges,
    all_distinct_fit: Array,
) -> None:
    args = keys, features.start, max_values, max_bins, edges, all_distinct_fit
    cpu.parallel_for(_choose_edges, len(features), *args, cost=max_bins)


def _readable(weights: Array | None) -> Array:
    """Always read-only, since Numba would compile once for each kind of array."""
    view = np.empty(0, np.float32) if weights is None else weights.view()
    view.flags.writeable = False
    return view


@helper
def _integer_weight(weights: Array, row: int, scale: float) -> int:
    return i64(np.rint(f64(weights[row]) * scale)) if len(weights) else 0


@helper
def _has_zero_weight(weights: Array, row: int) -> bool:
    return len(weights) > 0 and weights[row] == 0


@bare
def _summarise(
    begin: int,
    end: int,
    rows: RawRows,
    first_row: int,
    weights: Array,
    weight_scale: float,
    categorical: Array,
    totals: Array,
) -> None:
    for row in range(begin, end):
        weight = _integer_weight(weights, row, weight_scale)
        for i in range(row_length(rows, row)):
            feature, value = row_cell(rows, row, i)
            if value != value:
                continue
            totals[0, feature] += 1
            totals[1, feature] += weight
            if categorical[feature] and 0 <= value < WIDE_MISSING and value == i64(value):
                totals[2, feature] = max(totals[2, feature], i64(value))
            elif categorical[feature] or abs(value) > FLOAT_MAX:
                totals[3, feature] = min(totals[3, feature], first_row + row)


@bare
def _sample_values(
    begin: int,
    end: int,
    rows: RawRows,
    first_row: int,
    weights: Array,
    weight_scale: float,
    rates: Array,
    key: int,
    max_copies: int,
    keys: Array,
    key_rows: Array,
    count: Array,
) -> None:
    for row in range(begin, end):
        weight = f64(_integer_weight(weights, row, weight_scale))
        uniform_draw = f64(uniform(key, first_row + row))
        if (
            _has_zero_weight(weights, row)
            or weight * rates[-1, 0] + rates[-1, 1] + uniform_draw < 1
        ):
            continue
        at = 0
        for writing in range(2):  # the first pass counts, so that a row claims its space at once
            for i in range(row_length(rows, row)):
                feature, value = row_cell(rows, row, i)
                if value != value:
                    continue
                copies = weight * rates[feature, 0] + rates[feature, 1] + uniform_draw
                after = at + i64(min(copies, f64(max_copies)))
                for copy in range(at, min(after, len(keys)) if writing else 0):
                    keys[copy] = feature << 32 | float_to_key(value)
                    if len(key_rows):
                        key_rows[copy] = first_row + row
                at = after
            if not writing:
                at = fetch_add(count, 0, at)


@bare
def _find_unseen_values(
    begin: int,
    end: int,
    rows: RawRows,
    weights: Array,
    edges: Edges,
    checked: Array,
    keys: Array,
    count: Array,
) -> None:
    for row in range(begin, end):
        if _has_zero_weight(weights, row):
            continue
        for i in range(row_length(rows, row)):
            feature, value = row_cell(rows, row, i)
            if value != value or not checked[feature]:
                continue
            start, known = edges.start[feature], i64(edges.count[feature])
            if (
                known
                and edges.values[start + last_at_most(edges.values, start, known, value)] == value
            ):
                continue
            at = fetch_add(count, 0, 1)
            if at < len(keys):
                keys[at] = feature << 32 | float_to_key(value)


@helper
def _first_at_least(keys: Array, low: int, high: int, key: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@bare
def _choose_edges(
    first: int,
    last: int,
    keys: Array,
    first_feature: int,
    max_values: int,
    max_bins: int,
    edges: Edges,
    all_distinct_fit: Array,
) -> None:
    for feature in range(first_feature + first, first_feature + last):
        begin = _first_at_least(keys, i64(0), len(keys), feature << 32)
        end = _first_at_least(keys, begin, len(keys), (feature + 1) << 32)
        out, at, count = edges.start[feature], begin, 0
        while at < end and count < max_values:
            edges.values[out + count] = key_to_float(keys[at] & 0xFFFFFFFF)
            at, count = _first_at_least(keys, at, end, keys[at] + 1), count + 1
        all_distinct_fit[feature] = at == end
        if at < end:
            at, count = begin, 0
        while at < end:
            edges.values[out + count] = key_to_float(keys[at] & 0xFFFFFFFF)
            bins_left = max_bins - count
            ideal = at + (end - at + bins_left - 1) // bins_left
            before = _first_at_least(keys, at, ideal, keys[ideal - 1])
            after = _first_at_least(keys, ideal, end, keys[ideal - 1] + 1)
            at = before if before > at and ideal - before < after - ideal else after
            count += 1
        edges.count[feature] = count
