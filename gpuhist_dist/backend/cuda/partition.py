"""Launches partition.cu."""

from gpuhist_dist.backend.contract import Array
from gpuhist_dist.backend.cuda.launcher import Launcher
from gpuhist_dist.backend.records import Growth, Page, RowLists

TILE = 4096
PHASE_ROWS = 1 << 20


def partition(
    gpu: Launcher, tree: Growth, page: Page, lists: RowLists, positions: Array | None, width: int
) -> None:
    # A phase gives each node a tile of its own, so very many nodes do better with fewer phases.
    phases = max(1, page.n_rows // max(PHASE_ROWS, 2 * width * TILE))
    grid = min(4 * gpu.multiprocessors, page.n_rows // TILE + width * phases)
    gpu.launch("partition.partition", grid, 256, tree, page, lists, positions, phases)
