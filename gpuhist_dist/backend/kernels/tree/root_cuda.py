"""Launches root.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import RowLists, TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def count_exponents(gpu: CudaLauncher, pairs: Array, counts: Array) -> None:
    grid = gpu.grid(-(-len(pairs) // 4), 512)
    gpu.launch("root.count_exponents", grid, 512, pairs, len(pairs), counts)


def begin_tree(gpu: CudaLauncher, tree: TreeState, counts: Array) -> None:
    gpu.launch("root.begin_tree", 1, 32, tree, counts)


def list_root(
    gpu: CudaLauncher, tree: TreeState, pairs: Array, lists: RowLists, totals: Array | None
) -> None:
    grid = 1 if totals is None else gpu.grid(-(-len(pairs) // 8))
    gpu.launch("root.list_root", grid, 256, tree, pairs, len(pairs), lists, totals)


def plant_root(gpu: CudaLauncher, tree: TreeState, totals: Array) -> None:
    gpu.launch("root.plant_root", 1, 32, tree, totals, len(totals) // 2)
