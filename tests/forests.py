"""Random models, rows for them, and a naive walk down a tree to check kernels against."""

import numpy as np

from gpuhist_dist.data.shard import Shard, SparseBatch, Targets
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.predict.predictor import PredictOptions, Predictor

FLOAT_MAX = np.finfo(np.float32).max
THRESHOLDS = np.float32([-FLOAT_MAX, -1, -0.5, 0, 0, 1e-42, 0.5, 1])
CODES = np.int32([0, 1, 2, 5, 31, 32, 63, 64, 9000, 2**24 - 1])


def random_tree(rng, schema, depth, stop=0.15):
    left, depths, cover = [], [0], [1000.0]
    for node, level in enumerate(depths):
        splits = level < depth and (node == 0 or rng.random() >= stop)
        left.append(len(depths) if splits else LEAF)
        if splits:
            share = rng.uniform(0.02, 0.98)
            depths.extend([level + 1] * 2)
            cover.extend([cover[node] * share, cover[node] * (1 - share)])
    left = np.int32(left)
    count, is_split = len(left), left != LEAF
    feature = np.int32(rng.integers(schema.n_features, size=count) * is_split)
    value = np.float32(np.where(is_split, rng.choice(THRESHOLDS, count), rng.normal(size=count)))
    categories = {
        node: np.unique(rng.choice(CODES, rng.integers(1, 6)))
        for node in np.flatnonzero(is_split).tolist()
        if schema.is_categorical(feature[node])
    }
    value[list(categories)] = 0
    missing_left = (rng.random(count) < 0.5) & is_split
    weight, gain = np.float32(rng.normal(size=count)), np.float32(rng.random(count) * is_split)
    return Tree(left, feature, value, missing_left, weight, gain, np.float32(cover), categories)


def chain_tree(depth, features):
    """Each split sends a tenth of its cover to a leaf on the left."""
    nodes = np.arange(2 * depth + 1)
    is_split = (nodes % 2 == 0) & (nodes < 2 * depth)
    left = np.int32(np.where(is_split, nodes + 1, LEAF))
    value = np.float32(np.sin(nodes) * ~is_split)
    cover = np.float32(1e6 * 0.9 ** (nodes // 2) * np.where(nodes % 2, 0.1, 1))
    feature = np.int32(nodes // 2 % features * is_split)
    return Tree(left, feature, value, is_split, value, np.float32(is_split), cover)


def random_ensemble(seed=0, features=6, categorical=2, rounds=3, outputs=1, parallel=1, depth=4):
    rng = np.random.default_rng(seed)
    types = ("float",) * (features - categorical) + ("c",) * categorical
    schema = Schema(features, None, types if categorical else None)
    ensemble = Ensemble(
        schema,
        "multi:softprob" if outputs > 1 else "reg:squarederror",
        tuple(np.float32(rng.normal(size=outputs)).tolist()),
        num_class=outputs if outputs > 1 else 0,
        num_parallel_tree=parallel,
    )
    for _ in range(rounds):
        owners = np.repeat(range(outputs), parallel).tolist()
        ensemble.add_round([random_tree(rng, schema, depth) for _ in owners], owners)
    return ensemble


def random_rows(schema, count, seed=1):
    """Values on and beside the thresholds, codes in and out of range, and missing ones."""
    rng = np.random.default_rng(seed)
    numbers = np.float32([*THRESHOLDS, -0.0, -2, -0.7, 0.2, 3, FLOAT_MAX, np.nan, np.nan, np.nan])
    x = rng.choice(numbers, (count, schema.n_features))
    for feature in filter(schema.is_categorical, range(schema.n_features)):
        x[:, feature] = rng.choice([*CODES, 3, 96, 2.5, -0.5, -1, 2**24, 1e30, np.nan], count)
    return x


def as_sparse(x):
    present = ~np.isnan(x)
    starts = np.cumsum([0, *present.sum(axis=1)])
    return SparseBatch(starts, np.int32(present.nonzero()[1]), x[present], x.shape[1])


def shard_of(schema, *batches, base_margin=None):
    sparse = isinstance(batches[0], SparseBatch)
    targets = Targets(base_margin=base_margin)
    return Shard(schema, sum(map(len, batches)), lambda: iter(batches), targets, sparse)


def run(backend, ensemble, *batches, kind="margin", base_margin=None, **options):
    shard = shard_of(ensemble.schema, *batches, base_margin=base_margin)
    predictor = Predictor(ensemble, backend, PredictOptions(kind, **options))
    return predictor.run(shard, shard.batches())


def child(tree, node, row):
    value = row[tree.feature[node]]
    if np.isnan(value):
        right = not tree.missing_left[node]
    elif node in tree.categories:
        right = value >= 0 and int(value) in tree.categories[node].tolist()
    else:
        right = not value < tree.value[node]
    return int(tree.left[node]) + bool(right)


def naive_leaves(ensemble, x):
    leaves = np.zeros((len(x), len(ensemble.trees)), np.int64)
    for (row, number), node in np.ndenumerate(leaves):
        tree = ensemble.trees[number]
        while tree.left[node] != LEAF:
            node = child(tree, node, x[row])
        leaves[row, number] = node
    return leaves


def naive_margins(ensemble, x):
    """[rows, outputs], for a model whose intercepts are margins."""
    margins = np.tile(np.float32(ensemble.base_score), (len(x), 1))
    leaves = naive_leaves(ensemble, x).T
    for tree, output, found in zip(ensemble.trees, ensemble.tree_outputs, leaves, strict=True):
        margins[:, output] += tree.value[found]
    return margins
