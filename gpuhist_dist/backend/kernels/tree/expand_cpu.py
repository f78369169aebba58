"""The end of a step: nodes get their best splits, and the policy makes the next frontier."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.kernels.common.common_cpu import FLOAT_MAX
from gpuhist_dist.backend.kernels.common.random_cpu import derive
from gpuhist_dist.backend.kernels.splits.gain_cpu import Record, beats, leaf_weight, set_sums
from gpuhist_dist.backend.records import ACCEPTED, KEPT, OPEN, BestSplits, TreeState
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, f64, float_bits, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def select_best_splits(
    cpu: CpuLauncher, tree: TreeState, candidates: Candidates, best_splits: BestSplits
) -> None:
    cpu.clear(best_splits.splits)
    cpu.clear(best_splits.categories)
    _select_best(tree, *candidates, best_splits)


def expand_depthwise(
    cpu: CpuLauncher, tree: TreeState, best_splits: BestSplits, max_builds: int, sums: Array
) -> None:
    cpu.clear(sums)
    _apply_best_splits(tree, best_splits)
    _split_in_order(tree, max_builds)


def expand_leafwise(
    cpu: CpuLauncher, tree: TreeState, best_splits: BestSplits, max_builds: int, sums: Array
) -> None:
    cpu.clear(sums)
    if not tree.counters["done"][0]:
        _apply_best_splits(tree, best_splits)
        end = int(tree.counters["n_nodes"][0])
        _accept_known(tree)
        _speculate(tree, end, max_builds)


def finish_tree(cpu: CpuLauncher, tree: TreeState) -> None:
    nodes, scaled = tree.nodes[: tree.counters["n_nodes"][0]], tree.scaled[0]
    kept = np.flatnonzero((nodes["state"] != OPEN) & (nodes["gain"] >= scaled["gamma"]))
    while len(kept):
        nodes["state"][kept] = KEPT
        above = nodes["parent"][kept[kept > 0]]
        kept = above[nodes["state"][above] != KEPT]
    nodes["left"][nodes["state"] != KEPT] = 0
    with np.errstate(all="ignore"):  # the host refuses a tree that is not finite
        nodes["gain"] = np.minimum(f64(nodes["gain"]) * scaled["gain_unit"], FLOAT_MAX)
        nodes["cover"] = nodes["h"] * scaled["cover_unit"]
        nodes["weight"] = f64(nodes["weight"]) * scaled["weight_unit"] + 0.0
        values = nodes["weight"] * tree.params["eta"].astype(np.float32)
        limit = tree.params["leaf_limit"]
        nodes["value"] = np.where(np.abs(values) > limit, np.copysign(limit, values), values)


@bare
def _select_best(
    tree: TreeState,
    candidates: Array,
    n_candidates: int,
    sorted_keys: Array,
    keys_per_item: int,
    best_splits: BestSplits,
) -> None:
    for item in range(tree.counters[0].n_frontier):
        own = item * best_splits.ranks + best_splits.rank
        for i in range(item * n_candidates, (item + 1) * n_candidates):
            if candidates[i].gain > 0 and beats(candidates[i], best_splits.splits[own]):
                best_splits.splits[own] = candidates[i]
        for i in range(best_splits.splits[own].n_categories):
            category = sorted_keys[item * keys_per_item + best_splits.splits[own].bin + i] & 0xFFFF
            word = own * tree.category_words + (category >> 5)
            best_splits.categories[word] |= 1 << (category & 31)


@helper
def _at_last_level(tree: TreeState, depth: int) -> bool:
    return depth + 1 >= tree.max_depth


@bare
def _apply_best_splits(tree: TreeState, best_splits: BestSplits) -> None:
    counters, scaled, words = tree.counters[0], tree.scaled[0], tree.category_words
    for item in range(counters.n_frontier):
        winner = item * best_splits.ranks
        for other in range(winner + 1, winner + best_splits.ranks):
            if beats(best_splits.splits[other], best_splits.splits[winner]):
                winner = other
        split, number = best_splits.splits[winner], tree.frontier[item].node
        node = tree.nodes[number]
        large_enough = tree.post_prunes != 0 or split.gain >= scaled.gamma
        worthwhile = split.gain > scaled.min_gain and large_enough
        if node.slot >= 0 and (not worthwhile or _at_last_level(tree, i64(node.depth))):
            tree.free_slots[counters.n_free], node.slot = node.slot, -1
            counters.n_free += 1
        if worthwhile:
            node.gain, node.feature, node.threshold = split.gain, split.feature, split.threshold
            node.bin = -1 if split.n_categories else split.bin
            node.missing_left = split.missing_left
            node.left_g, node.left_h = split.left_g, split.left_h
        for word in range(words):
            tree.categories[number * words + word] = best_splits.categories[winner * words + word]
    counters.n_frontier = counters.n_to_partition = counters.n_builds = 0


@helper
def _builds_needed(tree: TreeState, node: Record) -> int:
    return 0 if _at_last_level(tree, i64(node.depth)) else 2 if node.slot < 0 else 1


@bare
def _expand(tree: TreeState, number: int, with_work: bool) -> None:
    counters, scaled, parent = tree.counters[0], tree.scaled[0], tree.nodes[number]
    left_g, left_h = parent.left_g, parent.left_h
    right_g, right_h = parent.g - left_g, parent.h - left_h
    direction = tree.monotone[parent.feature]
    middle = f32(0.5) * (
        leaf_weight(scaled, left_g, left_h, parent.lower, parent.upper)
        + leaf_weight(scaled, right_g, right_h, parent.lower, parent.upper)
    )
    keeps = not _at_last_level(tree, parent.depth + 1)
    parent.left = counters.n_nodes
    first_build = counters.n_builds
    for side in range(2):
        child = tree.nodes[parent.left + side]
        child.left, child.feature, child.gain, child.state, child.slot = 0, 0, 0, OPEN, -1
        child.parent, child.depth, child.key = number, parent.depth + 1, derive(parent.key, side)
        child.lower = middle if direction == (1 if side else -1) else parent.lower
        child.upper = middle if direction == (-1 if side else 1) else parent.upper
        set_sums(scaled, child, right_g if side else left_g, right_h if side else left_h)
        child.frontier_index = counters.n_frontier
        if not with_work:
            continue
        item = tree.frontier[child.frontier_index]
        counters.n_frontier += 1
        item.node, item.build, item.subtract_from = parent.left + side, counters.n_builds, -1
        if parent.slot >= 0 and side != (right_h < left_h):
            item.build, item.subtract_from, child.slot = first_build, parent.slot, parent.slot
        else:
            tree.builds[counters.n_builds] = item.node
            counters.n_builds += 1
            if keeps and counters.n_free:
                counters.n_free -= 1
                child.slot = tree.free_slots[counters.n_free]
        item.cache_slot = child.slot if keeps else -1
    counters.n_nodes += 2
    if with_work:
        tree.to_partition[counters.n_to_partition] = number
        counters.n_to_partition += 1


@helper
def _store_counters(tree: TreeState, queue_is_empty: bool) -> None:
    counters = tree.counters[0]
    if counters.n_leaves == tree.max_leaves:
        counters.n_frontier = counters.n_to_partition = counters.n_builds = 0
        queue_is_empty = True
    counters.done = queue_is_empty and not counters.n_frontier


@bare
def _split_in_order(tree: TreeState, max_builds: int) -> None:
    counters = tree.counters[0]
    end = counters.n_nodes
    while counters.cursor < end:
        node = tree.nodes[counters.cursor]
        if node.gain > 0:
            builds = _builds_needed(tree, node)
            full = counters.n_leaves == tree.max_leaves or counters.n_nodes + 2 > tree.capacity
            if full or counters.n_builds + builds > max_builds:
                break
            _expand(tree, i64(counters.cursor), builds > 0)
            node.state = ACCEPTED
            counters.n_leaves += 1
        counters.cursor += 1
    _store_counters(tree, counters.cursor == end)


@helper
def _precedes(tree: TreeState, a: int, b: int) -> bool:
    one, other = tree.nodes[a], tree.nodes[b]
    return one.gain > other.gain if one.gain != other.gain else one.key < other.key


@helper
def _push(tree: TreeState, node: int) -> None:
    if tree.nodes[node].gain > 0:
        at = i64(tree.counters[0].cursor)
        tree.counters[0].cursor += 1
        while at and _precedes(tree, node, tree.heap[(at - 1) >> 1]):
            tree.heap[at], at = tree.heap[(at - 1) >> 1], (at - 1) >> 1
        tree.heap[at] = node


@helper
def _pop(tree: TreeState) -> None:
    tree.counters[0].cursor -= 1
    size, at = tree.counters[0].cursor, 0
    node = tree.heap[size]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and _precedes(tree, tree.heap[child + 1], tree.heap[child])
        if not _precedes(tree, tree.heap[child], node):
            break
        tree.heap[at], at = tree.heap[child], child
    tree.heap[at] = node


@bare
def _accept_known(tree: TreeState) -> None:
    counters = tree.counters[0]
    if counters.n_nodes == 1 and not counters.cursor:
        _push(tree, i64(0))
    while counters.cursor and counters.n_leaves < tree.max_leaves:
        node = tree.nodes[tree.heap[0]]
        if not node.left:
            if counters.n_nodes + 2 > tree.capacity:
                counters.cursor = 0
                break
            last = not _builds_needed(tree, node) or counters.n_leaves + 1 == tree.max_leaves
            _expand(tree, tree.heap[0], not last)
            if not last:
                break
        node.state = ACCEPTED
        counters.n_leaves += 1
        _pop(tree)
        _push(tree, i64(node.left))
        _push(tree, node.left + 1)


@bare
def _speculate(tree: TreeState, end: int, max_builds: int) -> None:
    counters = tree.counters[0]
    remaining = tree.max_leaves - counters.n_leaves
    spare = (tree.capacity - counters.n_nodes) // 2 - remaining
    if counters.n_frontier and spare > 0:
        for number in range(end):
            node = tree.nodes[number]
            weakest, above = node.gain if node.state == OPEN else f32(0), node.parent
            while weakest > 0 and above >= 0 and tree.nodes[above].state == OPEN:
                weakest, above = min(weakest, tree.nodes[above].gain), tree.nodes[above].parent
            builds = _builds_needed(tree, node) if weakest > 0 and not node.left else 0
            node.priority = i64(float_bits(weakest)) >> 18 << 2 | builds
        too_low = 0
        for shift in range(12, -1, -1):
            nodes = builds = 0
            for number in range(end):
                if tree.nodes[number].priority >> 2 >= too_low | 1 << shift:
                    nodes += 1
                    builds += tree.nodes[number].priority & 3
            if nodes > remaining or counters.n_builds + builds > max_builds:
                too_low |= 1 << shift
        for number in range(end):
            builds = tree.nodes[number].priority & 3
            if builds and tree.nodes[number].priority >> 2 >= max(too_low, 1):
                if not spare or counters.n_builds + builds > max_builds:
                    break
                # Here and below, a literal True would make Numba compile another copy.
                _expand(tree, number, builds > 0)
                spare -= 1
    _store_counters(tree, counters.n_nodes > 0)
