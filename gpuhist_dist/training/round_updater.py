"""`process_type="update"`: a round's trees come from an existing model, through the updaters."""

import collections
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.base import as_words
from gpuhist_dist.backend.records import Node, TreeParams, TreeState
from gpuhist_dist.data.binning.binned import keeps_rows
from gpuhist_dist.data.binning.column_stats import column_stats
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, GPUHistWarning, ParameterError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.objectives import Loss
from gpuhist_dist.params import CHANGING_UPDATERS, Params
from gpuhist_dist.predict.forest import DeviceForest
from gpuhist_dist.training.timing import PhaseTimer
from gpuhist_dist.tree.features import FeatureChoice
from gpuhist_dist.tree.inputs import TreePlan, tree_params
from gpuhist_dist.tree.updaters import pruned, refreshed

SUM_BITS = 62
NOT_FINITE = (
    "a gradient, hessian or leaf value is not finite in float32; rescale very large labels or "
    "weights, lower eta, or check the custom objective"
)


def check_updaters(params: Params, original: Ensemble | None) -> None:
    updater, changes = f"updater={params.updater!r}", set(CHANGING_UPDATERS)
    if params.process_type == "default":
        if changes.intersection(params.updaters[:1]):
            raise ParameterError(
                f"{updater} grows no trees, so it cannot work with process_type='default'; "
                "pass process_type='update' and xgb_model"
            )
        if "refresh" in params.updaters and params.subsample < 1:
            raise ParameterError(
                f"{updater} cannot refresh a growing tree with subsample={params.subsample}; "
                "refresh the finished model with process_type='update'"
            )
    elif not params.updaters or not changes.issuperset(params.updaters):
        raise ParameterError(
            f"process_type='update' cannot work with {updater}; "
            "pass updater='refresh', 'prune' or 'refresh,prune'"
        )
    elif original is None or not original.trees:
        raise ParameterError(
            "process_type='update' needs a trained model as xgb_model, which cv does not take"
        )
    elif params.has_vector_leaves(original.n_outputs) or any(
        tree.vectors is not None for tree in original.trees
    ):
        raise ParameterError(
            "process_type='update' cannot work with the vector leaves of "
            "multi_strategy='multi_output_tree'"
        )


def check_update(params: Params, original: Ensemble | None, n_rounds: int, warn: bool) -> None:
    """For a run that knows its number of rounds from the start."""
    check_updaters(params, original)
    assert original
    _check_rounds(original, n_rounds)
    if warn and n_rounds < original.n_rounds:
        message = (
            f"process_type='update' is given {n_rounds} rounds, and keeps only that many of the "
            f"model's {original.n_rounds} rounds"
        )
        warnings.warn(message, GPUHistWarning, stacklevel=4)


def _check_rounds(original: Ensemble, n_rounds: int) -> None:
    if n_rounds > original.n_rounds:
        raise ParameterError(
            f"process_type='update' adds no rounds: num_boost_round is {n_rounds}, "
            f"but the model has {original.n_rounds}"
        )


class RoundUpdater:
    """Takes the place of a `RoundGrower`. It reads raw rows, so that any model's thresholds hold.

    `rows` has the data sets with their margins, and the training rows first.
    """

    never_waits = in_one_wave = False
    max_rounds = 1

    def __init__(
        self,
        original: Ensemble,
        outputs: list[int],
        loss: Loss,
        gradients: Array,
        rows: Sequence[tuple[Shard, Array]],
        timer: PhaseTimer,
    ) -> None:
        self._original, self._outputs, self._gradients = original, outputs, gradients
        self._loss, self._backend, self._timer = loss, loss.backend, timer
        if original.tree_outputs != outputs * original.n_rounds:
            raise ParameterError(
                "process_type='update' needs the same trees in every round of the model, "
                f"num_parallel_tree={loss.params.num_parallel_tree} for each output"
            )
        self._sets = [(self._loader(shard), margins) for shard, margins in rows]
        if not loss.labels.total_rows:
            raise DataError("the training data has no rows")
        self._monotone = FeatureChoice(loss.params, original.schema, None, loss.backend).monotone
        self._leaves = loss.backend.empty((loss.labels.n_rows, 1), np.float32)
        self._refit = loss.leaf_refit(1)
        self._planned: collections.deque[list[TreePlan]] = collections.deque()
        self._finished: collections.deque[list[Tree]] = collections.deque()
        self._weights: collections.deque[dict[int, float]] = collections.deque()

    def _loader(self, shard: Shard) -> BatchLoader:
        backend, loss = self._backend, self._loss
        if shard.binned and shard.binned.raw_released:
            raise ParameterError(
                "process_type='update' needs the raw values, and a QuantileDMatrix keeps only "
                "their bins, which do not follow the model's thresholds; use a DMatrix"
            )
        loader = BatchLoader(shard, backend, keep=keeps_rows(loss.params, backend))
        column_stats(loader, shard.n_rows, shard.schema, None, backend, loss.group)  # checks values
        return loader

    def begin_window(self, first_tree: int, by_round: Sequence[Params]) -> None:
        width, limit = len(self._outputs), self._loss.leaf_limit
        _check_rounds(self._original, first_tree // width + len(by_round))
        for index, params in enumerate(by_round):
            numbered = enumerate(self._outputs, first_tree + index * width)
            self._planned.append([TreePlan(n, params, limit(k, params)) for n, k in numbered])

    def queue_round(self) -> None:
        plans, backend, original = self._planned.popleft(), self._backend, self._original
        params = plans[0].params
        trees = [replace(original.trees[plan.number], keeps_leaf_weights=False) for plan in plans]
        new_leaves = params.refresh_leaf and "refresh" in params.updaters
        # New leaves are whole steps, which DART's weights would cut to a small part.
        kept = {} if new_leaves else original.tree_weights
        with self._timer("updating trees"):
            for name in params.updaters:
                if name == "refresh":
                    each = zip(trees, self._leaf_sums(trees), plans, strict=True)
                    trees = [
                        refreshed(tree, sums, self._monotone, plan) for tree, sums, plan in each
                    ]
                elif name == "prune":
                    trees = list(map(pruned, trees, plans))
            if self._refit and new_leaves:
                trees = list(map(self._refitted, trees, self._outputs, plans))
        if not all(np.isfinite(tree.value).all() for tree in trees):
            raise DataError(NOT_FINITE)
        with self._timer("updating margins"):
            weights = {plan.number: kept.get(plan.number, 1) for plan in plans}
            weighted = list(map(Tree.scaled, trees, weights.values()))
            forest = DeviceForest(weighted, self._outputs, original.n_outputs, backend)
            for loader, margins in self._sets:
                for first_row, _, rows in loader:
                    forest.add_margins(backend, rows, margins, first_row)
        self._finished.append(trees)
        self._weights.append({number: weight for number, weight in weights.items() if weight != 1})

    def _find_leaves(self, tree: Tree) -> Array:
        forest = DeviceForest([tree], [0], 1, self._backend).forest
        for first, _, rows in self._sets[0][0]:
            self._backend.kernels.find_leaves(rows, forest, self._leaves[first:][: rows.n_rows])
        return self._leaves.reshape(-1)

    def _leaf_sums(self, trees: list[Tree]) -> list[NDArray[np.float64]]:
        """Each tree's sums [node, g | h] over the rows of all ranks, with zeros for a split."""
        backend, group, scales = self._backend, self._loss.group, self._scales()
        ends = np.cumsum([2 * len(tree) for tree in trees]).tolist()
        words = backend.zeros(ends[-1], np.int64)
        for tree, output, end in zip(trees, self._outputs, ends, strict=True):
            rows = self._find_leaves(tree), self._gradients[output]
            backend.kernels.sum_by_leaf(*rows, *scales[output], words[end - 2 * len(tree) : end])
        group.allreduce(words)
        by_tree = zip(np.split(backend.read(words, group.check), ends), self._outputs, strict=False)
        return [sums.reshape(-1, 2) / scales[output] for sums, output in by_tree]

    def _scales(self) -> list[tuple[float, float]]:
        """For each output's gradients and hessians, a power of two at which no sum overflows."""
        backend, group = self._backend, self._loss.group
        counts = backend.zeros((len(self._gradients), 2 * 256), np.int64)
        for gpairs, own in zip(self._gradients, counts, strict=True):
            backend.kernels.count_exponents(gpairs, own)
        group.allreduce(counts)
        occurs = backend.read(counts, group.check).reshape(-1, 2, 256) > 0
        if occurs[..., 255].any():
            raise DataError(NOT_FINITE)
        # A float32 whose exponent field is e is below 2^(e - 126).
        top = (occurs * np.arange(256)).max(axis=2) - 126
        shifts = SUM_BITS - self._loss.labels.total_rows.bit_length() - top
        return [(math.ldexp(1, g), math.ldexp(1, h)) for g, h in shifts.tolist()]

    def _refitted(self, tree: Tree, output: int, plan: TreePlan) -> Tree:
        """For a loss whose leaves are not Newton steps. It sets them as in a growing tree, of
        whose state it needs only the parameters and the leaf values."""
        assert self._refit
        backend, is_leaf, nodes = self._backend, tree.left == LEAF, np.zeros(len(tree), Node)
        nodes["value"] = tree.value * is_leaf
        fields: dict[str, Any] = dict.fromkeys(TreeState._fields, 0)
        fields |= {
            "params": backend.records(1, TreeParams),
            "nodes": backend.records(len(tree), Node),
        }
        state = TreeState(**fields)
        backend.write_records(state.params, tree_params([plan], self._loss.labels.total_rows))
        backend.write_records(state.nodes, nodes)
        self._refit.leaves[...] = self._find_leaves(tree)
        self._refit(state, len(tree), self._sets[0][1], output)
        nodes = backend.read(as_words(state.nodes), self._loss.group.check).view(Node)
        return replace(tree, value=np.where(is_leaf, nodes["value"], tree.value))

    def end_window(self) -> None:
        pass

    def take_round(self) -> list[Tree]:
        return self._finished.popleft()

    def take_weights(self) -> dict[int, float]:
        return self._weights.popleft()

    def report(self) -> dict[str, int | str]:
        return {}

    def close(self) -> None:
        pass
