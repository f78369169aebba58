"""Launches histogram.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import Histograms, Page, RowLists, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

TABLE_BYTES = 256 * 2 * 32 * 4
CACHED_BYTES = 64 << 20  # a smaller page is served mostly from the L2 cache


def histogram_grid(gpu: CudaLauncher, hist: Histograms) -> int:
    """A block fills a multiprocessor, and NCCL needs some to send the previous stage."""
    return gpu.multiprocessors - (gpu.multiprocessors // 4 if hist.first_build else 0)


def build_narrow(
    gpu: CudaLauncher, tree: TreeState, page: Page, lists: RowLists, gpairs: Array, hist: Histograms
) -> None:
    # Two tables halve the fetches from memory, but take twice as long to flush.
    uncached = len(page.narrow) + gpairs.nbytes > CACHED_BYTES
    tables = 2 if uncached and page.n_lanes > 32 and gpu.shared_bytes >= 2 * TABLE_BYTES else 1
    grid, short = histogram_grid(gpu, hist), int(len(hist.short_in_built) > 0)
    variant = {
        "TABLES": tables,
        "TAIL_LANES": page.n_lanes % (32 * tables),
        "IN_STEP": int(uncached and page.n_lanes <= 32),  # longer rows lose more by waiting
        "BUNDLES": page.has_bundles,
        "SHORT_SUMS": short,
    }
    if short:
        gpu.launch("histogram.clear_narrow", grid, 1024, tree, page, lists, hist, **variant)
    args = tree, page, lists, gpairs, hist
    gpu.launch("histogram.build_narrow", grid, 1024, *args, shared=tables * TABLE_BYTES, **variant)
