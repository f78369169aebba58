import dataclasses
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuhist_dist.data import loading
from gpuhist_dist.errors import ModelError
from gpuhist_dist.model.tree import LEAF
from gpuhist_dist.predict import covers, forest
from tests.forests import (
    as_sparse,
    chain_tree,
    child,
    naive_margins,
    random_ensemble,
    random_rows,
    run,
)

KINDS = ["contributions", "interactions", "approximate"]


def expectation(tree, row, known, node=0):
    left = tree.left[node]
    if left == LEAF:
        return float(tree.value[node])
    if tree.feature[node] in known:
        return expectation(tree, row, known, child(tree, node, row))
    values = [expectation(tree, row, known, left + side) for side in (0, 1)]
    return np.average(values, weights=tree.cover[left : left + 2] + np.float64(1e-300))


def by_definition(ensemble, row):
    """Shapley values and interactions of a one-output model, from every subset of the features."""
    n = ensemble.schema.n_features
    subsets = [frozenset(s) for k in range(n + 1) for s in itertools.combinations(range(n), k)]
    worth = {s: sum(expectation(tree, row, s) for tree in ensemble.trees) for s in subsets}
    values, pairs = np.zeros(n + 1), np.zeros((n + 1, n + 1))
    values[n] = worth[frozenset()] + ensemble.base_score[0]
    for s in subsets:
        for i in set(range(n)) - s:
            values[i] += (worth[s | {i}] - worth[s]) / (n * math.comb(n - 1, len(s)))
            for j in set(range(n)) - s - {i}:
                joint = worth[s | {i, j}] - worth[s | {i}] - worth[s | {j}] + worth[s]
                pairs[i, j] += joint / (2 * (n - 1) * math.comb(n - 2, len(s)))
    return values, pairs + np.diag(values - pairs.sum(axis=1))


@pytest.mark.parametrize("empty_branches", [False, True])
def test_values_and_interactions_meet_their_definition(cpu, empty_branches):
    ensemble = random_ensemble(features=5, rounds=2, depth=6)
    if empty_branches:
        ensemble.trees[0].cover[2::3] = 0
    x = random_rows(ensemble.schema, 5)
    values, pairs = zip(*(by_definition(ensemble, row) for row in x), strict=True)
    assert_allclose(run(cpu, ensemble, x, kind="contributions"), values, atol=2e-6)
    assert_allclose(run(cpu, ensemble, x, kind="interactions"), pairs, atol=2e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [{"outputs": 3, "depth": 7, "features": 9}, {"depth": 0}])
def test_the_kernels_give_their_twins_bytes(cpu, gpu, kind, shape):
    ensemble = random_ensemble(**shape)
    x = random_rows(ensemble.schema, 150)
    expected = run(cpu, ensemble.copy(), x, kind=kind, strict_shape=True)
    for batch in x, as_sparse(x):
        assert run(gpu, ensemble, batch, kind=kind).tobytes() == expected.tobytes()
    totals = expected.reshape(150, ensemble.n_outputs, -1).sum(axis=2)
    assert_allclose(totals, naive_margins(ensemble, x), atol=2e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_neither_pieces_nor_node_width_change_a_bit(cpu, kind, monkeypatch):
    ensemble = random_ensemble()
    x = random_rows(ensemble.schema, 300)
    whole = run(cpu, ensemble, x, kind=kind)
    monkeypatch.setattr(loading, "MAX_BATCH_BYTES", 9000)
    monkeypatch.setattr(forest, "NARROW_JUMP", 1)
    assert_array_equal(run(cpu, ensemble.copy(), x[:11], x[11:], kind=kind), whole)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_scale_of_the_leaves_costs_no_precision(cpu, scale):
    ensemble = random_ensemble()
    x = random_rows(ensemble.schema, 20)
    plain = run(cpu, ensemble, x, kind="contributions")
    ensemble.trees = [
        dataclasses.replace(t, value=np.where(t.left == LEAF, t.value * np.float64(scale), t.value))
        for t in ensemble.trees
    ]
    assert_array_equal(run(cpu, ensemble, x, kind="contributions")[:, :-1], plain[:, :-1] * scale)


def test_the_deepest_trees(backend, cpu, monkeypatch):
    ensemble = random_ensemble(features=100, categorical=0, rounds=0)
    ensemble.add_round([chain_tree(covers.MAX_DEPTH, 100)], [0])
    x = np.ones((20, 100), np.float32)
    x[range(1, 20), range(5, 100, 5)] = -1
    found = run(backend, ensemble, x, kind="contributions")
    assert_allclose(found.sum(axis=1), naive_margins(ensemble, x)[:, 0], atol=1e-5)
    monkeypatch.setattr(covers, "POINT_COUNTS", (50,))
    assert_allclose(found, run(cpu, ensemble.copy(), x, kind="contributions"), atol=2e-6)

    ensemble.add_round([chain_tree(covers.MAX_DEPTH + 1, 100)], [0])
    with pytest.raises(ModelError, match="depth 128 or less, but one has 129"):
        run(backend, ensemble, x, kind="contributions")


def test_the_bias_takes_the_base_margin(backend):
    ensemble = random_ensemble(rounds=0)
    x, start = random_rows(ensemble.schema, 3), np.float32([[1], [2], [3]])
    found = run(backend, ensemble, x, kind="contributions", base_margin=start)
    assert_array_equal(found, np.hstack([np.zeros((3, 6)), start]))
