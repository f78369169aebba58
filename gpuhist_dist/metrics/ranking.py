"""Metrics that are a mean over queries."""

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.metrics.metric import Metric
from gpuhist_dist.objectives.labels import BINARY, FINITE, PROBABILITY
from gpuhist_dist.objectives.queries import DEFAULT_TOP, NO_CUTOFF


class QueryMean(Metric):
    """`ndcg`, `map` and `pre`."""

    def prepare(self) -> None:
        self.need_outputs(1)
        params, queries = self.params, self.workspace.queries
        self.capturable = queries.capturable
        # XGBoost stops at 32 positions, except in the default metric for sampled pairs.
        whole = params.lambdarank_pair_method == "mean" and not params.eval_metric
        self._cutoff = int(self.name.argument or (NO_CUTOFF if whole else DEFAULT_TOP))
        self._terms = self.backend.empty(queries.count, np.float32)
        if self.name.family == "ndcg":
            self._gains = queries.gains(params.ndcg_exp_gain, self.needed_by)
            self._ideal_dcgs = queries.ideal_dcgs(
                self._gains, queries.sort(self._gains), self._cutoff
            )
        else:
            self._gains = queries.labels(BINARY, self.needed_by)

    def queue(self, scores: Array, sums: Array) -> None:
        kernels, queries, terms = self.backend.kernels, self.workspace.queries, self._terms
        _, order = self.workspace.ranked(scores)
        rows, if_empty = (self._gains, order, queries.starts), float(not self.name.minus)
        if self.name.family == "ndcg":
            kernels.discounted_gains(
                *rows, queries.discounts, self._cutoff, self._ideal_dcgs, if_empty, terms
            )
        else:
            averaged = self.name.family == "map"
            kernels.precisions(*rows, self._cutoff, averaged, if_empty, terms)
        if queries.contributes:
            kernels.exact_sum(terms, queries.weights, sums[0])

    def value(self, sums: list[float]) -> float:
        return sums[0] / self.workspace.queries.total_weight


class QueryArea(Metric):
    """`auc` and `aucpr` on data with queries: a plain mean over those that have an area."""

    n_sums = 2

    def prepare(self) -> None:
        self.need_outputs(1)
        queries, roc = self.workspace.queries, self.name.family == "auc"
        self.capturable = queries.capturable
        self._labels = queries.labels(FINITE if roc else PROBABILITY, self.needed_by)
        self._by_label = queries.sort(self._labels) if roc else None
        self._terms = self.backend.empty((2, queries.count), np.float32)

    def queue(self, scores: Array, sums: Array) -> None:
        kernels, starts = self.backend.kernels, self.workspace.queries.starts
        if self._by_label is not None:
            kernels.concordances(scores[0], self._by_label, starts, *self._terms)
        else:
            ranked, order = self.workspace.ranked(scores)
            kernels.precision_recall_areas(ranked, self._labels, order, starts, *self._terms)
        for terms, total in zip(self._terms, sums, strict=True):
            kernels.exact_sum(terms, None, total)

    def value(self, sums: list[float]) -> float:
        return sums[0] / sums[1] if sums[1] else self.undefined("no query has an area")
