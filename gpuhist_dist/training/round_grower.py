"""The trees of a model's rounds: grown side by side where that pays, and added to the margins."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.graphs import Graphs
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.objectives import Loss
from gpuhist_dist.params import Params
from gpuhist_dist.training.timing import PhaseTimer
from gpuhist_dist.tree.grower import Grower
from gpuhist_dist.tree.inputs import TreePlan
from gpuhist_dist.tree.lockstep import Lockstep
from gpuhist_dist.tree.margin_updaters import MarginUpdater

Item = TypeVar("Item")
# The memory for a model's growers after its first, which is kept in proportion to the data. A tree
# that needs more fills a GPU alone.
MIN_EXTRA_BYTES, EXTRA_BYTES_PER_CELL, MAX_EXTRA_BYTES = 32 << 20, 6, 192 << 20
MAX_IN_LOCKSTEP = 8
# Making a grower and recording its graph takes about as long as growing this many small trees.
TREES_TO_REPAY_A_GROWER = 8


def even_groups(items: Sequence[Item], max_size: int) -> list[Sequence[Item]]:
    """As few runs as can be, and of like size: 10 items in runs of at most 8 are two runs of 5."""
    size = -(-len(items) // -(-len(items) // max_size))
    return [items[first : first + size] for first in range(0, len(items), size)]


class TreeAdder:
    """One grower, and what adds its trees to the margins. The training rows' come first."""

    def __init__(
        self, grower: Grower, updaters: list[MarginUpdater], margins: list[Array], loss: Loss
    ) -> None:
        self.grower, self.updaters, self._margins, self._loss = grower, updaters, margins, loss
        self._refit = loss.leaf_refit(1 if grower.schedule.repeated else grower.pool.n_nodes)
        self._graphs = Graphs(grower.backend, grower.world.record)
        self.capturable = loss.group.all(
            grower.captures
            and not grower.needs_host
            and all(updater.sources.resident for updater in updaters)
            and (self._refit is None or self._refit.capturable)
        )

    def leaf_limit(self, output: int, params: Params) -> float:
        return self._loss.leaf_limit(output, params)

    def grow_and_add(self, outputs: Sequence[int]) -> None:
        for output in outputs:
            self.grower.grow(output)
            self.add(output)

    def add(self, output: int) -> None:
        self._graphs.run(self._refit_and_add, output, capturable=self.capturable)

    def _refit_and_add(self, output: int) -> None:
        if self._refit:
            self.updaters[0].find_leaves(self._refit.leaves)
            self._refit(self.grower.pool.tree, self.grower.pool.n_nodes, self._margins[0], output)
        for updater, margins in zip(self.updaters, self._margins, strict=True):
            updater.add_leaf_values(margins[output])
        self.grower.pool.store_tree()  # last, so that the GPU is busy while the host queues it

    def close(self) -> None:
        self._graphs.clear()
        self.grower.close()


class RoundGrower:
    """Grows a round's trees in *waves*, in which each grower takes one: with three growers and
    five classes, classes 0 to 2 and then 3 and 4. The trees do not depend on how many there are.

    `new_adder` is given the first adder, if there is one, whose evaluation rows the others share.
    """

    def __init__(
        self,
        new_adder: Callable[[TreeAdder | None], TreeAdder],
        outputs: list[int],
        loss: Loss,
        max_streams: int,
        n_rounds: int,
        timer: PhaseTimer,
    ) -> None:
        self._outputs, self._loss, self._timer = outputs, loss, timer
        self._backend, first = loss.backend, new_adder(None)
        self.never_waits, group = first.capturable, loss.group
        width = MAX_IN_LOCKSTEP  # ranks gain by sharing collectives, and one rank only by streams
        if group.size == 1:
            repaid = max(1, n_rounds * len(outputs) // TREES_TO_REPAY_A_GROWER)
            width = min(max_streams, repaid) if self.never_waits else 1
        if min(width, len(outputs)) > 1:
            width = min(width, *group.gather_json(_growers_that_fit(first.grower)))
        adders = [first, *(new_adder(first) for _ in even_groups(outputs, width)[0][1:])]
        # If another program took memory meanwhile, a later grower may have to make do with less.
        adders = [adder for adder in adders if adder.grower.schedule == first.grower.schedule]
        self._waves = even_groups(outputs, len(adders))
        self._adders = adders[: len(self._waves[0])]
        self.in_one_wave = len(self._waves) == 1
        growers = [adder.grower for adder in self._adders]
        self._lockstep = Lockstep(growers) if group.size > 1 and len(growers) > 1 else None

        max_trees = first.grower.pool.max_trees
        # Otherwise each wave is planned and downloaded by itself.
        self.plans_windows = max_trees >= len(self._waves)
        # Whether a grower can go on without waiting for the rest of its wave. It cannot in a
        # forest, whose trees must be added to the same margins in order, since floats round.
        forest = len(set(outputs)) < len(outputs)
        self._independent = self.plans_windows and not (forest or self._lockstep or timer.enabled)
        self.max_rounds = max_trees // len(self._waves) if self.plans_windows else 1
        self._unplanned: collections.deque[Sequence[TreePlan]] = collections.deque()

    def begin_window(self, first_tree: int, by_round: Sequence[Params]) -> None:
        waves, numbers, loss = [], itertools.count(first_tree), self._loss
        for params, outputs in itertools.product(by_round, self._waves):
            limits = (self._adders[0].leaf_limit(output, params) for output in outputs)
            waves.append([TreePlan(next(numbers), params, each, loss.min_gain) for each in limits])
        if not self.plans_windows:
            self._unplanned += waves
            return
        for place, adder in enumerate(self._adders):
            adder.grower.plan([wave[place] for wave in waves if place < len(wave)])

    def queue_round(self) -> None:
        if not self._independent:
            for outputs in self._waves:
                self._queue_wave(outputs)
            return
        width = len(self._adders)
        works = [
            functools.partial(adder.grow_and_add, self._outputs[place::width])
            for place, adder in enumerate(self._adders)
        ]
        self._backend.side_by_side(works)

    def _queue_wave(self, outputs: Sequence[int]) -> None:
        wave = list(zip(self._adders, outputs, strict=False))
        if not self.plans_windows:
            for adder, plan in zip(self._adders, self._unplanned.popleft(), strict=False):
                adder.grower.plan([plan])
        with self._timer("growing trees"):
            if self._lockstep:
                self._lockstep.grow(outputs)
            else:
                works = [functools.partial(adder.grower.grow, output) for adder, output in wave]
                self._backend.side_by_side(works)
        with self._timer("updating margins"):
            for adder, output in wave:
                adder.add(output)
                if not self.plans_windows:
                    adder.grower.start_download()

    def end_window(self) -> None:
        for adder in self._adders if self.plans_windows else ():
            adder.grower.start_download()

    def download_round(self) -> None:
        """In place of `end_window`, after each round of a window."""
        for place, adder in enumerate(self._adders) if self.plans_windows else ():
            adder.grower.pool.start_download(sum(place < len(wave) for wave in self._waves))

    def take_round(self) -> list[Tree]:
        adders = self._adders
        return [adders[k % len(adders)].grower.take_tree() for k in range(len(self._outputs))]

    def take_weights(self) -> dict[int, float]:
        """The weights that the round gives to trees, which otherwise have 1."""
        return {}

    def report(self) -> dict[str, int | str]:
        first, *others = (adder.grower for adder in self._adders)
        figures = first.report() | {"trees_at_once": len(self._adders)}
        if extra := sum(grower.own_bytes or 0 for grower in others):
            figures["estimated_peak_bytes"] = int(figures["estimated_peak_bytes"]) + extra
        return figures

    def close(self) -> None:
        for adder in self._adders:
            adder.close()
        if self._lockstep:
            self._lockstep.close()


def _growers_that_fit(first: Grower) -> int:
    if first.needs_host or not first.own_bytes:
        return 1
    cells = first.total_rows * first.pool.tree.n_features
    allowed = min(max(EXTRA_BYTES_PER_CELL * cells, MIN_EXTRA_BYTES), MAX_EXTRA_BYTES)
    return 1 + min(allowed, first.backend.free_bytes() // 4) // first.own_bytes
