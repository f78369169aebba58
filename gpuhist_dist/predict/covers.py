"""Prepares a forest's covers for TreeSHAP.

On the path to a leaf, let z be the share of the cover that a feature's splits let through, and
o be 1 if the row obeys them all, else 0. With the factor a(t) = z (1 - t) + o t, the leaf gives
feature i its value times (o_i - z_i) times the integral over [0, 1] of the product of the other
features' factors. That product is a polynomial, so a few Gauss-Legendre points give it exactly.
Leaves share their paths' products, and one walk down and up a tree serves them all. A split on a
feature that is on the path already takes the earlier factor out again. Interactions leave out two
factors instead of one.

Each split's share is added in fixed point, so the order of the trees does not matter.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend.packed import PackedCovers
from gpuhist_dist.errors import ModelError
from gpuhist_dist.model.nodes import Nodes

MAX_DEPTH = 128
# Twelve points are exact for 24 features on a path. Beyond that the shares, whose product is the
# leaf's part of the rows, are so near 1 that the error stays below float32's.
POINT_COUNTS = (2, 3, 4, 6, 8, 12)
MIN_SHARE = 2.0**-60  # a branch with no cover still has a factor that can be divided out
FIXED_POINT_BITS = 50


def pack_covers(nodes: Nodes, outputs: Sequence[int], n_outputs: int) -> PackedCovers:
    if len(nodes.levels) > MAX_DEPTH:
        raise ModelError(
            f"SHAP values need trees of depth {MAX_DEPTH} or less, but one has {len(nodes.levels)}"
        )
    fractions = _fractions(nodes)
    shares, max_features = _shares(nodes, fractions)
    means = np.where(nodes.is_split, 0, nodes.joined("value", np.float64))
    bound = math.fsum(np.maximum.reduceat(np.abs(means), nodes.roots))
    unit = math.ldexp(1, math.frexp(bound)[1] - FIXED_POINT_BITS)
    for splits in reversed(nodes.levels):
        left, right = nodes.left[splits], nodes.left[splits] + 1
        means[splits] = fractions[left] * means[left] + fractions[right] * means[right]
    expected = np.zeros(n_outputs)
    np.add.at(expected, np.array(outputs, np.int64), means[nodes.roots])

    count = next((n for n in POINT_COUNTS if 2 * n >= max_features), POINT_COUNTS[-1])
    points, weights = np.polynomial.legendre.leggauss(count)
    return PackedCovers(
        shares=shares.astype(np.float32).reshape(-1),
        means=(means / unit).astype(np.float32),
        quadrature=(np.concatenate([1 + points, 1 - points, weights]) / 2).astype(np.float32),
        expected=expected,
        unit=np.array([unit]),
        n_points=count,
        depth=max(1, len(nodes.levels)),
    )


def _fractions(nodes: Nodes) -> NDArray[np.float64]:
    """Each node's part of what it and its sibling cover."""
    cover = np.maximum(nodes.joined("cover", np.float64), np.finfo(np.float64).tiny)
    left = nodes.left[nodes.is_split]
    fractions = np.ones(len(nodes))
    for child in left, left + 1:
        fractions[child] = cover[child] / (cover[left] + cover[left + 1])
    return fractions


def _shares(nodes: Nodes, fractions: NDArray[np.float64]) -> tuple[NDArray[np.float64], int]:
    """PackedCovers.shares, and the most features that any path has."""
    feature = nodes.joined("feature", np.int64)
    shares = np.zeros((len(nodes), 4))
    parent = np.zeros(len(nodes), np.int64)
    share = np.ones(len(nodes))  # of the parent's feature
    features_above = np.zeros(len(nodes), np.int64)
    for depth, splits in enumerate(nodes.levels):
        before, previous, below = np.ones(len(splits)), np.full(len(splits), -1), splits
        for level in reversed(range(depth)):
            found = (previous < 0) & (feature[parent[below]] == feature[splits])
            before[found], previous[found] = share[below[found]], level
            below = parent[below]
        shares[splits, 2], shares[splits, 3] = before, previous
        for side in 0, 1:
            child = nodes.left[splits] + side
            parent[child] = splits
            share[child] = shares[splits, side] = np.maximum(before * fractions[child], MIN_SHARE)
            features_above[child] = features_above[splits] + (previous < 0)
    return shares, int(features_above.max(initial=0))
