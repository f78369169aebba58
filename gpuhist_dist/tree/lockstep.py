"""Grows several trees across ranks, with one collective a step for all of them."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.graphs import Graphs
from gpuhist_dist.tree.grower import EXPONENT_WORDS, Grower


class Lockstep:
    """Its growers have the same fixed schedule, and so pause at the same points."""

    def __init__(self, growers: Sequence[Grower]) -> None:
        self._growers, first = growers, growers[0]
        self._backend, self._world = first.backend, first.world
        self._graphs = Graphs(first.backend, first.world.record)
        each = max(first.finder.max_summed_words, EXPONENT_WORDS)
        self._joined = first.backend.empty(len(growers) * each, np.int64)

    def grow(self, outputs: Sequence[int]) -> None:
        for grower, output in zip(self._growers, outputs, strict=False):
            grower.gradients.select(output)
        self._graphs.run(self._grow, len(outputs), capturable=self._growers[0].captures)

    def _grow(self, n_trees: int) -> None:
        growers = self._growers[:n_trees]
        trees = [grower.whole_tree() for grower in growers]
        while True:
            postponed: list[list[Array]] = [[] for _ in growers]
            for grower, own in zip(growers, postponed, strict=True):
                grower.world.postponed = own
            self._backend.side_by_side([functools.partial(next, tree, None) for tree in trees])
            for grower in growers:
                grower.world.postponed = None
            if not any(postponed):
                return
            self._sum([buffer for own in postponed for buffer in own])

    def _sum(self, buffers: list[Array]) -> None:
        bounds = list(itertools.accumulate(map(len, buffers), initial=0))
        parts = [self._joined[begin:end] for begin, end in itertools.pairwise(bounds)]
        for part, buffer in zip(parts, buffers, strict=True):
            self._backend.copy(part, buffer)
        self._world.allreduce(self._joined[: bounds[-1]])
        for part, buffer in zip(parts, buffers, strict=True):
            self._backend.copy(buffer, part)

    def close(self) -> None:
        self._graphs.clear()
