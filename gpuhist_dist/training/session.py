"""One rank's state between rounds: margins, gradients, the grower and the evaluation sets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuhist_dist import metrics, objectives
from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.booster import Booster
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.convert.conform import add_new_categories, conform
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.params import Params
from gpuhist_dist.predict.margins import add_tree_margins
from gpuhist_dist.training.clock import Clock
from gpuhist_dist.training.continuation import adopt
from gpuhist_dist.training.custom import CustomMetric, CustomObjective, call_objective, refuse_names
from gpuhist_dist.training.evaluation import EvaluationSet, initial_margins, start_scores
from gpuhist_dist.training.progress import Scores, differences
from gpuhist_dist.training.synchronize import compare_trees
from gpuhist_dist.tree.factory import make_grower
from gpuhist_dist.tree.margin_updaters import MarginUpdater

# What may change between rounds: the grower reads the first kind for each tree, and is built
# again for the second.
READ_EACH_TREE = {"eta", "gamma", "reg_lambda", "reg_alpha", "min_child_weight", "max_delta_step"}
SHAPE_THE_GROWER = {
    "max_depth", "max_leaves", "grow_policy", "subsample", "sampling_method",
    "colsample_bytree", "colsample_bylevel", "colsample_bynode", "monotone_constraints",
    "interaction_constraints", "max_cat_to_onehot", "max_cat_threshold",
}  # fmt: skip
ADJUSTABLE = READ_EACH_TREE | SHAPE_THE_GROWER


class Queued(NamedTuple):
    """A round that the back end has been given, and may not have done yet."""

    trees: list[Callable[[], Tree]]
    scores: Callable[[], Scores]


class Trainer:
    """All ranks make the same calls, inside `with backend:`, and lastly `close`.

    It adds to `ensemble` if there is one. Rounds are finished in the order they were queued, and
    one that is never finished leaves no trace in the model.
    """

    def __init__(
        self,
        params: Params,
        dtrain: DMatrix,
        backend: Backend,
        group: Group,
        evals: Sequence[tuple[DMatrix, str]] = (),
        ensemble: Ensemble | None = None,
        obj: CustomObjective | None = None,
        custom_metric: CustomMetric | None = None,
    ) -> None:
        refuse_names(obj, custom_metric)
        metrics.names_for(params)  # a misspelt metric is an error even with nothing to evaluate
        self.backend, self.group = backend, group
        self.clock = Clock(backend, group, params.verbosity >= 2)
        self._params, self._dtrain, self._obj = params, dtrain, obj
        with self.clock("set-up"):
            if ensemble:
                add_new_categories(ensemble, dtrain._shard)
            shard = conform(dtrain._shard, ensemble.schema) if ensemble else dtrain._shard
            self._loss = loss = objectives.bind(params, shard, backend, group, custom=bool(obj))
            if ensemble is None:
                ensemble = new_ensemble(shard, loss)
            adopt(ensemble, loss)
            self.booster = Booster._wrap(ensemble, params)
            self._next_round, self._next_tree = ensemble.n_rounds, len(ensemble.trees)
            self._outputs = np.repeat(range(loss.n_outputs), params.num_parallel_tree).tolist()
            self._gradients = backend.empty((loss.n_outputs, shard.n_rows, 2), np.float32)
            self._margins = self._margins_so_far(shard)

            # Each distinct matrix has its margins once, however many names it goes by.
            self._tracked = {dtrain._shard: (shard, self._margins)}
            self._sets = []
            for matrix, name in evals:
                _, known = self._tracked.get(matrix._shard, (None, None))
                each = EvaluationSet(matrix, name, ensemble, loss, known, custom_metric, bool(obj))
                self._tracked.setdefault(matrix._shard, (each.shard, each.margins))
                self._sets.append(each)
        with self.clock("binning"):
            self._make_grower(params)

    def _margins_so_far(self, shard: Shard) -> Array:
        ensemble, backend = self.booster._ensemble, self.backend
        margins = initial_margins(ensemble, shard, backend)
        if self._loss.has_memory:
            for number in range(ensemble.n_rounds):
                self._loss.gradients(margins, self._gradients, number)
                add_tree_margins(ensemble, shard, backend, margins, number, number + 1)
        elif ensemble.trees:
            add_tree_margins(ensemble, shard, backend, margins)
        return margins

    def _make_grower(self, params: Params) -> None:
        shard, _ = self._tracked[self._dtrain._shard]
        self._grower = make_grower(params, shard, self.backend, self.group, self._gradients)
        try:
            # Rows of the margins are cut once: slicing a device array takes microseconds.
            self._followers: list[tuple[MarginUpdater, list[Array]]] = [
                (self._follow(shard), list(margins)) for shard, margins in self._tracked.values()
            ]
        except BaseException:
            self.close()
            raise

    def _follow(self, shard: Shard) -> MarginUpdater:
        try:
            return self._grower.margin_updater(shard)
        except DataError as error:
            name = next(each.name for each in self._sets if each.shard is shard)
            raise DataError(f"in the evaluation set {name!r}, {error}") from None

    def _follow_changes(self, params: Params) -> None:
        changed = differences(self._params, params).keys() - READ_EACH_TREE
        if fixed := changed - SHAPE_THE_GROWER:
            raise ParameterError(
                f"{min(fixed)} cannot change during training; train again with xgb_model instead"
            )
        if changed:
            self.settle()
            self.close()
            self._make_grower(params)
        self._params = params

    def queue_round(self) -> Queued:
        params = self.booster._params
        if params is not self._params:
            self._follow_changes(params)
        grower, loss, clock, margins = self._grower, self._loss, self.clock, self._margins
        with clock("gradients"):
            if self._obj:
                call_objective(self._obj, self._dtrain, margins, self._gradients, loss)
            else:
                loss.gradients(margins, self._gradients, self._next_round)
        trees = []
        for number, output in enumerate(self._outputs, self._next_tree):
            with clock("growing trees"):
                grower.grow(output, number, params)
                loss.refit_leaves(grower, self._followers[0][0], margins, output, params)
                trees.append(grower.take_tree())
            with clock("updating margins"):
                for rows, by_output in self._followers:
                    rows.add_leaf_values(by_output[output])
        self._next_round += 1
        self._next_tree += len(trees)
        with clock("evaluation"):
            return Queued(trees, start_scores(self._sets))

    def finish_round(self, queued: Queued) -> tuple[list[Tree], list[int], Scores]:
        """Add the round to the model. Its trees are converted while the GPU is still scoring."""
        with self.clock("collecting results"):
            trees = [take() for take in queued.trees]
            scores = queued.scores()
        if self._params.debug_synchronize and self.group.size > 1:
            compare_trees(self.group, trees, len(self.booster._ensemble.trees))
        self.booster._ensemble.add_round(trees, self._outputs)
        return trees, self._outputs, scores

    def settle(self) -> None:
        """Wait for all queued work, in which the other ranks may need this one."""
        self.backend.wait(self.group.check)

    def report(self) -> list[str]:
        return self.clock.report(self._grower.report())

    def close(self) -> None:
        self._grower.close()


def new_ensemble(shard: Shard, loss: objectives.Loss) -> Ensemble:
    return Ensemble(
        shard.schema,
        loss.objective.name,
        loss.intercept(),
        num_class=loss.num_class,
        num_target=loss.num_target,
        objective_params=dict(loss.objective.params),
    )
