"""Sums of the training rows' residuals by fold and category, the same however rows are divided."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.shard import Batch
from gpuhist_dist.encoding.codes import N_FOLDS, dense_columns, slots_of
from gpuhist_dist.encoding.groupings import Grouping
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.objectives import Loss, objective_for
from gpuhist_dist.objectives.labels import Labels

# Each statistic is a column that every tree must scan, so a model of more outputs has fewer.
MAX_STATISTICS = 16


class Tally(NamedTuple):
    """What to add up for one categorical column."""

    feature: int
    n_codes: int
    statistics: Sequence[int]  # which of the residuals
    condition: Grouping | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """[fold, slot], or with a condition [fold, slot, group]."""
        return N_FOLDS, self.n_codes + 2, *([self.condition.n_groups] if self.condition else [])

    def places(self, batch: Batch, folds: Array) -> Array:
        slots = slots_of(dense_columns(batch, [self.feature])[:, 0], self.n_codes)
        places = folds * (self.n_codes + 2) + slots
        if not self.condition:
            return places
        groups = self.condition.groups(dense_columns(batch, [self.condition.feature])[:, 0])
        return places * self.condition.n_groups + groups


class CategorySums(NamedTuple):
    """A tally's sums. The average row has a weight of 1 and a residual of 0."""

    rows: NDArray[np.int64]  # of those with any weight
    weights: NDArray[np.float64]
    residuals: list[NDArray[np.float64]]  # weighted; one table for each statistic


def weighted_residuals(loss: Loss, margins: Array, custom: bool) -> list[Array]:
    """For each output, minus the gradients at the margins of a model that has no trees yet.

    With squared or logistic loss that is the label less a constant. For other losses it follows
    what they minimise, and it allows for base margins and censoring. The labels themselves serve
    for a custom objective, and for ranking, whose first gradients depend on the order of the rows.
    """
    if custom or loss.objective.name.startswith("rank:"):
        if "label" not in loss.labels.widths:
            raise ParameterError("category_encoding='target' with a custom obj needs labels")
        objective = objective_for("multi:softprob" if loss.num_class else "reg:squarederror", {})
        loss = objective.loss(objective, loss.params, loss.labels)
        margins = loss.backend.zeros((loss.n_outputs, loss.labels.n_rows), np.float32)
    gradients = loss.backend.empty((*margins.shape, 2), np.float32)
    loss.gradients(margins, gradients, 0)
    return [-own[:, 0] for own in gradients]


def largest_residuals(residuals: list[Array], labels: Labels) -> list[Array]:
    """Those of the outputs that have the most to learn, such as the commonest classes."""
    sizes = _sizes(residuals, labels)
    return [residuals[k] for k in np.argsort(np.negative(sizes), kind="stable")[:MAX_STATISTICS]]


def sum_by_category(
    loader: BatchLoader, tallies: list[Tally], folds: Array, residuals: list[Array], labels: Labels
) -> list[CategorySums]:
    backend, group, xp = labels.backend, labels.group, labels.backend.xp
    weights = xp.ones(labels.n_rows, np.float32) if labels.weights is None else labels.weights
    # Powers of two that turn the terms into integers whose sums are below 2**61.
    scales = [math.ldexp(1, 60 - math.frexp(size)[1]) for size in _sizes(residuals, labels)]
    terms = list(zip([weights, *residuals], [labels.weight_scale, *scales], strict=True))
    sizes = [(2 + len(tally.statistics)) * math.prod(tally.shape) for tally in tallies]
    totals, ends = backend.zeros(sum(sizes), np.int64), np.cumsum(sizes).tolist()
    for first_row, batch, _ in loader:
        rows = slice(first_row, first_row + len(batch))
        whole = [xp.rint(own[rows].astype(np.float64) * by).astype(np.int64) for own, by in terms]
        counted, own_folds = (whole[0] > 0).astype(np.int64), folds[rows].astype(np.int64)
        for tally, size, end in zip(tallies, sizes, ends, strict=True):
            places = tally.places(batch, own_folds)
            added = [counted, whole[0], *(whole[1 + k] for k in tally.statistics)]
            tables = totals[end - size : end].reshape(len(added), -1)
            for table, values in zip(tables, added, strict=True):
                # CuPy adds only unsigned 64-bit integers atomically. They wrap to the same bits.
                xp.add.at(table.view(np.uint64), places, values.view(np.uint64))
        group.check()
    group.allreduce(totals)
    by_tally = zip(tallies, np.split(backend.read(totals, group.check), ends[:-1]), strict=True)
    return [_centred(own.reshape(-1, *tally.shape)) for tally, own in by_tally]


def _sizes(residuals: list[Array], labels: Labels) -> list[float]:
    sizes = exact_sums(labels.backend, labels.group, [(abs(own), None) for own in residuals])
    if not all(map(math.isfinite, sizes)):
        raise DataError("the labels and weights are too large for float32; scale them down")
    return sizes


def _centred(totals: NDArray[np.int64]) -> CategorySums:
    """Only the order of a statistic's values matters, so the residuals stay in their own units."""
    rows, weights, *residuals = totals
    shares = weights / weights.sum()
    return CategorySums(rows, shares * rows.sum(), [own - shares * own.sum() for own in residuals])
