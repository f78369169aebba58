"""Decides where a shard's pages live and how long they are, from an estimate of memory."""

import dataclasses

import psutil

from gpuhist_dist.backend import Backend
from gpuhist_dist.data.binning.page_stores import DiskStore, InMemoryStore, PageStore, PinnedStore
from gpuhist_dist.data.binning.pages import PageLayout, PageRange
from gpuhist_dist.errors import DeviceError
from gpuhist_dist.params import Params

MAX_PAGE_ROWS = 1 << 30  # row lists hold 32-bit numbers
STREAMED_PAGE_BYTES = 256 << 20
# The share of free memory that pages and rows may take; histograms and the tree need the rest.
USABLE = 0.8
TRIVIAL_BYTES = 64 << 20  # less than importing Dask to ask would take
# A column-major copy speeds routing, which matters less the longer a row is.
MAX_COPIED_LANES = 48
WHOLLY_COPIED_BYTES = 128 << 20


def bytes_per_row(params: Params, by_level: bool = False) -> int:
    """What training holds for each row beside its bins, whether or not those are paged."""
    outputs = max(params.num_class, 1)
    label, row_lists, margin_and_gradients = 4, 5 if by_level else 8, 12 * outputs
    return label + row_lists + margin_and_gradients + 8 * (outputs > 1) + 8 * (params.subsample < 1)


def plan_pages(
    layout: PageLayout, whole: PageRange, params: Params, backend: Backend, folder: str | None
) -> tuple[PageLayout, PageStore, int]:
    free, n_bytes = backend.free_bytes(), layout.n_bytes(whole)
    for_rows = whole.n_rows * bytes_per_row(params)
    room = int(USABLE * free) - for_rows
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
    store = PinnedStore() if kind == "host" else DiskStore(folder, n_bytes)
    return layout, store, min(page_rows, MAX_PAGE_ROWS)


def _fits_host(n_bytes: int) -> bool:
    """In a container too, whose limit the machine's free memory does not show."""
    if n_bytes < TRIVIAL_BYTES:
        return True
    from distributed.system import memory_limit

    allowed = memory_limit() - psutil.Process().memory_info().rss
    return bool(n_bytes < USABLE * min(psutil.virtual_memory().available, allowed))
