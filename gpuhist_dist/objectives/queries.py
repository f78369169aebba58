"""A rank's queries, as the ranking objectives and metrics see them."""

import functools

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.data.convert.queries import run_starts
from gpuhist_dist.objectives.labels import NOT_NEGATIVE, Labels, ValueRange

GRADE = ValueRange("a whole number from 0 to 31, unless ndcg_exp_gain is false", 0, 31, whole=True)
EXPONENTIAL_GAINS = np.array([2**grade - 1 for grade in range(32)], np.float32)
DEFAULT_TOP = 32
NO_CUTOFF = 2**31 - 1
# When the average row's query is longer than this, a sort beats comparing all of its pairs.
MAX_ROWS_TO_COUNT = 1024


class Queries:
    """Data without `qid` is one query, which is `replicated`: every rank holds all its rows."""

    def __init__(self, labels: Labels) -> None:
        self._labels, self._backend = labels, labels.backend
        backend, group = labels.backend, labels.group
        self.replicated = "qid" not in labels.widths
        if self.replicated:
            starts = np.array([0, labels.total_rows])
        else:
            starts = run_starts(labels.field("qid"))
        sizes = np.diff(starts)
        self.starts = backend.asarray(starts)
        self.count, self.n_rows = len(sizes), int(starts[-1])
        self.first_row = 0 if self.replicated else labels.first_row
        self._sorts = float(np.square(sizes, dtype=float).sum()) > MAX_ROWS_TO_COUNT * self.n_rows
        # Whether a CUDA graph can hold `gather_rows` and `sort`.
        self.capturable = not self._sorts and not (self.replicated and group.size > 1)
        # Whether this rank adds its queries to sums over all ranks.
        self.contributes = not (self.replicated and group.rank)
        ranks = group.gather_json([self.count * self.contributes, int(sizes.max(initial=0))])
        self.total_count: int = sum(count for count, _ in ranks)
        self.longest: int = max(longest for _, longest in ranks)
        self.weights: Array | None = None
        self.total_weight = float(self.total_count)
        if labels.weights is not None:
            self._read_weights(self.gather_rows(labels.weights), starts)

    def _read_weights(self, by_row: Array, starts: Array) -> None:
        inside = np.setdiff1d(run_starts(by_row), starts)
        fault = None
        if len(inside):
            finding = f"weight changes within a query, in row {self.first_row + inside[0]}"
            aside = ", and data without qid is one query" if self.replicated else ""
            fault = f"{finding}; ranking takes one weight for each query{aside}", "weight"
        self._labels.raise_on_all_ranks(fault)
        self.weights = weights = by_row[self.starts[:-1]]
        terms = [(weights if self.contributes else weights[:0], None)]
        (self.total_weight,) = exact_sums(self._backend, self._labels.group, terms)

    def gather_rows(self, values: Array) -> Array:
        """The values of this rank's rows, or of all ranks' rows if the query is replicated."""
        return self._labels.all_gather(values) if self.replicated else values

    def labels(self, label_range: ValueRange, needed_by: str) -> Array:
        return self.gather_rows(self._labels.single_column(label_range, needed_by))

    def gains(self, exponential: bool, needed_by: str) -> Array:
        if not exponential:
            return self.labels(NOT_NEGATIVE, needed_by)
        return self._backend.asarray(EXPONENTIAL_GAINS)[
            self.labels(GRADE, needed_by).astype(np.int32)
        ]

    def sort(self, scores: Array, order: Array | None = None) -> Array:
        """Each query's row numbers by falling score; ties keep their order."""
        order = self._backend.empty(self.n_rows, np.int64) if order is None else order
        kernels = self._backend.kernels
        if self._sorts:
            kernels.sort_keys(scores, self.starts, order)
            # CuPy's sort waits for the stream, and could not notice a peer that has died.
            self._backend.wait(self._labels.group.check)
            order[...] = self._backend.xp.argsort(order, kind="stable")
        else:
            kernels.order_by_counting(scores, self.starts, order)
        return order

    @functools.cached_property
    def discounts(self) -> Array:
        discounts = self._backend.empty(self.longest, np.float32)
        self._backend.kernels.fill_discounts(discounts)
        return discounts

    def ideal_dcgs(self, gains: Array, by_gain: Array, cutoff: int) -> Array:
        """Each query's best possible DCG over its first `cutoff` positions."""
        ideal_dcgs = self._backend.empty(self.count, np.float32)
        self._backend.kernels.discounted_gains(
            gains, by_gain, self.starts, self.discounts, cutoff, None, 0, ideal_dcgs
        )
        return ideal_dcgs
