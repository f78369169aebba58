"""Turns a shard into pages of bins, and keeps them for the next fit."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.base import Check, as_words
from gpuhist_dist.backend.records import Edges, Page, Place
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.binning.column_stats import ColumnStats, column_stats
from gpuhist_dist.data.binning.cuts import Cuts, find_cuts
from gpuhist_dist.data.binning.page_stores import PageStore
from gpuhist_dist.data.binning.pages import PageLayout, PageRange
from gpuhist_dist.data.binning.paging import plan_pages
from gpuhist_dist.data.loading import BatchLoader, LoadedBatch
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.params import Params

DECODED_CELLS = 1 << 24

Pages = Callable[[], Iterator[tuple[PageRange, Page]]]


@dataclass(eq=False)
class Binned:
    backend: Backend
    cuts: Cuts
    edges: Edges  # the cuts, in the back end's memory
    layout: PageLayout
    store: PageStore
    page_rows: int
    has_missing: NDArray[np.bool_]  # by feature, on any rank
    row_location: tuple[int, int]  # this rank's first row, and the rows of all ranks
    page_ranges: list[PageRange] = dataclasses.field(default_factory=list)
    raw_released: bool = False

    @property
    def resident(self) -> bool:
        return self.store.kind == "off"

    @functools.cached_property
    def _places(self) -> Array:
        return self.backend.as_records(self.backend.asarray(as_words(self.layout.places)), Place)

    def pages(self, backend: Backend, check: Check = lambda: None) -> Pages:
        blocks = self.store.reader(backend, check)

        def one_pass() -> Iterator[tuple[PageRange, Page]]:
            for block, page_range in zip(blocks(), self.page_ranges, strict=True):
                yield page_range, self.layout.view(block, page_range, self._places)

        return list(one_pass()).__iter__ if self.resident else one_pass

    def fill(self, loader: BatchLoader, backend: Backend, n_rows: int) -> None:
        """Bin the rows, or bin them again in place."""
        features, kernels = backend.asarray(self.layout.features_by_column), backend.kernels

        def fill_page(page_range: PageRange, parts: Iterator[LoadedBatch], block: Array) -> None:
            page, first_value = self.layout.view(block, page_range, self._places), 0
            for first_row, _, rows in parts:
                first_row -= page_range.first_row
                if page.sparse:
                    kernels.fill_sparse(rows, self.edges, page, first_row, first_value)
                    first_value += len(rows.values)
                else:
                    kernels.fill_dense(rows, self.edges, features, page, first_row)
            if page.n_copied:
                kernels.copy_by_column(page)

        self.page_ranges = []
        step = self.page_rows
        for number, parts in itertools.groupby(
            loader.split_at(step), lambda p: p.first_row // step
        ):
            page_range = PageRange(number * step, min(step, n_rows - number * step))
            if self.layout.sparse:  # its size is known only once its rows have been seen
                held = list(parts)
                page_range = page_range._replace(
                    n_values=sum(len(loaded.rows.values) for loaded in held)
                )
                parts = iter(held)
            fill = functools.partial(fill_page, page_range, parts)
            self.store.write(backend, number, self.layout.n_bytes(page_range), fill)
            self.page_ranges.append(page_range)

    def decoded(self) -> Iterator[Batch]:
        """The rows, with each value lowered to the edge of its bin."""
        backend, n_features = self.backend.for_this_thread(), len(self.cuts.counts)
        with backend:
            pages = self.pages(backend)()

        def batches() -> Iterator[Batch]:
            for page_range, page in pages:
                if page.sparse:
                    values = backend.empty(page_range.n_values, np.float32)
                    backend.kernels.decode_page(page, self.edges, 0, values)
                    yield SparseBatch(
                        page.row_start.copy(), page.features.copy(), values, n_features
                    )
                    continue
                step = max(1, DECODED_CELLS // n_features)
                for first in range(0, page.n_rows, step):
                    values = backend.empty((min(step, page.n_rows - first), n_features), np.float32)
                    backend.kernels.decode_page(page, self.edges, first * n_features, values)
                    yield values

        source = batches()
        while True:
            with backend:  # entered for each batch, since the caller's code runs between them
                batch = next(source, None)
            if batch is None:
                return
            yield batch


def quantise(
    shard: Shard,
    params: Params,
    backend: Backend,
    group: Group,
    *,
    cuts: Cuts | None = None,
    release_raw: bool = False,
) -> Binned:
    """All ranks call this together. With `release_raw`, the shard keeps only its bins."""
    binned: Binned | None = shard.binned
    if binned and binned.raw_released:
        if "max_bin" in params.model_fields_set and params.max_bin != binned.cuts.max_bin:
            raise ParameterError(
                f"max_bin={params.max_bin}, but the matrix was binned with "
                f"max_bin={binned.cuts.max_bin}; give both the same"
            )
        cuts, release_raw = cuts or binned.cuts, True
        if params.external_memory == "auto" and not binned.resident:
            params = params.updated({"external_memory": binned.store.kind})
    row_location = group.locate(shard.n_rows)
    usable = bool(binned and _is_reusable(binned, params, backend, row_location, cuts))
    if not group.all(usable):
        if not (
            binned and binned.raw_released
        ):  # free the old pages, unless they are the only copy
            shard.binned = binned = None
        loader = BatchLoader(shard, backend, keep=keeps_rows(params, backend))
        weights = None if cuts else shard.targets.weight
        stats = column_stats(loader, shard.n_rows, shard.schema, weights, backend, group)
        cuts = cuts or find_cuts(loader, stats, params.max_bin, backend, group)
        cuts = dataclasses.replace(cuts, max_counts=cuts.counts)  # these edges never move
        binned = bin_rows(shard, loader, stats, cuts, params, backend, not release_raw)
    assert binned is not None
    if release_raw:
        binned.raw_released, shard.batches = True, binned.decoded
    shard.binned = binned  # last, since a fit on another thread may read it
    return binned


def keeps_rows(params: Params, backend: Backend) -> bool:
    """Whether to hold uploaded rows between passes. The CPU uploads nothing."""
    return backend.name == "cuda" and params.external_memory in ("auto", "off")


def bin_rows(
    shard: Shard,
    loader: BatchLoader,
    stats: ColumnStats,
    cuts: Cuts,
    params: Params,
    backend: Backend,
    in_training: bool = True,
) -> Binned:
    whole = PageRange(0, shard.n_rows, stats.own_values)
    has_missing = stats.counts < stats.total_rows
    missing = (stats.total_rows - stats.counts) / max(stats.total_rows, 1)
    layout = PageLayout.of(cuts, missing, shard.n_rows, shard.sparse)
    layout, store, page_rows = plan_pages(layout, whole, shard, params, backend, in_training)
    row_location = stats.first_row, stats.total_rows
    binned = Binned(
        backend, cuts, cuts.on(backend), layout, store, page_rows, has_missing, row_location
    )
    binned.fill(loader, backend, shard.n_rows)
    backend.wait()  # the caller may change its rows, and other threads may read the pages
    return binned


def _is_reusable(
    binned: Binned,
    params: Params,
    backend: Backend,
    row_location: tuple[int, int],
    cuts: Cuts | None,
) -> bool:
    kind = (
        "off"
        if (params.external_memory, backend.name) == ("host", "cpu")
        else params.external_memory
    )
    return (
        binned.backend.device_name == backend.device_name
        and binned.row_location == row_location
        and (binned.cuts.same_as(cuts) if cuts else binned.cuts.max_bin == params.max_bin)
        and kind in ("auto", binned.store.kind)
        and params.page_rows in (None, binned.page_rows)
    )
