"""Launches wide_histogram.cu."""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import WideGroups
from gpuhist_dist.backend.kernels.tree.histogram_cuda import histogram_grid
from gpuhist_dist.backend.records import Histograms, Page, RowLists, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

MIN_SHARED_SHARE = 1 / 8  # of a sparse page's bins; fewer would not repay the flush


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


def build_wide(
    gpu: CudaLauncher,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    gpairs: Array,
    hist: Histograms,
    wide: WideGroups,
) -> None:
    grid, args = histogram_grid(gpu, hist), (tree, page, lists, gpairs, hist)
    for first, columns, bins in wide.runs:
        run = first, columns, wide.starts, bins
        gpu.launch("wide_histogram.build_wide", grid, 1024, *args, *run, shared=8 * bins)


def build_sparse(
    gpu: CudaLauncher, tree: TreeState, page: Page, lists: RowLists, gpairs: Array, hist: Histograms
) -> None:
    all_bins = hist.parts * hist.part_bins
    share = min(1, gpu.shared_bytes / (8 * all_bins + 4 * hist.n_columns))
    share *= share >= MIN_SHARED_SHARE
    bins, features = int(share * all_bins), int(share * hist.n_columns)
    grid, args = histogram_grid(gpu, hist), (tree, page, lists, gpairs, hist, bins, features)
    gpu.launch("wide_histogram.build_sparse", grid, 1024, *args, shared=8 * bins + 4 * features)
