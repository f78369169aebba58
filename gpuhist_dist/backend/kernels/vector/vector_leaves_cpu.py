"""The values of a finished tree's vector leaves, from the gradients of its rows."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.splits.gain_cpu import fixed_point, leaf_weight
from gpuhist_dist.backend.kernels.vector.output_gain_cpu import split_sums
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cpu.intrinsics import add_pair
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, f64, jit
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def sum_outputs(
    cpu: CpuLauncher, gpairs: Array, leaves: Array | None, scaled: Array, sums: Array
) -> None:
    n_outputs, n_rows, _ = gpairs.shape
    leaves = np.zeros(n_rows, np.int32) if leaves is None else leaves
    cpu.parallel_for(_sum_outputs, n_outputs, gpairs, leaves, scaled, sums, cost=n_rows)


def fit_vectors(
    cpu: CpuLauncher,
    tree: TreeState,
    scaled: Array,
    leaf_sums: Array,
    limited: Array,
    nodes: Array,
    vectors: Array,
) -> None:
    _fit_vectors(tree, scaled, leaf_sums, limited, nodes, vectors)
    tree.nodes["value"][: tree.counters["n_nodes"][0]] = 0


def swap_values(cpu: CpuLauncher, tree: TreeState, values: Array) -> None:
    own = tree.nodes["value"][: tree.counters["n_nodes"][0]]
    values[: len(own)], own[:] = own, values[: len(own)].copy()


def add_vectors(cpu: CpuLauncher, values: Array, leaves: Array, margins: Array) -> None:
    cpu.parallel_for(_add_vectors, len(leaves), values, leaves, margins, cost=len(margins))


@jit
def _sum_outputs(
    begin: int, end: int, gpairs: Array, leaves: Array, scaled: Array, sums: Array
) -> None:
    for output in range(begin, end):
        own, local = scaled[output % len(scaled)], np.zeros(2 * len(sums), np.int64)
        g_scale, h_scale, pairs = own.g_scale, own.h_scale, gpairs[output]
        for row in range(len(leaves)):
            g, h = fixed_point(pairs[row, 0], pairs[row, 1], g_scale, h_scale)
            add_pair(local, 2 * leaves[row], g, h)
        for node in range(len(sums)):
            sums[node, output, 0] += local[2 * node]
            sums[node, output, 1] += local[2 * node + 1]


@bare
def _fit_vectors(
    tree: TreeState,
    by_output: Array,
    leaf_sums: Array,
    limited: Array,
    nodes: Array,
    vectors: Array,
) -> None:
    """Children come after their parent, so one pass each way suffices."""
    n_nodes, eta = tree.counters[0].n_nodes, f32(tree.params[0].eta)
    for output in range(len(by_output)):
        scaled = by_output[output]
        limit = tree.params[0].leaf_limit if limited[output] else f32(np.inf)
        for number in range(n_nodes - 1, -1, -1):
            own, left = nodes[number], tree.nodes[number].left
            own.g, own.h = leaf_sums[number, output, 0], leaf_sums[number, output, 1]
            own.lower, own.upper = -scaled.weight_bound, scaled.weight_bound
            if left:
                own.g, own.h = nodes[left].g + nodes[left + 1].g, nodes[left].h + nodes[left + 1].h
        for number in range(n_nodes):
            own, left = nodes[number], tree.nodes[number].left
            if left and tree.constrained:
                child, direction = nodes[left], tree.monotone[tree.nodes[number].feature]
                split_sums(scaled, own, child.g, child.h, direction, child, nodes[left + 1])
            weight = leaf_weight(scaled, own.g, own.h, own.lower, own.upper)
            vectors[0, output, number] = f64(weight) * scaled.weight_unit + 0.0
            value = vectors[0, output, number] * eta
            vectors[1, output, number] = (
                limit if value > limit else -limit if value < -limit else value
            )


@bare
def _add_vectors(begin: int, end: int, values: Array, leaves: Array, margins: Array) -> None:
    for output in range(len(margins)):
        for row in range(begin, end):
            margins[output, row] += values[output, leaves[row]]
