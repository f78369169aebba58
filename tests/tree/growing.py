"""Grows a few trees with the grower alone, for squared error, on any back end and any sharding."""

import contextlib
import dataclasses
from itertools import pairwise
from unittest import mock

import numpy as np

from gpuhist_dist.backend.kernels.tree import histogram_cuda
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.data.binning import pages, paging
from gpuhist_dist.data.shard import Shard, SparseBatch, Targets
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.params import parse_params
from gpuhist_dist.tree import histogram_finder
from gpuhist_dist.tree.factory import make_grower
from gpuhist_dist.tree.inputs import TreePlan
from tests.conftest import make_backend
from tests.ranks import on_ranks


@dataclasses.dataclass
class Data:
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None
    categorical: tuple = ()
    sparse: bool = False
    feature_weights: tuple | None = None

    def shard(self, begin=0, end=None, batch_rows=10**9):
        x, n_features = self.x[begin:end], self.x.shape[1]
        batches = [x[at : at + batch_rows] for at in range(0, len(x), batch_rows)]
        if self.sparse:
            batches = [as_sparse(batch) for batch in batches]
        types = tuple("c" if f in self.categorical else "q" for f in range(n_features))
        weight = None if self.weight is None else self.weight[begin:end]
        rows = Schema(n_features, None, types), len(x), batches.__iter__, Targets(weight=weight)
        return Shard(*rows, self.sparse, self.feature_weights)


def as_sparse(x):
    rows, features = np.nonzero(~np.isnan(x))
    row_start = np.searchsorted(rows, np.arange(len(x) + 1))
    return SparseBatch(row_start, features.astype(np.int32), x[rows, features], x.shape[1])


def make_data(seed=0, rows=600, columns=6, levels=None, missing=0.0, categories=(), **more):
    """`categories` gives the sizes of the last columns; `levels` makes the others coarse."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    if levels:
        x = rng.integers(levels, size=x.shape) * (4 / levels) - 2
    signal = x.copy()
    categorical = range(columns - len(categories), columns)
    for feature, size in zip(categorical, categories, strict=True):
        x[:, feature] = codes = rng.integers(size, size=rows)
        signal[:, feature] = rng.normal(size=size)[codes]
    absent = rng.random(x.shape) < missing
    x[absent], signal[absent] = np.nan, 0.7
    y = np.sin(signal) @ rng.normal(size=columns) + signal[:, 0] * signal[:, -1]
    y += 0.3 * rng.normal(size=rows)
    return Data(x.astype(np.float32), y.astype(np.float32), categorical=tuple(categorical), **more)


@dataclasses.dataclass
class Grown:
    trees: list
    margins: np.ndarray
    report: dict

    def as_bytes(self):
        fields = [value for tree in self.trees for value in vars(tree).values()]
        stored = [plain(value) for value in fields if isinstance(value, np.ndarray | dict)]
        return self.margins.tobytes() + repr(stored).encode()


def plain(value):
    return {k: v.tolist() for k, v in value.items()} if isinstance(value, dict) else value.tobytes()


def grow(data, params, kind="cpu", rounds=2, splits=(), batch_rows=10**9):
    """`splits` are the rows at which one rank's shard ends and the next begins."""
    params = parse_params(params)
    spans = list(pairwise([0, *splits, len(data.y)]))

    def work(group):
        begin, end = spans[group.rank]
        shard, y = data.shard(begin, end, batch_rows), data.y[begin:end]
        weight = np.ones_like(y) if data.weight is None else data.weight[begin:end]
        with make_backend(kind) as backend:
            gradients = backend.empty((1, len(y), 2), np.float32)
            margins, trees = backend.zeros(len(y), np.float32), []
            grower = make_grower(params, shard, backend, group, gradients)
            rows = grower.margin_updater(shard)
            for number in range(rounds):
                pairs = np.stack([(backend.read(margins) - y) * weight, weight], axis=1)
                backend.write(gradients[0], pairs)
                grower.plan([TreePlan(number, params)])
                grower.grow(0)
                grower.pool.store_tree()
                grower.start_download()
                trees.append(grower.take_tree())
                rows.add_leaf_values(margins)
            grower.close()
            return Grown(trees, backend.read(margins), grower.report())

    results = on_ranks(len(spans), work) if splits else [work(SingleRank())]
    margins = np.concatenate([result.margins for result in results])
    whole = [Grown(result.trees, margins, result.report) for result in results]
    assert len({grown.as_bytes() for grown in whole}) == 1, "the ranks disagree"
    return whole[0]


@contextlib.contextmanager
def as_if_large(bundles=True):
    """Small data gets bundles, a coarse copy, short sums and two shared tables, where it can."""
    with (
        mock.patch.object(pages, "MIN_BYTES_SAVED", 1 if bundles else 2**62),
        mock.patch.multiple(paging, WHOLLY_COPIED_BYTES=0, MAX_COPIED_LANES=2, MIN_FINE_SHARE=0),
        mock.patch.object(histogram_finder, "MIN_SHORTENED_BYTES", 0),
        mock.patch.object(histogram_cuda, "CACHED_BYTES", 0),
    ):
        yield


def leaves_of(tree, x):
    """A plain walk, row by row."""
    leaves = []
    for row in x:
        node = 0
        while tree.left[node] >= 0:
            value = row[tree.feature[node]]
            if np.isnan(value):
                left = tree.missing_left[node]
            elif node in tree.categories:
                left = value not in tree.categories[node]
            else:
                left = value < tree.value[node]
            node = tree.left[node] + (not left)
        leaves.append(node)
    return np.array(leaves)


def predict(trees, x):
    return sum((tree.value[leaves_of(tree, x)] for tree in trees), np.zeros(len(x), np.float32))
