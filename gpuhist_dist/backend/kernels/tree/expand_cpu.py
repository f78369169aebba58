"""The end of a step: best splits go into their nodes, and the policy makes the next step's work."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.common_cpu import FLOAT_MAX
from gpuhist_dist.backend.kernels.common.random_cpu import derive
from gpuhist_dist.backend.kernels.splits.gain_cpu import Record, beats, leaf_weight, set_sums
from gpuhist_dist.backend.records import ACCEPTED, KEPT, OPEN, Proposals, TreeState
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, f64, float_bits, helper, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def select_best_splits(
    cpu: CpuLauncher,
    tree: TreeState,
    found: Array,
    n_found: int,
    sorted_keys: Array,
    keys_per_task: int,
    proposals: Proposals,
) -> None:
    cpu.clear(proposals.splits)
    cpu.clear(proposals.categories)
    _propose(tree, found, n_found, sorted_keys, keys_per_task, proposals)


def commit_depthwise(cpu: CpuLauncher, tree: TreeState, proposals: Proposals, width: int) -> None:
    _accept_proposals(tree, proposals)
    _split_in_order(tree, width)


def commit_leafwise(cpu: CpuLauncher, tree: TreeState, proposals: Proposals, width: int) -> None:
    if not tree.progress["done"][0]:
        _accept_proposals(tree, proposals)
        end = int(tree.progress["n_nodes"][0])
        _accept_known(tree)
        _speculate(tree, end, width)


def finish_tree(cpu: CpuLauncher, tree: TreeState) -> None:
    nodes, rules = tree.nodes[: tree.progress["n_nodes"][0]], tree.rules[0]
    kept = np.flatnonzero((nodes["state"] != OPEN) & (nodes["gain"] >= rules["gamma"]))
    while len(kept):
        nodes["state"][kept] = KEPT
        above = nodes["parent"][kept[kept > 0]]
        kept = above[nodes["state"][above] != KEPT]
    nodes["left"][nodes["state"] != KEPT] = 0
    with np.errstate(all="ignore"):  # the host refuses a tree that is not finite
        nodes["gain"] = np.minimum(f64(nodes["gain"]) * rules["gain_unit"], FLOAT_MAX)
        nodes["cover"] = nodes["h"] * rules["cover_unit"]
        nodes["weight"] = f64(nodes["weight"]) * rules["weight_unit"] + 0.0
        nodes["value"] = nodes["weight"] * tree.settings["eta"]


@bare
def _propose(
    tree: TreeState,
    found: Array,
    n_found: int,
    sorted_keys: Array,
    keys_per_task: int,
    proposals: Proposals,
) -> None:
    for task in range(tree.progress[0].n_tasks):
        own = task * proposals.ranks + proposals.rank
        for i in range(task * n_found, (task + 1) * n_found):
            if found[i].gain > 0 and beats(found[i], proposals.splits[own]):
                proposals.splits[own] = found[i]
        for i in range(proposals.splits[own].n_categories):
            category = sorted_keys[task * keys_per_task + proposals.splits[own].bin + i] & 0xFFFF
            word = own * tree.category_words + (category >> 5)
            proposals.categories[word] |= 1 << (category & 31)


@helper
def _children_are_final(tree: TreeState, depth: int) -> bool:
    return depth + 1 >= tree.max_depth


@bare
def _accept_proposals(tree: TreeState, proposals: Proposals) -> None:
    progress, rules, words = tree.progress[0], tree.rules[0], tree.category_words
    for task in range(progress.n_tasks):
        winner = task * proposals.ranks
        for other in range(winner + 1, winner + proposals.ranks):
            if beats(proposals.splits[other], proposals.splits[winner]):
                winner = other
        split, number = proposals.splits[winner], tree.tasks[task].node
        node = tree.nodes[number]
        large_enough = tree.prunes_late != 0 or split.gain >= rules.gamma
        worthwhile = split.gain > rules.min_gain and large_enough
        if node.slot >= 0 and (not worthwhile or _children_are_final(tree, i64(node.depth))):
            tree.free_slots[progress.n_free], node.slot = node.slot, -1
            progress.n_free += 1
        if worthwhile:
            node.gain, node.feature, node.threshold = split.gain, split.feature, split.threshold
            node.bin = -1 if split.n_categories else split.bin
            node.missing_left = split.missing_left
            node.left_g, node.left_h = split.left_g, split.left_h
        for word in range(words):
            tree.categories[number * words + word] = proposals.categories[winner * words + word]
    progress.n_tasks = progress.n_routed = progress.n_builds = 0


@helper
def _builds_needed(tree: TreeState, node: Record) -> int:
    return 0 if _children_are_final(tree, i64(node.depth)) else 2 if node.slot < 0 else 1


@bare
def _expand(tree: TreeState, number: int, with_work: bool) -> None:
    progress, rules, parent = tree.progress[0], tree.rules[0], tree.nodes[number]
    left_g, left_h = parent.left_g, parent.left_h
    right_g, right_h = parent.g - left_g, parent.h - left_h
    direction = tree.monotone[parent.feature]
    middle = f32(0.5) * (
        leaf_weight(rules, left_g, left_h, parent.lower, parent.upper)
        + leaf_weight(rules, right_g, right_h, parent.lower, parent.upper)
    )
    keeps = not _children_are_final(tree, parent.depth + 1)
    parent.left = progress.n_nodes
    first_build = progress.n_builds
    for side in range(2):
        child = tree.nodes[parent.left + side]
        child.left, child.feature, child.gain, child.state, child.slot = 0, 0, 0, OPEN, -1
        child.parent, child.depth, child.key = number, parent.depth + 1, derive(parent.key, side)
        child.lower = middle if direction == (1 if side else -1) else parent.lower
        child.upper = middle if direction == (-1 if side else 1) else parent.upper
        set_sums(rules, child, right_g if side else left_g, right_h if side else left_h)
        child.task = progress.n_tasks
        if not with_work:
            continue
        task = tree.tasks[child.task]
        progress.n_tasks += 1
        task.node, task.build, task.subtract_from = parent.left + side, progress.n_builds, -1
        if parent.slot >= 0 and side != (right_h < left_h):
            task.build, task.subtract_from, child.slot = first_build, parent.slot, parent.slot
        else:
            tree.builds[progress.n_builds] = task.node
            progress.n_builds += 1
            if keeps and progress.n_free:
                progress.n_free -= 1
                child.slot = tree.free_slots[progress.n_free]
        task.keep_in = child.slot if keeps else -1
    progress.n_nodes += 2
    if with_work:
        tree.routed[progress.n_routed] = number
        progress.n_routed += 1


@helper
def _publish(tree: TreeState, nothing_waits: bool) -> None:
    progress = tree.progress[0]
    if progress.n_leaves == tree.max_leaves:
        progress.n_tasks = progress.n_routed = progress.n_builds = 0
        nothing_waits = True
    progress.done = nothing_waits and not progress.n_tasks


@bare
def _split_in_order(tree: TreeState, width: int) -> None:
    progress = tree.progress[0]
    end = progress.n_nodes
    while progress.cursor < end:
        node = tree.nodes[progress.cursor]
        if node.gain > 0:
            builds = _builds_needed(tree, node)
            full = progress.n_leaves == tree.max_leaves or progress.n_nodes + 2 > tree.capacity
            if full or progress.n_builds + builds > width:
                break
            _expand(tree, i64(progress.cursor), builds > 0)
            node.state = ACCEPTED
            progress.n_leaves += 1
        progress.cursor += 1
    _publish(tree, progress.cursor == end)


@helper
def _first(tree: TreeState, a: int, b: int) -> bool:
    one, other = tree.nodes[a], tree.nodes[b]
    return one.gain > other.gain if one.gain != other.gain else one.key < other.key


@helper
def _push(tree: TreeState, node: int) -> None:
    if tree.nodes[node].gain > 0:
        at = i64(tree.progress[0].cursor)
        tree.progress[0].cursor += 1
        while at and _first(tree, node, tree.heap[(at - 1) >> 1]):
            tree.heap[at], at = tree.heap[(at - 1) >> 1], (at - 1) >> 1
        tree.heap[at] = node


@helper
def _pop(tree: TreeState) -> None:
    tree.progress[0].cursor -= 1
    size, at = tree.progress[0].cursor, 0
    node = tree.heap[size]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and _first(tree, tree.heap[child + 1], tree.heap[child])
        if not _first(tree, tree.heap[child], node):
            break
        tree.heap[at], at = tree.heap[child], child
    tree.heap[at] = node


@bare
def _accept_known(tree: TreeState) -> None:
    progress = tree.progress[0]
    if progress.n_nodes == 1 and not progress.cursor:
        _push(tree, i64(0))
    while progress.cursor and progress.n_leaves < tree.max_leaves:
        node = tree.nodes[tree.heap[0]]
        if not node.left:
            if progress.n_nodes + 2 > tree.capacity:
                progress.cursor = 0
                break
            last = not _builds_needed(tree, node) or progress.n_leaves + 1 == tree.max_leaves
            _expand(tree, tree.heap[0], not last)
            if not last:
                break
        node.state = ACCEPTED
        progress.n_leaves += 1
        _pop(tree)
        _push(tree, i64(node.left))
        _push(tree, node.left + 1)


@bare
def _speculate(tree: TreeState, end: int, width: int) -> None:
    progress = tree.progress[0]
    remaining = tree.max_leaves - progress.n_leaves
    spare = (tree.capacity - progress.n_nodes) // 2 - remaining
    if progress.n_tasks and spare > 0:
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
            if nodes > remaining or progress.n_builds + builds > width:
                too_low |= 1 << shift
        for number in range(end):
            builds = tree.nodes[number].priority & 3
            if builds and tree.nodes[number].priority >> 2 >= max(too_low, 1):
                if not spare or progress.n_builds + builds > width:
                    break
                # Here and below, a literal True would make Numba compile another copy.
                _expand(tree, number, builds > 0)
                spare -= 1
    _publish(tree, progress.n_nodes > 0)
