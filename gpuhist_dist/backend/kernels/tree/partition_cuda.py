"""Launches partition.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import PARTITION_TILE, Page, RowLists, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

PHASE_ROWS = 1 << 20


def copy_variant(page: Page) -> dict[str, int]:
    """The macros of level_splits.cuh."""
    return {"COARSE": page.coarseness, "ALL_COPIED": page.all_copied}


def partition_rows(
    gpu: CudaLauncher,
    tree: TreeState,
    page: Page,
    lists: RowLists,
    positions: Array | None,
    max_builds: int,
) -> None:
    blocks, variant = 4 * gpu.multiprocessors, copy_variant(page)
    if len(lists.row_nodes):
        grid = min(blocks, len(lists.row_nodes) // PARTITION_TILE)
        gpu.launch("partition.partition_level", grid, 256, tree, page, lists, **variant)
        return
    # A phase gives each node a tile of its own, so very many nodes do better with fewer phases.
    phases = max(1, page.n_rows // max(PHASE_ROWS, 2 * max_builds * PARTITION_TILE))
    grid = min(blocks, page.n_rows // PARTITION_TILE + max_builds * phases)
    args = tree, page, lists, positions, phases
    gpu.launch("partition.partition_nodes", grid, 256, *args, **variant)
