"""The loop that grows a tree, for every mode. backend/records.py defines its words.

It only queues work, so a CUDA graph can hold a whole tree. The exception is a tree whose steps
cannot be counted in advance, for which the host reads a "done" flag between blocks of steps.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Backend
from gpuhist_dist.backend.base import as_words
from gpuhist_dist.backend.random_keys import random_key
from gpuhist_dist.backend.records import (
    MIN_GAIN,
    BestSplits,
    Node,
    Split,
    TreeCounters,
    TreeParams,
    TreeState,
)
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.params import Params
from gpuhist_dist.tree.counting_group import CountingGroup
from gpuhist_dist.tree.features import FeatureChoice
from gpuhist_dist.tree.gradients import AllRows, OutputGradients
from gpuhist_dist.tree.margin_updaters import MarginUpdater, RowRouter
from gpuhist_dist.tree.node_pool import NodePool
from gpuhist_dist.tree.schedule import Schedule, Step
from gpuhist_dist.tree.split_finder import SplitFinder

Work = Callable[[], None]


@dataclass(eq=False)
class Grower:
    """Grows trees from the gradients that its caller keeps filled. See `factory.make_grower`."""

    backend: Backend
    row_peers: Group  # hold other rows of this rank's columns
    split_peers: Group  # evaluate the splits of other columns
    total_rows: int
    gradients: OutputGradients
    sample: AllRows
    features: FeatureChoice
    router: RowRouter
    finder: SplitFinder
    pool: NodePool
    schedule: Schedule
    expand: Callable[[TreeState, BestSplits, int], None]  # the growth policy's kernel
    world: CountingGroup
    captures: bool  # whether a tree's work is recorded in CUDA graphs
    margin_updater: Callable[[Shard], MarginUpdater]
    figures: dict[str, int | str]
    min_gain: float = MIN_GAIN
    _recorded: dict[str, Work] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._grown = itertools.count()
        self._exponents = self.backend.empty(512, np.int64)
        words = Split.itemsize // 8 + self.pool.tree.category_words // 2
        self._best_split_words = self.backend.empty(
            self.schedule.max_frontier * self.split_peers.size * words, np.int64
        )
        self._n_nodes = self.pool.tree.capacity
        self.finder.reserve(self.pool.tree.capacity)

    def grow(self, output: int, tree_number: int, params: Params) -> None:
        # Not by `tree_number`, since the model may have begun with forests of another size.
        first_of_output = next(self._grown) % params.num_parallel_tree == 0
        self.backend.join()  # the last tree may still be on its way to the host
        self.gradients.select(output)
        self.finder.prepare(self.features.draw(tree_number), first_of_output)
        self.backend.write_records(self.pool.tree.params, self._tree_params(tree_number, params))
        if not self.schedule.repeated:
            self._replay(self._whole_tree)
            return
        self._replay(self._begin)
        while not self._is_done():
            self._replay(self._continue)
        self._replay(self._finish)

    def _whole_tree(self) -> None:
        self._begin()
        self._finish()

    def _begin(self) -> None:
        kernels, tree = self.backend.kernels, self.pool.tree
        self.sample.draw(tree.params)
        self.backend.clear(self._exponents)
        kernels.count_exponents(self.sample.gpairs, self._exponents)
        self.row_peers.allreduce(self._exponents)
        kernels.begin_tree(tree, self._exponents)
        self.router.begin_tree()
        self.finder.begin_tree(tree)
        self._run_steps(self.schedule.initial)

    def _continue(self) -> None:
        self._run_steps(self.schedule.repeated)

    def _run_steps(self, steps: tuple[Step, ...]) -> None:
        kernels, tree = self.backend.kernels, self.pool.tree
        following = *steps[1:], *self.schedule.repeated, Step(0, 0)
        for step, next_step in zip(steps, following, strict=False):
            if not step.is_root:
                self.router.advance(tree)
            self.finder.build_histograms(tree, step)
            if step.is_root:
                kernels.set_root_sums(tree, self.finder.totals)
            self.features.allow(tree, step)
            self.finder.evaluate_splits(tree, step)
            self.expand(tree, self._gather_best_splits(step), next_step.max_builds)

    def _gather_best_splits(self, step: Step) -> BestSplits:
        backend, tree, peers = self.backend, self.pool.tree, self.split_peers
        count = step.max_frontier * peers.size
        split_words = count * Split.itemsize // 8
        words = self._best_split_words[: split_words + count * tree.category_words // 2]
        splits, categories = backend.as_records(words[:split_words], Split), words[split_words:]
        best_splits = BestSplits(splits, categories.view(np.uint32), peers.size, peers.rank)
        backend.kernels.select_best_splits(tree, self.finder.candidates, best_splits)
        peers.allreduce(words)
        return best_splits

    def _finish(self) -> None:
        self.router.advance(self.pool.tree)
        self.backend.kernels.finish_tree(self.pool.tree)

    def _is_done(self) -> bool:
        words = self.backend.read(as_words(self.pool.tree.counters), self.world.check)
        (counters,) = words.view(TreeCounters)
        self._n_nodes = int(counters["n_nodes"])
        if not counters["done"] and self.pool.enlarge_if_half_full(self._n_nodes):
            self.finder.reserve(self.pool.tree.capacity)
            self._recorded.clear()
        return bool(counters["done"])

    def _replay(self, work: Work) -> None:
        if not self.captures:
            work()
            return
        if work.__name__ not in self._recorded:
            self._recorded[work.__name__] = self.world.record(self.backend, work)
        self._recorded[work.__name__]()

    def _tree_params(self, tree_number: int, params: Params) -> NDArray[np.void]:
        keys = (random_key(params.seed, use, tree_number) for use in ("rows", "levels", "nodes"))
        penalties = params.reg_lambda, params.reg_alpha, params.gamma, params.min_child_weight
        sample_size, eta = params.subsample * self.total_rows, params.eta / params.num_parallel_tree
        limits = self.min_gain, *penalties, params.leaf_bound
        return np.array([(*keys, *limits, sample_size, eta, params.subsample)], TreeParams)

    def take_tree(self) -> Callable[[], Tree]:
        """Queue the download of the last tree. The function returned waits for it."""
        with self.backend.on_side_stream():
            return self.pool.start_download(self._n_nodes, self.world.check)

    def node_count(self) -> int:
        """A bound on the node numbers of the last tree, as `find_leaves` gives them."""
        return self._n_nodes

    def leaf_values(self) -> NDArray[np.float32]:
        return self._read_nodes()["value"].copy()

    def set_leaf_values(self, values: NDArray[np.float32]) -> None:
        nodes = self._read_nodes()
        nodes["value"] = values
        self.backend.write_records(self.pool.tree.nodes[: self._n_nodes], nodes)

    def _read_nodes(self) -> NDArray[np.void]:
        words = as_words(self.pool.tree.nodes[: self._n_nodes])
        return self.backend.read(words, self.world.check).view(Node)

    def report(self) -> dict[str, int | str]:
        return self.figures | self.world.totals()

    def close(self) -> None:
        """Drop the graphs: NCCL cannot destroy a communicator while a graph uses it."""
        self._recorded.clear()
        self.backend.join()
