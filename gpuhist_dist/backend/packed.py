"""Finished trees as the prediction kernels take them. forest.cuh and shap.cu hold the C forms."""

from typing import NamedTuple

from gpuhist_dist.backend.contract import Array


class PackedForest(NamedTuple):
    """Trees grouped by output, and otherwise in their stored order."""

    nodes: Array  # uint32: 2 words for each node, or 4 if `wide`
    sets: Array  # int32: the categories that go right
    columns: Array  # int32, ascending: the feature in each slot
    roots: Array  # uint32
    numbers: Array  # int32: each tree's place in the stored order
    depths: Array  # int32
    output_starts: Array  # int32: each output's first tree, and then the number of trees
    n_slots: int
    n_trees: int
    n_outputs: int
    steps: int  # the most nodes that a row visits
    wide: int
