"""Launches root.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import RowLists, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def count_exponents(gpu: CudaLauncher, gpairs: Array, counts: Array) -> None:
    n_outputs = counts.size // 512
    n_rows = gpairs.size // (2 * n_outputs)
    grid = -(-gpu.grid(-(-n_outputs * n_rows // 4), 512) // n_outputs), n_outputs
    gpu.launch("root.count_exponents", grid, 512, gpairs, n_rows, counts)


def choose_scales(gpu: CudaLauncher, tree: TreeState, counts: Array, scaled: Array) -> None:
    gpu.launch("root.choose_scales", len(scaled), 32, tree, counts, scaled)


def begin_tree(gpu: CudaLauncher, tree: TreeState, counts: Array) -> None:
    gpu.launch("root.begin_tree", 1, 32, tree, counts)


def list_root_rows(
    gpu: CudaLauncher, tree: TreeState, gpairs: Array, lists: RowLists, totals: Array | None
) -> None:
    grid = 1 if totals is None else gpu.grid(-(-len(gpairs) // 8))
    gpu.launch("root.list_root_rows", grid, 256, tree, gpairs, len(gpairs), lists, totals)


def set_root_sums(gpu: CudaLauncher, tree: TreeState, totals: Array) -> None:
    gpu.launch("root.set_root_sums", 1, 32, tree, totals, len(totals) // 2)
