"""Everything that `predict` can give for a shard, in XGBoost's shapes."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpuhist_dist.backend import Array, Backend, on_device, open_backend
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.data.convert.arrays import to_float32
from gpuhist_dist.data.loading import as_raw_rows, load_batches
from gpuhist_dist.data.shard import Batch, Shard, values_of
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.objectives.labels import check_margin_width
from gpuhist_dist.params import Params
from gpuhist_dist.predict.cache import cached_model

PredictKind = Literal["value", "margin", "leaf", "contributions", "approximate", "interactions"]
EXPLANATIONS = ("contributions", "approximate", "interactions")
# Up to both limits, the CPU walks host rows in about the time that a round trip to a GPU takes.
MAX_ROWS_FOR_CPU, MAX_TREE_WALKS_FOR_CPU = 128, 2**16


class PredictOptions(NamedTuple):
    kind: PredictKind = "value"
    iteration_range: Sequence[int] = (0, 0)
    strict_shape: bool = False
    keep_on_device: bool = False  # whether rows on a device have their results there


def kind_for(
    margin: bool, leaf: bool, contribs: bool, approx: bool, interactions: bool
) -> PredictKind:
    """The kind of result that the flags of `Booster.predict` ask for."""
    if bool(leaf) + bool(contribs) + bool(interactions) > 1:
        raise ParameterError("choose one of pred_leaf, pred_contribs and pred_interactions")
    if interactions and approx:
        raise ParameterError("approx_contribs is not supported with pred_interactions")
    if contribs:
        return "approximate" if approx else "contributions"
    return "interactions" if interactions else "leaf" if leaf else "margin" if margin else "value"


def predict(ensemble: Ensemble, shard: Shard, params: Params, options: PredictOptions) -> Array:
    """The shard has the model's schema. Rows that are on a GPU are predicted there."""
    batches = iter(shard.batches())
    peeked = list(itertools.islice(batches, 1))
    on_gpu = bool(peeked) and on_device(values_of(peeked[0]))
    device = f"cuda:{values_of(peeked[0]).device.id}" if on_gpu else params.device
    if device == "auto" and _is_small(ensemble, shard.n_rows, options.kind):
        device = "cpu"
    with open_backend(device, params.nthread) as backend:
        predictor = Predictor(ensemble, backend, options)
        keep_on_device = options.keep_on_device and on_gpu
        return predictor.run(shard, itertools.chain(peeked, batches), keep_on_device)


def is_ready_for_cpu(data: object, ensemble: Ensemble, params: Params) -> bool:
    """Whether these are a few rows of plain numbers, which `predict_ready_rows` can take."""
    return (
        type(data) is np.ndarray
        and data.dtype.kind == "f"
        and data.shape[1:] == (ensemble.schema.n_features,)
        and data.size > 0
        and not ensemble.schema.categories
        and params.device in ("auto", "cpu")
        and _is_small(ensemble, len(data), "value")
    )


def predict_ready_rows(
    ensemble: Ensemble, data: Array, missing: float | None, params: Params, options: PredictOptions
) -> Array:
    """As one batch. For one row, making a shard of it takes longer than walking 500 trees."""
    backend = open_backend("cpu", params.nthread)
    rows = as_raw_rows(backend, np.ascontiguousarray(to_float32(data, missing)))
    return Predictor(ensemble, backend, options).run_batch(rows)


def _is_small(ensemble: Ensemble, n_rows: int, kind: PredictKind) -> bool:
    return (
        n_rows <= MAX_ROWS_FOR_CPU
        and n_rows * len(ensemble.trees) <= MAX_TREE_WALKS_FOR_CPU
        and kind not in EXPLANATIONS
    )


class Predictor:
    def __init__(self, ensemble: Ensemble, backend: Backend, options: PredictOptions) -> None:
        self.ensemble, self.backend, self.options = ensemble, backend, options
        self.rounds = _rounds(ensemble, options.iteration_range)
        span = ensemble.tree_span(self.rounds.start, self.rounds.stop)
        model = cached_model(ensemble)
        self.cached = model.forest(span, backend, for_shap=options.kind in EXPLANATIONS)
        self.objective, self.intercepts = model.objective, model.intercepts

    def run(self, shard: Shard, batches: Iterable[Batch], keep_on_device: bool = False) -> Array:
        backend, base_margin = self.backend, shard.targets.base_margin
        if base_margin is not None and shard.n_rows:
            check_margin_width(base_margin.shape[1], len(self.intercepts))
        shape = self._row_shape()
        width = math.prod(shape)
        result = (backend.xp if keep_on_device else np).empty((shard.n_rows, width), np.float32)
        for first, _, rows in load_batches(batches, backend, work_bytes=self._work_bytes(width)):
            batch_rows = slice(first, first + rows.n_rows)
            found = self._predict_batch(
                rows, None if base_margin is None else base_margin[batch_rows]
            )
            if backend.xp is np or keep_on_device:
                result[batch_rows] = found
            else:
                backend.xp.ascontiguousarray(found).get(out=result[batch_rows])
        backend.wait()  # so that the caller may free or change the rows
        return result.reshape(shard.n_rows, *shape)

    def run_batch(self, rows: RawRows) -> Array:
        found = self.backend.xp.ascontiguousarray(self._predict_batch(rows, None))
        return found.reshape(rows.n_rows, *self._row_shape())

    def _row_shape(self) -> tuple[int, ...]:
        kind, strict, outputs = self.options.kind, self.options.strict_shape, len(self.intercepts)
        if kind == "leaf":
            trees, parallel = len(self.cached.trees), self.ensemble.num_parallel_tree
            if not strict:
                return () if trees == 1 else (trees,)
            if trees and self.cached.trees[0].vectors is not None:
                outputs = 1
            if trees != len(self.rounds) * outputs * parallel:
                raise ParameterError("strict_shape needs the same number of trees in every round")
            return len(self.rounds), outputs, parallel
        if kind == "value" and self.objective.name == "multi:softmax":
            outputs = 1
        leading = (outputs,) if strict or outputs > 1 else ()
        return leading + self._shap_shape() if kind in EXPLANATIONS else leading

    def _shap_shape(self) -> tuple[int, ...]:
        """A term for each feature and one for the bias; interactions have every pair of those."""
        terms = self.ensemble.schema.n_features + 1
        return (terms, terms) if self.options.kind == "interactions" else (terms,)

    def _work_bytes(self, width: int) -> int:
        """The device memory that one row needs beyond its own cells."""
        outputs, slots = len(self.intercepts), self.cached.forest.n_slots
        if self.options.kind in EXPLANATIONS:
            return 4 * (outputs + width + slots) + 8 * outputs * self._shap_cells()
        return 4 * (outputs + width) + self.cached.work_bytes

    def _shap_cells(self) -> int:
        """The sums for each row and output: one for each column that is split on, or each pair."""
        slots = self.cached.forest.n_slots
        return slots * (slots + 1) // 2 if self.options.kind == "interactions" else slots

    def _predict_batch(self, rows: RawRows, base_margin: Array | None) -> Array:
        """The results as [rows, width], in any layout."""
        backend, forest, kind = self.backend, self.cached.forest, self.options.kind
        if kind == "leaf":
            return self.cached.find_leaves(backend, rows)
        margins = backend.empty((forest.n_outputs, rows.n_rows), np.float32)
        start = self.intercepts[None] if base_margin is None else base_margin
        margins[...] = backend.asarray(start).T
        if kind in EXPLANATIONS:
            return self._explain(rows, margins).reshape(rows.n_rows, -1)
        self.cached.add_margins(backend, rows, margins, 0)
        return (self.objective.predictions(backend, margins) if kind == "value" else margins).T

    def _explain(self, rows: RawRows, base_margins: Array) -> Array:
        backend, forest, kernels = self.backend, self.cached.forest, self.backend.kernels
        covers, pairs = self.cached.covers(backend), self.options.kind == "interactions"
        values = backend.empty((forest.n_slots, rows.n_rows), np.float32)
        kernels.gather_columns(rows, forest, values)
        sums = backend.zeros((forest.n_outputs, self._shap_cells(), rows.n_rows), np.int64)
        if self.options.kind == "approximate":
            kernels.add_path_changes(forest, covers, values, sums)
        else:
            kernels.add_shap(forest, covers, values, sums, pairs)
        results = backend.zeros((rows.n_rows, forest.n_outputs, *self._shap_shape()), np.float32)
        kernels.write_shap(forest, covers, sums, base_margins, results)
        return results


def _rounds(ensemble: Ensemble, iteration_range: Sequence[int]) -> range:
    try:
        first, last = map(operator.index, iteration_range)
    except (TypeError, ValueError):
        raise ParameterError(
            f"iteration_range={iteration_range!r} should be two whole numbers"
        ) from None
    last = last or ensemble.n_rounds
    if not 0 <= first <= last <= ensemble.n_rounds:
        raise ParameterError(
            f"iteration_range={iteration_range!r} is not within the {ensemble.n_rounds} rounds "
            "of the model"
        )
    return range(first, last)
