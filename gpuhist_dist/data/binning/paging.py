"""Decides where a shard's pages live and how long they are, from an estimate of memory."""

import dataclasses
import math

from gpuhist_dist.backend import Backend
from gpuhist_dist.data.binning.page_stores import DiskStore, InMemoryStore, PageStore, PinnedStore
from gpuhist_dist.data.binning.pages import PageLayout, PageRange
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DeviceError
from gpuhist_dist.host_memory import free_host_bytes, require_host_bytes
from gpuhist_dist.params import Params

MAX_PAGE_ROWS = 1 << 30  # row lists hold 32-bit numbers
STREAMED_PAGE_BYTES = 256 << 20
# The share of free memory that pages and rows may take; histograms and the tree need the rest.
USABLE_SHARE = 0.8
# A column-major copy speeds routing, which matters less the longer a row is.
MAX_COPIED_LANES = 48
# At half a byte each. A copy of all lanes allows shorter row lists, which frees three bytes more.
MAX_COARSE_LANES = 2 * (MAX_COPIED_LANES + 3)
MIN_FINE_SHARE = 0.9
MIN_MISSING_SHARE = 0.7  # from which one bit a value spares most lookups
WHOLLY_COPIED_BYTES = 128 << 20
OUTPUT_BYTES = 12  # a row's margin, gradient and hessian


def count_outputs(params: Params, label_columns: int) -> int:
    """The model's outputs. A quantile matrix is binned before the objective has seen its rows."""
    alphas = {
        "reg:quantileerror": params.quantile_alpha,
        "reg:expectileerror": params.expectile_alpha,
    }.get(params.objective, ())
    return max(params.num_class, len(alphas), label_columns)


def _label_columns(shard: Shard) -> int:
    return 1 if shard.targets.label is None else math.prod(shard.targets.label.shape[1:])


def bytes_per_row(params: Params, shard: Shard, by_level: bool = False) -> int:
    """What training holds for each row beside its bins, whether or not those are paged."""
    outputs = count_outputs(params, _label_columns(shard))
    labels, row_lists = 4 * _label_columns(shard), 5 if by_level else 8
    copies = 8 * (outputs > 1) + 8 * (params.subsample < 1)  # of one output's gradients
    if params.has_vector_leaves(outputs):
        projected = params.split_outputs * (params.split_outputs < outputs)
        copies = 4 + 8 * projected + 8 * (outputs + 3) * (params.subsample < 1)  # and its leaf
    fixed_point_margins = 12 * outputs * params.drops_trees
    return labels + row_lists + OUTPUT_BYTES * outputs + copies + fixed_point_margins


def plan_pages(
    layout: PageLayout,
    whole: PageRange,
    shard: Shard,
    params: Params,
    backend: Backend,
    in_training: bool,
) -> tuple[PageLayout, PageStore, int]:
    """`in_training` says that the margins and gradients have been allocated already."""
    free, n_bytes = backend.free_bytes(), layout.n_bytes(whole)
    for_rows = whole.n_rows * bytes_per_row(params, shard)
    outputs = count_outputs(params, _label_columns(shard))
    if in_training and backend.name == "cuda":
        # Many outputs must not count twice. On the host, untouched memory still shows as free.
        free += whole.n_rows * OUTPUT_BYTES * (outputs - 1)
    room = int(USABLE_SHARE * free) - for_rows
    kind = params.external_memory
    if kind == "auto" and n_bytes <= room:
        kind = "off"
    elif kind == "auto":
        fits_host = backend.name == "cuda" and n_bytes < USABLE_SHARE * free_host_bytes()
        kind = "host" if fits_host else "disk"
    elif kind == "host" and backend.name == "cpu":
        kind = "off"
    needed = for_rows + (n_bytes if kind == "off" else 0)
    purpose = f"training on {whole.n_rows:,} rows"
    if backend.name == "cuda" and needed > free:
        advice = "external_memory='host', " if kind == "off" else ""
        raise DeviceError(
            f"{purpose} needs at least {needed:,} bytes of GPU memory, and {free:,} are free; "
            f"use {advice}more workers or fewer rows"
        )
    if backend.name == "cpu" or kind == "host":
        advice = "" if kind == "disk" else "external_memory='disk', "
        margins = 4 * whole.n_rows * outputs * in_training  # taken already
        on_host = needed - margins if backend.name == "cpu" else n_bytes
        require_host_bytes(on_host, purpose, f"use {advice}more workers or fewer rows")

    if kind == "off":
        copied = _with_copy_by_column(layout, n_bytes, backend)
        layout = copied if copied.n_bytes(whole) <= room else layout
        return layout, InMemoryStore(), min(params.page_rows or MAX_PAGE_ROWS, MAX_PAGE_ROWS)
    page_bytes = max(min(STREAMED_PAGE_BYTES, room // 6), 1 << 20)
    page_rows = params.page_rows or max(1, whole.n_rows * page_bytes // max(n_bytes, 1))
    store = PinnedStore() if kind == "host" else DiskStore(shard.page_folder, n_bytes)
    return layout, store, min(page_rows, MAX_PAGE_ROWS)


def _with_copy_by_column(layout: PageLayout, n_bytes: int, backend: Backend) -> PageLayout:
    if layout.sparse and backend.name == "cpu":  # a GPU searches rows quickly enough
        return dataclasses.replace(
            layout, n_copied=int(layout.copies["column"].max(initial=-1)) + 1
        )
    lanes = layout.n_narrow
    if lanes <= MAX_COPIED_LANES or n_bytes <= WHOLLY_COPIED_BYTES:
        return dataclasses.replace(layout, n_copied=lanes)
    if backend.name == "cuda" and not layout.has_bundles:
        if layout.missing_share >= MIN_MISSING_SHARE:
            return dataclasses.replace(layout, n_copied=lanes, coarseness=3)
        # Four bits tell little of a column whose rows crowd into a few bins.
        if lanes <= MAX_COARSE_LANES and layout.n_fine >= MIN_FINE_SHARE * lanes:
            return dataclasses.replace(layout, n_copied=lanes, coarseness=1)
    return dataclasses.replace(layout, n_copied=MAX_COPIED_LANES)
