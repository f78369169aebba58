"""Metrics over the rows of all ranks, which do not depend on how the rows are divided."""

import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.exact_sums import SUM_WORDS, sum_values
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, GPUHistWarning
from gpuhist_dist.metrics.metric import Workspace
from gpuhist_dist.metrics.names import FAMILIES, names_for, parse
from gpuhist_dist.objectives import Loss
from gpuhist_dist.objectives.labels import Labels
from gpuhist_dist.objectives.links import IDENTITY

__all__ = ["Evaluator", "bind", "names_for"]


class Evaluator:
    """The metrics of one evaluation set. All ranks make the same calls, inside `with backend:`."""

    def __init__(self, names: Sequence[str], loss: Loss, labels: Labels) -> None:
        self._backend, self._group = labels.backend, labels.group
        self._workspace = workspace = Workspace(loss.params, labels, loss.n_outputs)
        # Without rows, every score is NaN.
        scored = names if labels.total_rows else ()
        self._undefined = dict.fromkeys(() if scored else names, math.nan)
        self._metrics = [FAMILIES[name.family](name, workspace) for name in map(parse, scored)]
        # The sums come first, so that one collective adds them all.
        self._spans, end = {}, 0
        for metric in sorted(self._metrics, key=lambda metric: not metric.n_sums):
            self._spans[metric] = slice(
                end, end := end + metric.n_sums * SUM_WORDS + metric.n_words
            )
        self.results = self._backend.empty(end, np.int64)
        self._sums = self.results[: SUM_WORDS * sum(metric.n_sums for metric in self._metrics)]
        self.capturable = self._group.capturable and all(m.capturable for m in self._metrics)
        self._link = loss.objective.metric_link
        self._scores = None
        if self._metrics and self._link is not IDENTITY:
            self._scores = self._backend.scratch((loss.n_outputs, labels.n_rows), np.float32)

    def queue(self, margins: Array) -> None:
        """Queue the work that fills `results`."""
        backend, group, scores = self._backend, self._group, margins
        if len(margins) != self._workspace.n_outputs:
            raise DataError(
                f"the model has {len(margins)} outputs, "
                f"but these labels and parameters call for {self._workspace.n_outputs}"
            )
        if self._scores is not None:
            scores = self._scores
            self._link.apply(backend, margins, scores)
        backend.clear(self.results)
        self._workspace.forget_scores()
        for metric in self._metrics:
            own = self.results[self._spans[metric]]
            metric.queue(scores, own.reshape(-1, SUM_WORDS) if metric.n_sums else own)
        if len(self._sums):
            group.allreduce(self._sums)

    def scores(self, results: NDArray[np.int64]) -> Iterator[dict[str, float]]:
        """From the host's copies of `results`, one in each row. A score may warn when it is due."""
        by_metric = []
        for metric in self._metrics:
            own = results[:, self._spans[metric]]
            starts = range(0, metric.n_sums * SUM_WORDS, SUM_WORDS)
            sums = [sum_values(own[:, start : start + SUM_WORDS]) for start in starts]
            rows = list(map(list, zip(*sums, strict=True))) if sums else own.tolist()
            by_metric.append((metric.name.text, metric.value, rows))
        for row in range(len(results)):
            yield {name: value(rows[row]) for name, value, rows in by_metric} | self._undefined

    def evaluate(self, margins: Array) -> dict[str, float]:
        self.queue(margins)
        return next(self.scores(self._backend.read(self.results, self._group.check)[None]))


def bind(
    names: Sequence[str], objective: Loss, shard: Shard, backend: Backend, group: Group
) -> Evaluator:
    """Check an evaluation set for the metrics of `names_for`; `objective` is the bound one."""
    labels = Labels(shard, backend, group)
    if names and not (labels.total_rows or group.rank):
        message = "an evaluation set has no rows, so its scores are NaN"
        warnings.warn(message, GPUHistWarning, stacklevel=1)
    labels.check_base_margin(objective.n_outputs)
    return Evaluator(names, objective, labels)
