"""One model in training, on one rank: its margins, gradients, grower and evaluation sets."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuhist_dist import metrics, objectives
from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.graphs import Graphs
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
from gpuhist_dist.training.continuation import new_ensemble, set_objective
from gpuhist_dist.training.custom import CustomMetric, CustomObjective, call_objective, for_round
from gpuhist_dist.training.dropout import DartGrower, Dropout, check_dropout
from gpuhist_dist.training.encodings import Encodings
from gpuhist_dist.training.evaluation import EvaluationSet, Scorer, model_margins
from gpuhist_dist.training.progress import differences
from gpuhist_dist.training.round_grower import RoundGrower, TreeAdder
from gpuhist_dist.training.round_updater import RoundUpdater, check_updaters
from gpuhist_dist.training.synchronize import compare_trees
from gpuhist_dist.training.timing import PhaseTimer
from gpuhist_dist.training.vector_adder import VectorAdder
from gpuhist_dist.tree.factory import make_grower
from gpuhist_dist.tree.margin_updaters import MarginUpdater
from gpuhist_dist.tree.masks import MaskedUpdater

# The parameters that may change between rounds.
READ_FOR_EACH_TREE = {
    "eta", "gamma", "reg_lambda", "reg_alpha", "min_child_weight", "max_delta_step",
    "rate_drop", "one_drop", "skip_drop", "sample_type", "normalize_type",
}  # fmt: skip
NEED_A_NEW_GROWER = {
    "max_depth", "max_leaves", "grow_policy", "subsample", "sampling_method",
    "colsample_bytree", "colsample_bylevel", "colsample_bynode", "monotone_constraints",
    "interaction_constraints", "max_cat_to_onehot", "max_cat_threshold", "split_outputs",
}  # fmt: skip
ADJUSTABLE = READ_FOR_EACH_TREE | NEED_A_NEW_GROWER
ON_RESUME = "on Dask or with checkpoint_dir, since a resumed run would lose the change"


class ModelSpec(NamedTuple):
    """One model of a session, and its data."""

    params: Params
    dtrain: DMatrix | None  # None if the model is only to be scored
    evals: Sequence[tuple[DMatrix, str]] = ()
    ensemble: Ensemble | None = None  # to add to; None starts from an estimated intercept
    custom_objective: bool = False
    custom_metric: CustomMetric | None = None
    raw_metric: bool = False  # whether the custom metric gets margins rather than predictions
    keep_row_order: bool = False  # for gradients that come in the caller's order
    n_rounds: int = sys.maxsize  # the most that will be added; it only guides the set-up
    original: Ensemble | None = None  # whose trees `process_type="update"` takes, round by round


class Learner:
    """Only a Session calls this, inside `with backend:`, and alike on all ranks."""

    _trees: RoundGrower | DartGrower | RoundUpdater | None = None
    _growers_made_at: int | None = None

    def __init__(
        self,
        spec: ModelSpec,
        backend: Backend,
        group: Group,
        timer: PhaseTimer,
        max_streams: int,
        encodings: Encodings,
    ) -> None:
        metrics.names_for(spec.params)  # a misspelt metric is an error even with nothing to score
        self.spec, self._backend, self._group, self._timer = spec, backend, group, timer
        self._params, self._max_streams, self._graphs = spec.params, max_streams, Graphs(backend)
        self._encodings = encodings
        self._prepare(spec.ensemble, {})
        self.booster = Booster._wrap(self.ensemble, spec.params)

    def _prepare(self, ensemble: Ensemble | None, known_margins: dict[Shard, Array]) -> None:
        spec, params, backend = self.spec, self._params, self._backend
        if spec.dtrain:
            check_updaters(params, spec.original)
            check_dropout(params)
        self._dropout: Dropout | None = None
        given = [spec.dtrain] if spec.dtrain else []
        given += [matrix for matrix, _ in spec.evals]
        # By shard, so that rows which go by several names are prepared and updated once.
        matrices = {matrix._shard: matrix for matrix in given}
        with self._timer("set-up"):
            for key, matrix in matrices.items():
                binned_once = matrix is spec.dtrain and params.tree_method in ("auto", "hist")
                if spec.dtrain and (params.drops_trees or spec.original or not binned_once):
                    matrix._cache_batches()
                matrices[key] = matrix if spec.keep_row_order else matrix._by_query()
            first = given[0]._shard
            self._dtrain = matrices[first]
            shard = self._dtrain._shard
            if ensemble and spec.dtrain:
                if not spec.original:
                    add_new_categories(ensemble, shard)
                shard = conform(shard, ensemble.schema)
            custom = spec.custom_objective or not spec.dtrain
            self.loss = objectives.bind(params, shard, backend, self._group, custom=custom)
            self.ensemble = ensemble = ensemble or new_ensemble(shard, self.loss)
            self._rounds_added = self._next_round = ensemble.n_rounds
            self._next_tree = len(ensemble.trees)

            self._rows: dict[Shard, tuple[Shard, Array]] = {}  # in the model's schema; margins
            if spec.dtrain:
                set_objective(ensemble, self.loss)
                self.encoding = self._encodings.find(first, shard, ensemble, self.loss, custom)
                grown_on = self.encoding.training_rows
                # Cross-fitted rows have other margins than the same rows as an evaluation set.
                key = first if grown_on is shard else grown_on
                self._prepare_training(shard, known_margins.get(key))
                self._rows[key] = grown_on, self.margins
            self.sets = []
            for matrix, name in spec.evals:
                key = matrix._shard
                margins = self._rows[key][1] if key in self._rows else known_margins.get(key)
                scoring = self.loss, margins, spec.custom_metric, spec.raw_metric
                self.sets.append(each := EvaluationSet(matrices[key], name, ensemble, *scoring))
                self._rows.setdefault(key, (each.shard, each.margins))
            self.scorer = Scorer(self.sets, self.loss)
            for part in self.loss, self.scorer:  # a long query on one rank may rule out a graph
                part.capturable = self._group.all(part.capturable)

        self._given = _Snapshot(matrices)
        copies = [*matrices.values(), *(each.custom._matrix for each in self.sets if each.custom)]
        self._copies = _Snapshot({copy._shard for copy in copies} - matrices.keys())
        if spec.dtrain:
            with self._timer("binning"):
                self._make_grower()

    def _prepare_training(self, shard: Shard, margins: Array | None) -> None:
        loss, backend = self.loss, self._backend
        ensemble, rows = self.encoding.as_trained(self.ensemble)
        self._has_vectors = self._params.has_vector_leaves(loss.n_outputs)
        own_trees = 1 if self._has_vectors else loss.n_outputs
        self.outputs = np.repeat(range(own_trees), self._params.num_parallel_tree).tolist()
        self.gradients = backend.empty((loss.n_outputs, shard.n_rows, 2), np.float32)
        if loss.has_memory:
            margins = model_margins(ensemble, rows, backend, rounds=0)
            for number in range(ensemble.n_rounds):
                loss.gradients(margins, self.gradients, number)
                add_tree_margins(ensemble, rows, backend, margins, number, number + 1)
        self.shard = shard
        self.margins = model_margins(ensemble, rows, backend) if margins is None else margins

    def _make_grower(self) -> None:
        rows = list(self._rows.values())
        if original := self.spec.original:
            updating = self.outputs, self.loss, self.gradients, rows, self._timer
            self._trees = RoundUpdater(original, *updating)
            return
        # Growers that user code has outdated are expected to last as long as the last ones did.
        now, before = self._rounds_added, self._growers_made_at
        n_rounds = self.spec.n_rounds if before is None or before == now else now - before
        self._growers_made_at = now
        growing = self.outputs, self.loss, self._max_streams, n_rounds, self._timer
        self._trees = RoundGrower(self._new_adder, *growing)
        if self._params.drops_trees:
            dropping = self.ensemble, self.encoding, rows, self.loss, self._timer
            self._dropout = self._dropout or Dropout(*dropping)
            self._trees = DartGrower(self._trees, self._dropout, self.outputs, bool(self.sets))

    def _new_adder(self, first: TreeAdder | None) -> TreeAdder:
        backend, encoding = self._backend, self.encoding
        params = encoding.grower_params(self._params)
        grower = make_grower(params, encoding.training_rows, backend, self._group, self.gradients)
        updaters: list[MarginUpdater] = []
        for index, (shard, _) in enumerate(self._rows.values()):
            if first and index and not isinstance(first.updaters[index], MaskedUpdater):
                sources = first.updaters[index].sources
                updaters.append(MarginUpdater(backend, lambda: grower.pool.tree, sources))
                continue
            try:
                rows = encoding.evaluation_rows(shard) if index else shard
                updaters.append(grower.margin_updater(rows))
            except DataError as error:
                name = next(each.name for each in self.sets if each.shard is shard)
                raise DataError(f"in the evaluation set {name!r}, {error}") from None
        margins = [margins for _, margins in self._rows.values()]
        return (VectorAdder if self._has_vectors else TreeAdder)(
            grower, updaters, margins, self.loss
        )

    @property
    def trees(self) -> RoundGrower | DartGrower | RoundUpdater:
        assert self._trees
        return self._trees

    def begin_window(self, etas: Sequence[float | None]) -> None:
        """Plan a round for each learning rate. None stands for that of the parameters."""
        now = self._params
        by_round = [now if eta is None else now.model_copy(update={"eta": eta}) for eta in etas]
        self.trees.begin_window(self._next_tree, by_round)
        self._next_tree += len(etas) * len(self.outputs)
        self._planned = enumerate(by_round, self._next_round)
        self._next_round += len(etas)

    def begin_round(self) -> None:
        self._round, self.loss.params = next(self._planned)
        if isinstance(self._trees, DartGrower):
            self._trees.drop(self._round, self.loss.params)

    def queue_gradients(self, obj: CustomObjective | None, capturable: bool) -> None:
        if obj:
            function = for_round(obj, self._round)
            call_objective(function, self._dtrain, self.margins, self.gradients, self.loss)
        else:
            self._graphs.run(self._fill_gradients, capturable=capturable)

    def _fill_gradients(self) -> None:
        self.loss.gradients(self.margins, self.gradients, self._round)

    def queue_scores(self, capturable: bool) -> None:
        if self.sets:
            self._graphs.run(self.scorer.queue, capturable=capturable)

    def take_round(self) -> list[Tree]:
        return list(map(self.encoding.stored, self.trees.take_round()))

    def add_round(self, trees: list[Tree]) -> None:
        ensemble = self.booster._ensemble
        if self._params.debug_synchronize and self._group.size > 1:
            compare_trees(self._group, trees, len(ensemble.trees))
        self.new_weights = self.trees.take_weights()
        ensemble.add_round(trees, self.outputs, self.new_weights)
        self._rounds_added += 1

    def apply_changes(self, resumable: bool) -> bool:
        """Catch up with what user code did to the parameters, the model and the matrices.

        The next round is then the one that `train` would add with this model as `xgb_model`.
        Returns whether the growers were made anew.
        """
        params, ensemble = self.booster._params, self.booster._ensemble
        changed = set() if params is self._params else differences(self._params, params).keys()
        if fixed := changed - ADJUSTABLE:
            raise ParameterError(
                f"{min(fixed)} cannot change during training; train again with xgb_model instead"
            )
        new_data = self.data_changed(resumable)
        new_model = ensemble.n_rounds != self._rounds_added or (
            ensemble is not self.ensemble and not _same_trees(ensemble, self.ensemble)
        )
        if new_model and resumable:
            raise ParameterError(
                f"the model cannot be replaced during training {ON_RESUME}; pass it as xgb_model"
            )
        new_sums = params.drops_trees != self._params.drops_trees  # DART's round differently
        self._params, self.loss.params, self.ensemble = params, params, ensemble
        new_loss = not changed.isdisjoint(self.loss.objective.params)  # Poisson's max_delta_step
        if new_data or new_model or new_loss or new_sums:
            self._backend.wait(self._group.check)
            self.close()
            self._encodings = Encodings()
            if new_model:
                self._prepare(ensemble.copy(), {})
            elif self.spec.ensemble is None and not ensemble.n_rounds:
                self._prepare(None, {})  # the intercept follows the new labels too
            else:
                valid = self._rows.keys() & ([] if new_sums else self._given.with_same_margins())
                self._prepare(ensemble, {key: self._rows[key][1] for key in valid})
            self.ensemble.attributes, self.booster._ensemble = ensemble.attributes, self.ensemble
        elif changed - READ_FOR_EACH_TREE:
            self._backend.wait(self._group.check)
            self.close()
            self._make_grower()
        else:
            return False
        return True

    def data_changed(self, resumable: bool) -> bool:
        changed = self._given.changed()
        if resumable and (changed or self._copies.changed()):
            raise DataError(f"a matrix cannot be changed during training {ON_RESUME}")
        if self._copies.changed():
            raise DataError(
                "a custom objective or metric changed its matrix, which is a copy with each "
                "query's rows made adjacent; change your own matrix, or sort its rows by qid"
            )
        return changed

    def report(self) -> dict[str, int | str]:
        return self._trees.report() if self._trees else {}

    def close(self) -> None:
        self._graphs.clear()
        if self._trees:
            self._trees.close()
        self._trees = None


class _Snapshot:
    """Tells whether a setter of some matrices was called. Setters replace, and never mutate."""

    _fields = operator.attrgetter("targets", "schema", "feature_weights")

    def __init__(self, shards: Iterable[Shard]) -> None:
        self._before: dict[Shard, Any] = {shard: self._fields(shard) for shard in shards}

    def changed(self) -> bool:
        return any(
            any(map(operator.is_not, self._fields(shard), before))
            for shard, before in self._before.items()
        )

    def with_same_margins(self) -> list[Shard]:
        return [
            shard
            for shard, (targets, schema, _) in self._before.items()
            if shard.schema is schema
            and shard.targets.base_margin is targets.base_margin
            and shard.targets.qid is targets.qid
        ]


def _same_trees(one: Ensemble, other: Ensemble) -> bool:
    """True of a model that was only copied, or saved and loaded."""
    if not np.array_equal(one.all_weights(), other.all_weights()):
        return False
    return (one.base_score, one.tree_outputs) == (other.base_score, other.tree_outputs) and all(
        a is b
        or all(
            np.array_equal(getattr(a, key), getattr(b, key))
            for key in ("value", "feature", "leaf_values")
        )
        for a, b in zip(one.trees, other.trees, strict=True)
    )
