"""Launches ellpack.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import GROUP_LANES, Edges, Page, RawRows
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher

MAX_BLOCKS_IN_Y = 1024


def fill_dense(
    gpu: CudaLauncher,
    rows: RawRows,
    edges: Edges,
    features_by_column: Array,
    page: Page,
    first_row: int,
) -> None:
    groups = min(-(-page.n_lanes // 32), MAX_BLOCKS_IN_Y)
    across = min(-(-rows.n_rows // 512), max(1, 6 * gpu.multiprocessors // max(groups, 1)))
    for nth, feature_at in enumerate(features_by_column):
        args = rows, edges, feature_at, page, first_row
        gpu.launch("ellpack.fill_narrow", (across, groups), 256, *args, nth == 0)
    args = rows, edges, features_by_column[0], page, first_row
    gpu.launch("ellpack.fill_wide", gpu.grid(rows.n_rows * page.n_wide), 256, *args)


def fill_sparse(
    gpu: CudaLauncher, rows: RawRows, edges: Edges, page: Page, first_row: int, first_value: int
) -> None:
    grid = gpu.grid(max(len(rows.values), rows.n_rows + 1))
    args = rows, len(rows.values), edges, page, first_row, first_value
    gpu.launch("ellpack.fill_sparse", grid, 256, *args)


def copy_by_column(gpu: CudaLauncher, page: Page) -> None:
    if page.coarseness:
        gpu.launch(
            "ellpack.copy_coarsely", gpu.grid(page.n_rows), 256, page, COARSE=page.coarseness
        )
    else:
        gpu.launch("ellpack.copy_by_column", gpu.grid(page.n_rows), 256, page)


def pack_lanes(gpu: CudaLauncher, page: Page, columns: Array, packed: Page) -> None:
    groups = min(-(-packed.n_lanes // GROUP_LANES), MAX_BLOCKS_IN_Y)
    grid = -(-gpu.grid(4 * page.n_rows * groups) // groups), groups
    gpu.launch("ellpack.pack_lanes", grid, 256, page, columns, packed.narrow, packed.n_lanes)


def decode_page(gpu: CudaLauncher, page: Page, edges: Edges, first: int, values: Array) -> None:
    args = page, edges, len(edges.count), first, values.size, values
    gpu.launch("ellpack.decode", gpu.grid(values.size), 256, *args)
