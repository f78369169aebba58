"""LambdaRank, with XGBoost's parameters."""

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.pairing import Pairing
from gpuhist_dist.backend.random_keys import random_key
from gpuhist_dist.objectives.labels import BINARY, FINITE
from gpuhist_dist.objectives.loss import Loss
from gpuhist_dist.objectives.queries import DEFAULT_TOP, NO_CUTOFF, Queries


class RankingLoss(Loss):
    def prepare(self) -> None:
        backend, params, needed_by = self.backend, self.params, self.objective.name
        self._metric = metric = self.objective.formula
        self._queries = queries = Queries(self.labels)
        self._sampled = params.lambdarank_pair_method == "mean"
        self.has_memory = params.lambdarank_unbiased
        # Sampled pairs are keyed by the round, and a replicated query needs a copy of gradients.
        varies = self._sampled or queries.replicated
        self.capturable = queries.capturable and self.group.capturable and not varies
        pairs = params.lambdarank_num_pair_per_sample or (1 if self._sampled else DEFAULT_TOP)
        n_biases = min(DEFAULT_TOP if self._sampled else pairs, queries.longest) * self.has_memory
        if metric == "ndcg":
            gains = queries.gains(params.ndcg_exp_gain, needed_by)
        else:
            gains = queries.labels(FINITE if metric == "pairwise" else BINARY, needed_by)
        by_gain, rows = queries.sort(gains), queries.n_rows
        self._pairing = Pairing(
            n_queries=queries.count,
            n_rows=rows,
            pairs=pairs,
            by_distance=int(params.lambdarank_score_normalization),
            n_biases=n_biases,
            starts=queries.starts,
            gains=gains,
            order=backend.empty(rows, np.int64),
            by_gain=by_gain if self._sampled else backend.empty(0, np.int64),
            discounts=queries.discounts,
            ideal_dcgs=queries.ideal_dcgs(gains, by_gain, NO_CUTOFF if self._sampled else pairs),
            cumulative_relevance=backend.empty(
                (rows * (metric == "average_precision"), 2), np.float32
            ),
            bias=backend.asarray(np.ones((2, n_biases), np.float32)),
            costs=backend.zeros((2, n_biases), np.int64),
            sums=backend.empty((rows, 3), np.int64),
        )
        self._scale = queries.total_count / queries.total_weight
        if self._sampled and params.lambdarank_normalization:
            self._scale /= pairs

    def estimate(self) -> list[float]:
        return [0.0]

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        backend, params, queries, pairing = self.backend, self.params, self._queries, self._pairing
        kernels, metric = backend.kernels, self._metric
        scores = queries.gather_rows(margins[0])
        queries.sort(scores, pairing.order)
        if metric == "average_precision":
            backend.kernels.cumulative_relevance(
                pairing.gains, pairing.order, pairing.starts, pairing.cumulative_relevance
            )
        if self._sampled:
            key = random_key(params.seed, "pairs", round)
            kernels.sum_sampled_pairs(metric, pairing, scores, key, queries.first_row)
        else:
            kernels.sum_top_pairs(metric, pairing, scores)
        gradients = backend.empty((queries.n_rows, 2), np.float32) if queries.replicated else out[0]
        normalised = params.lambdarank_normalization and not self._sampled
        kernels.scale_pair_sums(
            metric, pairing, queries.weights, self._scale, normalised, gradients
        )
        if queries.replicated:
            out[0] = gradients[self.labels.first_row :][: self.labels.n_rows]
        if pairing.n_biases:
            if not queries.replicated:
                self.group.allreduce(pairing.costs)
            kernels.update_bias(metric, pairing, 1 / (1 + params.lambdarank_bias_norm))
            backend.clear(pairing.costs)
