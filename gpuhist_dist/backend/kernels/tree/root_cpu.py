"""The start of a tree: the fixed-point scale, the root's rows, and their sums."""

import math

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import FLOAT_MAX
from gpuhist_dist.backend.kernels.splits.gain_cpu import fixed_point, set_sums
from gpuhist_dist.backend.records import RowLists, TreeState
from gpuhist_dist.backend.runtime.cpu.jit import bare, float_bits
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher

LARGEST = float(FLOAT_MAX)


def count_exponents(cpu: CpuLauncher, gpairs: Array, counts: Array) -> None:
    counts = counts.reshape(-1, 512)
    for pairs, own in zip(gpairs.reshape(len(counts), -1, 2), counts, strict=True):
        cpu.parallel_sum(_count_exponents, len(pairs), pairs, into=own)


def choose_scales(cpu: CpuLauncher, tree: TreeState, counts: Array, scaled: Array) -> None:
    for output, own in enumerate(counts):
        _scale_params(tree, own, scaled[output:])


def _scale_params(tree: TreeState, counts: Array, scaled: Array) -> None:
    params = dict(zip(tree.params.dtype.names, tree.params[0].item(), strict=True))
    g_scale, h_scale = (2.0 ** _choose_shift(side) for side in counts.reshape(2, 256))
    weight_unit = h_scale / g_scale
    gain_unit = weight_unit / g_scale
    broken = counts[255] or counts[511]
    min_h = 4e18 if broken else min(params["min_child_weight"] * h_scale, 4e18)
    bound = min(params["max_delta_step"] / weight_unit or LARGEST, LARGEST)
    _fill(
        scaled,
        min_h=max(math.ceil(min_h), 1),
        weight_unit=weight_unit,
        gain_unit=gain_unit,
        cover_unit=math.inf if broken else 1 / h_scale,
        g_scale=g_scale,
        h_scale=h_scale,
        reg_lambda=min(params["reg_lambda"] * h_scale, LARGEST),
        reg_alpha=min(params["reg_alpha"] * g_scale, LARGEST),
        min_gain=min(params["min_gain"] / gain_unit, LARGEST),
        gamma=min(params["gamma"] / gain_unit, LARGEST),
        weight_bound=bound,
        bounded=params["max_delta_step"] > 0 or tree.constrained,
    )


def begin_tree(cpu: CpuLauncher, tree: TreeState, counts: Array) -> None:
    _scale_params(tree, counts, tree.scaled)
    slot, bound, key = tree.n_slots - 1, tree.scaled["weight_bound"][0], tree.params["node_key"][0]
    tree.free_slots[:] = np.arange(tree.n_slots)
    tree.builds[0] = 0
    _fill(tree.nodes, lower=-bound, upper=bound, parent=-1, key=key, slot=slot)
    _fill(tree.frontier, subtract_from=-1, cache_slot=slot)
    _fill(tree.counters, n_nodes=1, n_leaves=1, n_builds=1, n_frontier=1, n_free=max(slot, 0))


def list_root_rows(
    cpu: CpuLauncher, tree: TreeState, gpairs: Array, lists: RowLists, totals: Array | None
) -> None:
    if totals is not None:
        cpu.parallel_sum(_add_pairs, len(gpairs), tree.scaled, gpairs, into=totals)
    if len(lists.ranges):
        listed = (
            _list_rows(tree.scaled, gpairs, lists.even) if lists.root_is_listed else len(gpairs)
        )
        lists.ranges[0] = len(gpairs), listed


def set_root_sums(cpu: CpuLauncher, tree: TreeState, totals: Array) -> None:
    _set_root_sums(tree.scaled, tree.nodes, totals.reshape(-1, 2).sum(axis=0))


def _fill(records: Array, **fields: float) -> None:
    records[0] = tuple(fields.get(name, 0) for name in records.dtype.names)


def _choose_shift(counts: Array) -> int:
    top = int(np.flatnonzero(counts).max(initial=0))
    if not top:
        return 0
    highest = counts[top : max(top - 24, 0) : -1].tolist()
    mass = sum(count << (23 - below) for below, count in enumerate(highest))
    mean_below = math.frexp(1.5 * mass / int(counts.sum()))[1] + (top - 127 - 23)
    return min(30 - (top - 126), 20 - mean_below, 126)


@bare
def _count_exponents(begin: int, end: int, gpairs: Array, counts: Array) -> None:
    for row in range(begin, end):
        counts[float_bits(gpairs[row, 0]) >> 23 & 255] += 1
        counts[256 + (float_bits(gpairs[row, 1]) >> 23 & 255)] += 1


@bare
def _add_pairs(begin: int, end: int, scaled: Array, gpairs: Array, totals: Array) -> None:
    g_scale, h_scale = scaled[0].g_scale, scaled[0].h_scale
    total_g = total_h = 0
    for row in range(begin, end):
        g, h = fixed_point(gpairs[row, 0], gpairs[row, 1], g_scale, h_scale)
        total_g += g
        total_h += h
    totals[0] += total_g
    totals[1] += total_h


@bare
def _list_rows(scaled: Array, gpairs: Array, rows: Array) -> int:
    at = len(gpairs)
    for row in range(len(gpairs) - 1, -1, -1):
        g, h = fixed_point(gpairs[row, 0], gpairs[row, 1], scaled[0].g_scale, scaled[0].h_scale)
        rows[at - 1] = row
        at -= (g | h) != 0
    return len(gpairs) - at


@bare
def _set_root_sums(scaled: Array, nodes: Array, totals: Array) -> None:
    set_sums(scaled[0], nodes[0], totals[0], totals[1])
