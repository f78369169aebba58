"""What all metrics have in common."""

import math
import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.errors import GPUHistWarning, ParameterError
from gpuhist_dist.objectives.labels import Labels, ValueRange
from gpuhist_dist.objectives.queries import Queries
from gpuhist_dist.params import Params

CURVE_SCRATCH_WORDS = 1 << 15  # enough for 256 blocks of the sort


class MetricName(NamedTuple):
    """A metric's name and its parts, such as "ndcg@10-": "ndcg", 10 and True."""

    text: str
    family: str
    argument: float | None
    minus: bool


class Workspace:
    """What the metrics of one evaluation set share."""

    def __init__(self, params: Params, labels: Labels, n_outputs: int) -> None:
        self.params, self.labels, self.n_outputs = params, labels, n_outputs
        # A float for each row, which a metric may use until its `queue` returns.
        self.terms = labels.backend.scratch(labels.n_rows, np.float32)
        self._curve: tuple[Array, Array] | None = None
        self._queries: Queries | None = None
        self._ranked: tuple[Array, Array] | None = None

    def curve_arrays(self) -> tuple[Array, Array]:
        """Three integers for each row of all ranks, and scratch for sorting and summing them."""
        scratch, rows = self.labels.backend.scratch, self.labels.total_rows
        if self._curve is None:
            self._curve = scratch((3, rows), np.int64), scratch(CURVE_SCRATCH_WORDS, np.int64)
        return self._curve

    @property
    def queries(self) -> Queries:
        # Python 3.11's cached_property would hold one lock for all threads while ranks talk.
        if self._queries is None:
            self._queries = Queries(self.labels)
            self._order = self.labels.backend.empty(self._queries.n_rows, np.int64)
        return self._queries

    def ranked(self, scores: Array) -> tuple[Array, Array]:
        """The scores of the queries' rows and their order, found once for all metrics."""
        if self._ranked is None:
            gathered = self.queries.gather_rows(scores[0])
            self._ranked = gathered, self.queries.sort(gathered, self._order)
        return self._ranked

    def forget_scores(self) -> None:
        self._ranked = None


class Metric(ABC):
    """One metric on one evaluation set. All ranks make the same calls."""

    # Its results: exact sums, which are added over the ranks, or else words that all ranks have.
    n_sums, n_words = 1, 0
    capturable = True  # whether `queue` neither allocates nor waits, so that a graph can hold it

    def __init__(self, name: MetricName, workspace: Workspace) -> None:
        self.name, self.workspace = name, workspace
        self.params, self.labels = workspace.params, workspace.labels
        self.backend, self.group = self.labels.backend, self.labels.group
        self.needed_by = f"the metric {name.text}"
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Check the labels, and allocate what rounds need."""

    @abstractmethod
    def queue(self, scores: Array, results: Array, /) -> None:
        """Queue the work on `scores` [outputs, rows]. `results` starts as zeros."""

    @abstractmethod
    def value(self, results: list[Any], /) -> float:
        """The score, from the values of the sums or from the words."""

    def add_terms(self, total: Array) -> None:
        self.backend.kernels.exact_sum(self.workspace.terms, self.labels.weights, total)

    def undefined(self, reason: str, value: float = math.nan) -> float:
        shown = "NaN" if math.isnan(value) else "infinite"
        warnings.warn(
            f"{self.needed_by} is {shown}, because {reason}", GPUHistWarning, stacklevel=1
        )
        return value

    def need_outputs(self, count: int) -> None:
        if self.workspace.n_outputs != count:
            hint = "; use mlogloss, merror or auc for classes" if self.params.num_class > 1 else ""
            raise ParameterError(
                f"{self.needed_by} needs {count} prediction{'s' * (count > 1)} for each row of "
                f"this data, and the model gives {self.workspace.n_outputs}{hint}"
            )

    def single_column(self, label_range: ValueRange) -> Array:
        """The labels, for a metric of one label and one score in each row."""
        self.need_outputs(1)
        return self.labels.single_column(label_range, self.needed_by)
