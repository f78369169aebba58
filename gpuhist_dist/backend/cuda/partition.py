"""Launches partition.cu."""

from gpuhist_dist.backend.contract import Array
from gpuhist_dist.backend.cuda.launcher import Launcher
from gpuhist_dist.backend.records import Growth, Page, RowLists

THREADS = 512
BLOCKS = 3
PHASE_ROWS = 1 << 20


def partition(
    gpu: Launcher, tree: Growth, page: Page, lists: RowLists, positions: Array | None, width: int
) -> None:
    # A phase gives each node a tile of its own, so very many nodes do better with fewer phases.
    phases = max(1, page.n_rows // max(PHASE_ROWS, width * 16 * THREADS))
    grid = min(BLOCKS * gpu.multiprocessors, page.n_rows // (8 * THREADS) + width)
    args = tree, page, lists, positions, phases
    gpu.launch("partition.partition", grid, THREADS, *args, THREADS=THREADS)
