"""Metrics over the rows of all ranks, which do not depend on how the rows are divided."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.sums import SUM_WORDS, sum_value
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError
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
        self._metrics = [FAMILIES[name.family](name, workspace) for name in map(parse, names)]
        ends = list(itertools.accumulate((metric.n_sums for metric in self._metrics), initial=0))
        self._spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._sums = self._backend.empty((ends[-1], SUM_WORDS), np.int64)
        self._link = loss.objective.metric_link
        self._scores = None
        if self._metrics and self._link is not IDENTITY:
            self._scores = self._backend.empty((loss.n_outputs, labels.n_rows), np.float32)

    def start(self, margins: Array) -> Callable[[], dict[str, float]]:
        """Queue the work. The function returned waits for it, and may be called rounds later."""
        backend, group, scores = self._backend, self._group, margins
        if len(margins) != self._workspace.n_outputs:
            raise DataError(
                f"the model has {len(margins)} outputs, "
                f"but these labels and parameters call for {self._workspace.n_outputs}"
            )
        if self._scores is not None:
            scores = self._scores
            self._link.apply(backend, margins, scores)
        backend.clear(self._sums)
        self._workspace.forget_scores()
        started = [
            (metric.name.text, metric.start(scores, self._sums[span]), span)
            for metric, span in zip(self._metrics, self._spans, strict=True)
        ]
        if len(self._sums):
            group.allreduce(self._sums)
        words = backend.start_read(self._sums)

        def finish() -> dict[str, float]:
            sums = [sum_value(row) for row in words(group.check).tolist()]
            return {name: value(sums[span]) for name, value, span in started}

        return finish

    def evaluate(self, margins: Array) -> dict[str, float]:
        return self.start(margins)()


def bind(
    names: Sequence[str], objective: Loss, shard: Shard, backend: Backend, group: Group
) -> Evaluator:
    """Check an evaluation set for the metrics of `names_for`; `objective` is the bound one."""
    labels = Labels(shard, backend, group)
    labels.check_base_margin(objective.n_outputs)
    return Evaluator(names, objective, labels)
