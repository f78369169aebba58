"""Evaluation sets: their margins so far, and their scores."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpuhist_dist import metrics
from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.tables import ResultTable
from gpuhist_dist.data.convert.conform import conform
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.objectives import Loss, objective_for
from gpuhist_dist.predict.margins import add_tree_margins
from gpuhist_dist.training.custom import CustomMetric, CustomScorer
from gpuhist_dist.training.pacing import MAX_WINDOW_ROUNDS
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


class Scorer:
    """Scores a model's evaluation sets in each round, and downloads many rounds' scores at once."""

    def __init__(self, sets: Sequence[EvaluationSet], loss: Loss) -> None:
        self._sets, self._backend, self._check = sets, loss.backend, loss.group.check
        self.capturable = all(each.evaluator.capturable and not each.custom for each in sets)
        self._tables = [
            ResultTable(loss.backend, [each.evaluator.results], MAX_WINDOW_ROUNDS) for each in sets
        ]
        self._custom: list[Scores] = []  # by round, since the last download
        self._downloads: collections.deque[Iterator[Scores]] = collections.deque()

    def queue(self) -> None:
        """Custom metrics are computed at once, and listed after the built-in ones."""
        for each, table in zip(self._sets, self._tables, strict=True):
            each.evaluator.queue(each.margins)
            table.store_row()
        if scorers := [(each, each.custom) for each in self._sets if each.custom]:
            self._custom.append([
                (each.name, *score)
                for each, scorer in scorers
                for score in scorer.evaluate(each.margins).items()
            ])  # fmt: skip

    def start_download(self, n_rounds: int) -> None:
        reads = [self._backend.start_read(*table.take_rows(n_rounds)) for table in self._tables]
        sets, check, custom, self._custom = self._sets, self._check, self._custom, []

        def by_round() -> Iterator[Scores]:
            pairs = zip(sets, reads, strict=True)
            by_set = [(each.name, each.evaluator.scores(read(check))) for each, read in pairs]
            for number in range(n_rounds):
                scores = [(name, *score) for name, own in by_set for score in next(own).items()]
                if custom:  # one that has the name of a built-in metric takes its place
                    scores = list({score[:2]: score for score in scores + custom[number]}.values())
                yield scores

        self._downloads.append(by_round())

    def take_scores(self) -> Scores:
        """The oldest round's that have not been taken. This waits for their download."""
        while (scores := next(self._downloads[0], None)) is None:
            self._downloads.popleft()
        return scores
