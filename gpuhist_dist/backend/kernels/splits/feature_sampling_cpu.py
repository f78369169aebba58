"""Which features each frontier node may split on."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.random_keys import derive_keys, sample_features
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def select_features(
    cpu: CpuLauncher,
    tree: TreeState,
    in_tree: Array,
    weights: Array,
    per_level: int,
    per_node: int,
    members: Array,
    items: int,
) -> None:
    nodes = tree.nodes[tree.frontier["node"][: tree.counters["n_frontier"][0]]]
    allowed = np.tile(in_tree.astype(bool), (len(nodes), 1))
    if per_level:
        keys = derive_keys(tree.params["level_key"], nodes["depth"])
        allowed = sample_features(allowed, keys, weights, per_level)
    if per_node:
        allowed = sample_features(
            allowed, derive_keys(nodes["key"], np.array([2])), weights, per_node
        )
    if len(members):
        allowed &= _compatible(tree, nodes["parent"], members.astype(bool))
    tree.allowed[: allowed.size] = allowed.reshape(-1)


def _compatible(tree: TreeState, parents: Array, members: Array) -> Array:
    """The features on each path, and those of the sets that hold the whole path."""
    on_path = np.repeat(parents[:, None] < 0, tree.n_features, axis=1)
    holds_path = np.ones((len(parents), len(members)), bool)
    above = parents.copy()
    while len(items := np.flatnonzero(above >= 0)):
        features = tree.nodes["feature"][above[items]]
        on_path[items, features] = True
        holds_path[items] &= members[:, features].T
        above[items] = tree.nodes["parent"][above[items]]
    return on_path | (holds_path @ members)
