"""The loop that grows a tree, for every mode. backend/records.py defines its words.

It only queues work, so a CUDA graph can hold a whole tree. The exception is a tree whose steps
cannot be counted in advance, for which the host reads a "done" flag between blocks of steps.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.base import as_words
from gpuhist_dist.backend.graphs import Graphs
from gpuhist_dist.backend.records import BestSplits, Split, TreeCounters, TreeState
from gpuhist_dist.backend.tables import InputTable
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.tree.counting_group import CountingGroup
from gpuhist_dist.tree.features import FeatureChoice
from gpuhist_dist.tree.gradients import AllRows, OutputGradients
from gpuhist_dist.tree.inputs import TreePlan, tree_params
from gpuhist_dist.tree.margin_updaters import MarginUpdater, RowRouter
from gpuhist_dist.tree.node_pool import NodePool
from gpuhist_dist.tree.schedule import Schedule, Step
from gpuhist_dist.tree.split_finder import SplitFinder
from gpuhist_dist.tree.vector_gradients import VectorSample

EXPONENT_WORDS = 2 * 256


@dataclass(eq=False)
class Grower:
    """Grows trees from the gradients that its caller keeps filled. See `factory.make_grower`.

    `plan` up to `pool.max_trees` trees. For each, call `grow` and then `pool.store_tree`, which a
    graph may replay unless `needs_host`. Then `start_download`, and `take_tree` for each.
    """

    backend: Backend
    row_peers: Group  # hold other rows of this rank's columns
    split_peers: Group  # evaluate the splits of other columns
    total_rows: int
    gradients: OutputGradients | VectorSample
    sample: AllRows
    features: FeatureChoice
    router: RowRouter
    finder: SplitFinder
    pool: NodePool
    schedule: Schedule
    expand: Callable[[TreeState, BestSplits, int, Array], None]  # the growth policy's kernel
    world: CountingGroup
    captures: bool  # whether a tree's work is recorded in CUDA graphs
    needs_host: bool  # whether the host must take part in every tree all the same
    own_bytes: int | None  # what a further grower of the same rows takes, if there can be one
    margin_updater: Callable[[Shard], MarginUpdater]
    figures: dict[str, int | str]
    _inputs: InputTable | None = None
    _last_blocks: int = 0

    def __post_init__(self) -> None:
        self._graphs = Graphs(self.backend, self.world.record)
        self._exponents = self.backend.empty(EXPONENT_WORDS, np.int64)
        words = Split.itemsize // 8 + self.pool.tree.category_words // 2
        self._best_split_words = self.backend.empty(
            self.schedule.max_frontier * self.split_peers.size * words, np.int64
        )
        self.finder.reserve(self.pool.tree.capacity)

    def plan(self, plans: Sequence[TreePlan]) -> None:
        numbers = [plan.number for plan in plans]
        drawn = self.features.draw(numbers)
        inputs = [(self.pool.tree.params, tree_params(plans, self.total_rows))]
        inputs += self.sample.plan(numbers)
        arrays, values = zip(
            *inputs, *self.features.plan(drawn), *self.finder.plan(drawn), strict=True
        )
        self._inputs = self._inputs or InputTable(self.backend, arrays, self.pool.max_trees)
        self._inputs.upload(values)
        self._n_planned = len(plans)

    def grow(self, output: int) -> None:
        self.gradients.select(output)
        self.finder.prepare()
        if not self.schedule.repeated:
            self._run(self.whole_tree)
            return
        self._run(self._begin)
        # Most trees take about as many blocks as the last, and each look at the flag idles the GPU.
        blocks = 0
        while blocks < self._last_blocks - 1 or not self._is_done():
            self._run(self._continue)
            blocks += 1
        self._last_blocks = blocks * self.captures
        self._graphs.run(self._finish, capturable=self.captures)

    def _run(self, work: Callable[[], Iterator[None]]) -> None:
        self._graphs.run(_to_the_end, work, capturable=self.captures)

    def whole_tree(self) -> Iterator[None]:
        """Pauses between each sum over the row peers and its use, for `Lockstep`."""
        yield from self._begin()
        self._finish()

    def _begin(self) -> Iterator[None]:
        kernels, tree = self.backend.kernels, self.pool.tree
        assert self._inputs
        self._inputs.load_row()
        self.sample.draw(tree.params)
        self.backend.clear(self._exponents)
        # The outputs of a vector leaf share a scale, so that their gains can be added.
        kernels.count_exponents(self.sample.by_output, self._exponents)
        self.row_peers.allreduce(self._exponents)
        yield
        kernels.begin_tree(tree, self._exponents)
        self.router.begin_tree()
        self.finder.begin_tree(tree)
        yield from self._run_steps(self.schedule.initial)

    def _continue(self) -> Iterator[None]:
        return self._run_steps(self.schedule.repeated)

    def _run_steps(self, steps: tuple[Step, ...]) -> Iterator[None]:
        kernels, tree = self.backend.kernels, self.pool.tree
        following = *steps[1:], *self.schedule.repeated, Step(0, 0)
        for step, next_step in zip(steps, following, strict=False):
            if not step.is_root:
                self.router.advance(tree)
            self.finder.build_histograms(tree, step)
            yield
            if step.is_root:
                kernels.set_root_sums(tree, self.finder.totals)
            self.features.allow(tree, step)
            self.finder.evaluate_splits(tree, step)
            sums = self.finder.sums_to_clear(next_step)
            self.expand(tree, self._gather_best_splits(step), next_step.max_builds, sums)

    def _gather_best_splits(self, step: Step) -> BestSplits:
        backend, tree, peers = self.backend, self.pool.tree, self.split_peers
        count = step.max_frontier * peers.size
        split_words = count * Split.itemsize // 8
        words = self._best_split_words[: split_words + count * tree.category_words // 2]
        splits, categories = backend.as_records(words[:split_words], Split), words[split_words:]
        best_splits = BestSplits(splits, categories.view(np.uint32), peers.size, peers.rank)
        backend.kernels.select_best_splits(tree, self.finder.candidates, best_splits)
        peers.allreduce(words)
        self.finder.accept_splits(tree, step, best_splits, peers)
        return best_splits

    def _finish(self) -> None:
        self.router.advance(self.pool.tree)
        self.backend.kernels.finish_tree(self.pool.tree)

    def _is_done(self) -> bool:
        words = self.backend.read(as_words(self.pool.tree.counters), self.world.check)
        (counters,) = words.view(TreeCounters)
        self.pool.n_nodes = int(counters["n_nodes"])
        if not counters["done"] and self.pool.enlarge_if_half_full():
            self.finder.reserve(self.pool.tree.capacity)
            self._graphs.clear()
        return bool(counters["done"])

    def start_download(self) -> None:
        self.pool.start_download(self._n_planned)

    def take_tree(self) -> Tree:
        """The oldest tree that has not been taken. This waits for its download."""
        return self.pool.take_tree()

    def report(self) -> dict[str, int | str]:
        return self.figures | self.world.totals()

    def close(self) -> None:
        self._graphs.clear()
        self.backend.join()


def _to_the_end(work: Callable[[], Iterator[None]]) -> None:
    for _ in work():
        pass
