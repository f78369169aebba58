"""Decides where a shard's pages live and how long they are, from an estimate of memory."""

import dataclasses
import math

import psutil

from gpuhist_dist.backend import Backend
from gpuhist_dist.data.binning.page_stores import DiskStore, InMemoryStore, PageStore, PinnedStore
from gpuhist_dist.data.binning.pages import PageLayout, PageRange
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DeviceError
from gpuhist_dist.params import Params

MAX_PAGE_ROWS = 1 << 30  # row lists hold 32-bit numbers
STREAMED_PAGE_BYTES = 256 << 20
# The share of free memory that pages and rows may take; histograms and the tree need the rest.
USABLE_SHARE = 0.8
TRIVIAL_BYTES = 64 << 20  # less than importing Dask to ask would take
# A column-major copy speeds routing, which matters less the longer a row is.
MAX_COPIED_LANES = 48
WHOLLY_COPIED_BYTES = 128 << 20
OUTPUT_BYTES = 12  # a row's margin, gradient and hessian


def _count_outputs(params: Params, shard: Shard) -> int:
    """The model's outputs. A quantile matrix is binned before the objective has seen its rows."""
    alphas = {
        "reg:quantileerror": params.quantile_alpha,
        "reg:expectileerror": params.expectile_alpha,
    }.get(params.objective, ())
    return max(params.num_class, len(alphas), _label_columns(shard))


def _label_columns(shard: Shard) -> int:
    return 1 if shard.targets.label is None else math.prod(shard.targets.label.shape[1:])


def bytes_per_row(params: Params, shard: Shard, by_level: bool = False) -> int:
    """What training holds for each row beside its bins, whether or not those are paged."""
    outputs = _count_outputs(params, shard)
    labels, row_lists = 4 * _label_columns(shard), 5 if by_level else 8
    copies = 8 * (outputs > 1) + 8 * (params.subsample < 1)  # of one output's gradients
    return labels + row_lists + OUTPUT_BYTES * outputs + copies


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
    if in_training and backend.name == "cuda":
        # Many outputs must not count twice. On the host, untouched memory still shows as free.
        free += whole.n_rows * OUTPUT_BYTES * (_count_outputs(params, shard) - 1)
    room = int(USABLE_SHARE * free) - for_rows
    kind = params.external_memory
    if kind == "auto":
        if backend.name == "cuda":
            kind = "off" if n_bytes <= room else "host" if _fits_host(n_bytes) else "disk"
        else:
            kind = "off" if n_bytes <= room and _fits_host(n_bytes + for_rows) else "disk"
    elif kind == "host" and backend.name == "cpu":
        kind = "off"
    needed = for_rows + (n_bytes if kind == "off" else 0)
    if backend.name == "cuda" and needed > free:
        advice = "external_memory='host', " if kind == "off" else ""
        raise DeviceError(
            f"training on {whole.n_rows:,} rows needs at least {needed:,} bytes of GPU memory, "
            f"and {free:,} are free; use {advice}more workers or fewer rows"
        )

    if kind == "off":
        lanes = layout.n_narrow if n_bytes <= WHOLLY_COPIED_BYTES else MAX_COPIED_LANES
        copied = dataclasses.replace(layout, n_copied=min(layout.n_narrow, lanes))
        layout = copied if copied.n_bytes(whole) <= room else layout
        return layout, InMemoryStore(), min(params.page_rows or MAX_PAGE_ROWS, MAX_PAGE_ROWS)
    page_bytes = max(min(STREAMED_PAGE_BYTES, room // 6), 1 << 20)
    page_rows = params.page_rows or max(1, whole.n_rows * page_bytes // max(n_bytes, 1))
    store = PinnedStore() if kind == "host" else DiskStore(shard.page_folder, n_bytes)
    return layout, store, min(page_rows, MAX_PAGE_ROWS)


def _fits_host(n_bytes: int) -> bool:
    """In a container too, whose limit the machine's free memory does not show."""
    if n_bytes < TRIVIAL_BYTES:
        return True
    from distributed.system import memory_limit

    allowed = memory_limit() - psutil.Process().memory_info().rss
    return bool(n_bytes < USABLE_SHARE * min(psutil.virtual_memory().available, allowed))
