"""Launches robust.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def choose_width(
    gpu: CudaLauncher,
    sums: Array,
    total_weight: float,
    slope: float,
    tests_tail: bool,
    states: Array,
) -> None:
    args = sums, total_weight, float(slope), tests_tail, len(states), states
    gpu.launch("robust.choose_width", gpu.grid(len(states), 32), 32, *args)


def follow_gradient(
    gpu: CudaLauncher, tree: TreeState, state: Array, slope: float, searches: Array
) -> None:
    args = tree, state, float(slope), len(searches), searches
    gpu.launch("robust.follow_gradient", gpu.grid(len(searches), 128), 128, *args)
