"""Finished trees as the prediction kernels take them. The CUDA structs are generated."""

from typing import Annotated, NamedTuple

from numpy import float32, float64, int32, int64, uint32

from gpuhist_dist.backend.arrays import Array


class PackedForest(NamedTuple):
    """Trees grouped by output, and otherwise in their stored order."""

    nodes: Annotated[Array, uint32]  # 2 words for each node, or 4 if `wide`
    sets: Annotated[Array, int32]  # the categories that go right
    columns: Annotated[Array, int32]  # ascending: the feature in each slot
    roots: Annotated[Array, uint32]
    numbers: Annotated[Array, int32]  # each tree's position in the stored order
    depths: Annotated[Array, int32]
    output_starts: Annotated[Array, int32]  # each output's first tree, and then the number of trees
    n_slots: int
    n_trees: int
    n_outputs: int
    steps: int  # the most nodes that a row visits
    wide: int


class FixedPointMargins(NamedTuple):
    """Margins from which a tree can be taken out again exactly. Each array is [outputs, rows]."""

    values: Annotated[Array, float32]  # start + sum / scale
    starts: Annotated[Array, float32]  # the intercept or the base margin
    sums: Annotated[Array, int64]  # of leaf value * weight * scale, each term rounded
    n_rows: int


class PackedCovers(NamedTuple):
    """What SHAP values need beyond a PackedForest. Values are in fixed-point units."""

    # float32, 4 for each node. A feature's share is the product of the cover fractions of the
    # splits on it so far. A split has the share in its left child, in its right child and before
    # it, and the depth of the last split above it on the same feature, or -1.
    shares: Annotated[Array, "float4"]
    means: Annotated[Array, float32]  # each node's mean leaf value
    quadrature: Annotated[Array, float32]  # the points t, then 1 - t, then the weights
    # Each output's mean margin without the intercept. It alone is not in fixed-point units.
    expected: Annotated[Array, float64]
    unit: Annotated[Array, float64]  # one value: what a fixed-point 1 is worth
    n_points: int
    depth: int
