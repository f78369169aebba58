"""Evaluation sets: their margins so far, and their scores."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuhist_dist import metrics
from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.data.convert.to_shard import conform
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.objectives import Loss, objective_for
from gpuhist_dist.predict.margins import add_tree_margins
from gpuhist_dist.training.custom import CustomMetric, CustomScorer
from gpuhist_dist.training.progress import Scores


def checked_evals(evals: Any) -> list[tuple[DMatrix, str]]:
    pairs = list(evals or ())
    for pair in pairs:
        if not (
            isinstance(pair, tuple | list)
            and len(pair) == 2
            and isinstance(pair[0], DMatrix)
            and isinstance(pair[1], str)
        ):
            raise TypeError("evals must be a list of pairs: a gpuhist_dist DMatrix and its name")
    names = [name for _, name in pairs]
    if len(set(names)) < len(names):
        raise ParameterError(f"each evaluation set needs a name of its own, but they are {names}")
    return pairs


def model_margins(
    ensemble: Ensemble,
    shard: Shard,
    backend: Backend,
    rounds: int | None = None,
    out: Array | None = None,
) -> Array:
    """Float32 [outputs, rows]: the base margin or else the intercept, plus the first `rounds`."""
    if out is None:
        out = backend.empty((ensemble.n_outputs, shard.n_rows), np.float32)
    if shard.targets.base_margin is not None and shard.n_rows:
        out[...] = backend.asarray(shard.targets.base_margin).T
    else:
        objective = objective_for(ensemble.objective, ensemble.objective_params)
        for output, intercept in enumerate(objective.base_margins(ensemble.base_score)):
            out[output].fill(intercept)
    add_tree_margins(ensemble, shard, backend, out, 0, rounds)
    return out


class EvaluationSet:
    def __init__(
        self,
        matrix: DMatrix,
        name: str,
        ensemble: Ensemble,
        loss: Loss,
        margins: Array | None,
        custom_metric: CustomMetric | None,
        raw: bool,
    ) -> None:
        """`margins` are the model's for these rows, if they are known already."""
        self.name = name
        backend = loss.backend
        try:
            self.shard = conform(matrix._shard, ensemble.schema)
            names = metrics.names_for(loss.params)
            self.evaluator = metrics.bind(names, loss, self.shard, backend, loss.group)
        except DataError as error:
            error.args = (f"in the evaluation set {name!r}, {error}",)
            raise
        self.custom = CustomScorer(custom_metric, matrix, loss, raw) if custom_metric else None
        self.margins = model_margins(ensemble, self.shard, backend) if margins is None else margins


def queue_scores(sets: Sequence[EvaluationSet]) -> Callable[[], Scores]:
    """Queue the built-in metrics. Custom ones are computed at once, and listed after those."""
    started = [(each.name, each.evaluator.start(each.margins)) for each in sets]
    custom = [
        (each.name, *score)
        for each in sets
        if each.custom
        for score in each.custom.evaluate(each.margins).items()
    ]

    def finish() -> Scores:
        scores = [(name, *score) for name, read in started for score in read().items()]
        # A custom metric that has the name of a built-in one takes its place.
        return list({score[:2]: score for score in scores + custom}.values()) if custom else scores

    return finish
