"""Launches histogram.cu."""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import WideGroups
from gpuhist_dist.backend.records import Histograms, Page, RowLists, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

TABLE_BYTES = 256 * 2 * 32 * 4
CACHED_BYTES = 64 << 20  # a smaller page is served mostly from the L2 cache
MIN_SHARED_SHARE = 1 / 8


def group_wide_columns(gpu: CudaLauncher, bins: Sequence[int]) -> WideGroups:
    room = gpu.shared_bytes // 8
    runs: list[tuple[int, int, int]] = []
    starts = []
    for column, count in enumerate(bins):
        needed = count if count <= room else 0
        joins = bool(runs) and bool(needed) == bool(runs[-1][2]) and runs[-1][2] + needed <= room
        first, columns, used = runs.pop() if joins else (column, 0, 0)
        runs.append((first, columns + 1, used + needed))
        starts.append(used)
    return WideGroups(runs, gpu.asarray(np.array(starts, np.int32)))


def build_histograms(
    gpu: CudaLauncher,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    gpairs: Array,
    hist: Histograms,
    wide: WideGroups,
) -> None:
    args = tree, page, lists, gpairs, hist
    # A block fills a multiprocessor, and NCCL needs some to send the previous stage.
    grid = gpu.multiprocessors - (gpu.multiprocessors // 4 if hist.first_build else 0)
    if page.sparse:
        bins, features = _shared_of_sparse(gpu, hist)
        shared = 8 * bins + 4 * features
        gpu.launch("histogram.build_sparse", grid, 1024, *args, bins, features, shared=shared)
    if page.n_lanes:
        # Two tables halve the fetches from memory, but take twice as long to flush.
        uncached = page.n_lanes > 32 and len(page.narrow) > CACHED_BYTES
        tables = 2 if uncached and gpu.shared_bytes >= 2 * TABLE_BYTES else 1
        shared = tables * TABLE_BYTES
        short = int(len(hist.short_in_built) > 0)
        variant = {"TABLES": tables, "BUNDLES": page.has_bundles, "SHORT_SUMS": short}
        if short:
            gpu.launch("histogram.clear_narrow", grid, 1024, tree, page, lists, hist, **variant)
        gpu.launch("histogram.build_narrow", grid, 1024, *args, shared=shared, **variant)
    for first, columns, bins in wide.runs:
        run = first, columns, wide.starts, bins
        gpu.launch("histogram.build_wide", grid, 1024, *args, *run, shared=8 * bins)


def _shared_of_sparse(gpu: CudaLauncher, hist: Histograms) -> tuple[int, int]:
    """The bins and the features to sum in shared memory: none, if too few would repay a flush."""
    bins = hist.parts * hist.part_bins
    share = min(1, gpu.shared_bytes / (8 * bins + 4 * hist.n_columns))
    return (int(share * bins), int(share * hist.n_columns)) if share >= MIN_SHARED_SHARE else (0, 0)
