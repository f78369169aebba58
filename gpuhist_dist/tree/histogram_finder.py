"""Finds splits from histograms of binned rows."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.base import as_words
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import (
    CURSOR_WORDS,
    PARTITION_TILE,
    Column,
    Histograms,
    Page,
    RowLists,
    RowRange,
    Split,
    TreeState,
)
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.binning.binned import Binned, Pages
from gpuhist_dist.params import Params
from gpuhist_dist.tree.gradients import AllRows
from gpuhist_dist.tree.histogram_layout import HistogramLayout
from gpuhist_dist.tree.schedule import Schedule, Step
from gpuhist_dist.tree.split_finder import PlannedInputs, SplitFinder

# The root's totals are all-reduced with its histogram, in a header of whole cache lines.
LINE_WORDS = 16
# A step's histograms up to this size stay in a GPU's L2 cache, so short sums would save nothing.
MIN_SHORTENED_BYTES = 24 << 20


class HistogramFinder(SplitFinder):
    """`group` has the ranks that hold other rows of the same columns.

    `rebin`, if given, refills the pages for each output. `positions` has each row's node when the
    split columns may be on another rank. With `by_level`, only nodes that are built get row lists.
    """

    def __init__(
        self,
        params: Params,
        backend: Backend,
        group: Group,
        binned: Binned,
        pages: Pages,
        layout: HistogramLayout,
        schedule: Schedule,
        sample: AllRows,
        positions: Array | None,
        rebin: Callable[[], None] | None,
        by_level: bool,
    ) -> None:
        self._backend, self._group, self._binned, self._pages = backend, group, binned, pages
        self._layout, self._sample, self._positions, self._rebin = layout, sample, positions, rebin
        self._starts_output = itertools.cycle([True] + [False] * (params.num_parallel_tree - 1))
        self._category_limits = params.max_cat_to_onehot, params.max_cat_threshold
        self._has_categories = bool(binned.cuts.categorical.any())

        part_words = 2 * layout.part_bins
        self._max_frontier, n_outputs = schedule.max_frontier, layout.n_outputs
        self._header = -(-2 * n_outputs // LINE_WORDS) * LINE_WORDS
        self._built = backend.scratch(
            self._header + schedule.max_builds * n_outputs * layout.parts * part_words, np.int64
        )
        self.max_summed_words = len(self._built)
        self._cache = backend.scratch(schedule.n_slots * n_outputs * part_words, np.int64)
        self._columns = backend.records(layout.n_columns, Column)
        (columns,) = layout.columns(None)
        backend.write_records(self._columns, columns)
        self.totals = self._own_totals = self._built[:2]
        # The bins of a column with no missing value add up to the totals, which saves a pass.
        complete = columns[(columns["bins"] > 0) & (columns["has_missing"] == 0)][:1]
        if len(complete) and not (sample.drops_rows or rebin or params.colsample_bytree < 1):
            first = complete["part"][0] * part_words + 2 * complete["offset"][0] + self._header
            self.totals, self._own_totals = self._built[first:][: 2 * complete["bins"][0]], None
        keys = schedule.max_frontier * layout.part_bins * self._has_categories
        splits = backend.records(schedule.max_frontier * layout.n_columns, Split)
        self.candidates = Candidates(
            splits, layout.n_columns, backend.scratch(keys, np.int64), layout.part_bins
        )

        page = binned.layout
        wide_bins = binned.cuts.max_counts[page.wide_features]
        plain = backend.name == "cuda" and not (page.sparse or page.n_wide or self._has_categories)
        shortens = plain and n_outputs == 1 and self._is_large(schedule.max_builds)
        self._short_in_cache = backend.empty(
            shortens * max(schedule.n_slots, 1) * layout.n_columns, np.uint8
        )
        # Builds that other pages or ranks add to need all their bits.
        shortens &= group.size == len(binned.page_ranges) == 1 and not page.has_bundles
        self._short_in_built = backend.empty(
            shortens * schedule.max_builds * layout.n_columns, np.uint8
        )
        self._wide_groups = backend.kernels.group_wide_columns(wide_bins.tolist())
        longest = max((page_range.n_rows for page_range in binned.page_ranges), default=0)
        self._packed = backend.scratch(longest * layout.n_lanes * layout.packs, np.uint8)
        # Partitioning by level never reads the previous lists, so one buffer is enough.
        self._rows = backend.scratch((1 if by_level else 2, len(sample.gpairs)), np.int32)
        self.row_lists: dict[int, RowLists] = {}  # by a page's first row
        self._row_nodes = {
            first_row: backend.empty(-(-n_rows // PARTITION_TILE) * PARTITION_TILE, np.uint8)
            for first_row, n_rows, _ in binned.page_ranges
            if by_level
        }
        self._by_step: dict[Step, Histograms] = {}
        self._cursors = backend.zeros(schedule.max_builds * CURSOR_WORDS, np.int64)
        self._ranges = backend.zeros((len(binned.page_ranges), 0), np.int64)

    def reserve(self, capacity: int) -> None:
        backend, known = self._backend, self._ranges
        self._ranges = backend.zeros((len(known), capacity), np.int64)
        if known.size:
            self._ranges[:, : known.shape[1]] = known
        self._by_page = []
        pages = self._binned.page_ranges
        for (first_row, n_rows, _), ranges in zip(pages, self._ranges, strict=True):
            rows = slice(first_row, first_row + n_rows)
            lists = self.row_lists[first_row] = RowLists(
                self._rows[0, rows],
                self._rows[-1, rows],
                backend.as_records(as_words(ranges), RowRange),
                self._cursors,
                self._row_nodes.get(first_row, backend.empty(0, np.uint8)),
                +self._sample.drops_rows,
            )
            positions = None if self._positions is None else self._positions[rows]
            self._by_page.append((lists, rows, positions))

    def plan(self, features: NDArray[np.bool_] | None) -> PlannedInputs:
        if self._rebin:  # the columns depend on cuts that are yet to be found
            by_tree = itertools.repeat(None) if features is None else iter(features[:, None])
            self._planned: Iterator[NDArray[np.bool_] | None] = by_tree
        elif features is not None:
            return [(self._columns, self._layout.columns(features))]
        return []

    def prepare(self) -> None:
        if self._rebin:
            if next(self._starts_output):
                self._rebin()
            self._backend.write_records(self._columns, self._layout.columns(next(self._planned)))

    def begin_tree(self, tree: TreeState) -> None:
        self._backend.clear(self._ranges)

    def sums_to_clear(self, step: Step) -> Array:
        if step.max_builds and not len(self._histograms(step).short_in_built):
            return self._histograms(step).built
        return self._built[:0]  # with short sums, `build_narrow` clears what it must

    def build_histograms(self, tree: TreeState, step: Step) -> None:
        backend, layout, hist = self._backend, self._layout, self._histograms(step)
        words = 2 * layout.parts * hist.stage_builds * layout.part_bins
        stages = [
            hist._replace(
                built=hist.built[at : at + words], first_build=at // words * hist.stage_builds
            )
            if words < len(hist.built)
            else hist
            for at in range(0, len(hist.built), words)
        ]
        with_header = self._built[: self._header + len(hist.built)]
        if step.is_root:
            backend.clear(with_header)
        for number, (_, stored) in enumerate(self._pages()):
            page = self._partition(tree, step, number, stored)
            lists, rows, _ = self._by_page[number]
            gpairs = self._sample.by_output[:, rows]
            for stage in stages:
                self._add_page(
                    tree, page, lists, gpairs, stage._replace(all_zero=0) if number else stage
                )
                if number + 1 == len(self._by_page) and len(stages) > 1:
                    with backend.on_side_stream() if self._group.capturable else nullcontext():
                        self._exchange(stage.built)
        backend.join()
        if step.is_root:
            self._group.allreduce(with_header)
        elif len(stages) == 1 or not self._by_page:
            for stage in stages:
                self._exchange(stage.built)

    def _add_page(
        self, tree: TreeState, page: Page, lists: RowLists, gpairs: Array, hist: Histograms
    ) -> None:
        """`gpairs` is [output, row, 2]."""
        kernels, args = self._backend.kernels, (tree, page, lists, gpairs[0], hist)
        if page.n_lanes:
            kernels.build_narrow(*args)
        if page.n_wide:
            kernels.build_wide(*args, self._wide_groups)
        if page.sparse:
            kernels.build_sparse(*args)

    def _partition(self, tree: TreeState, step: Step, number: int, page: Page) -> Page:
        """List the page's rows by node. Return the page, cut down to the sampled columns."""
        kernels, layout = self._backend.kernels, self._layout
        lists, rows, positions = self._by_page[number]
        if step.is_root:
            kernels.list_root_rows(tree, self._sample.gpairs[rows], lists, self._own_totals)
        else:
            kernels.partition_rows(tree, page, lists, positions, step.max_builds)
        if not layout.packs:
            return page
        narrow = self._packed[: page.n_rows * layout.n_lanes]
        packed = page._replace(narrow=narrow, n_lanes=layout.n_lanes)
        if step.is_root or len(self._by_page) > 1:
            kernels.pack_lanes(page, self._columns, packed)
        return packed

    def _exchange(self, built: Array) -> None:
        (self._group.allreduce if self._layout.parts == 1 else self._group.reduce_scatter)(built)

    def evaluate_splits(self, tree: TreeState, step: Step) -> None:
        kernels, hist = self._backend.kernels, self._histograms(step)
        kernels.evaluate_numeric(
            tree, hist, self._binned.edges.values, self.candidates, step.max_frontier
        )
        if self._has_categories:
            limits = self._category_limits
            kernels.evaluate_categorical(tree, hist, *limits, self.candidates, step.max_frontier)

    def _is_large(self, builds: int) -> bool:
        return builds * self._layout.part_bytes > MIN_SHORTENED_BYTES

    def _histograms(self, step: Step) -> Histograms:
        if step not in self._by_step:
            self._by_step[step] = self._lay_out(step)
        return self._by_step[step]

    def _lay_out(self, step: Step) -> Histograms:
        layout = self._layout
        stages = layout.stages(step.max_builds)
        builds = step.max_builds * layout.n_outputs
        words = 2 * layout.parts * builds * layout.part_bins
        shortens = not step.is_root and self._is_large(step.max_builds)
        return Histograms(
            built=self._built[self._header : self._header + words],
            cache=self._cache,
            short_in_built=self._short_in_built[: None if shortens else 0],
            short_in_cache=self._short_in_cache,
            columns=self._columns,
            n_columns=layout.n_columns,
            max_numeric_bins=layout.max_numeric_bins,
            stage_builds=builds // stages,
            parts=layout.parts,
            part_bins=layout.part_bins,
            own_part=self._group.rank % layout.parts,
            first_build=0,
            all_zero=1,
        )
