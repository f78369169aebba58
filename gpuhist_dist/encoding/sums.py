"""Sums of the training rows' residuals by fold and category, the same however rows are divided."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.encoding.codes import N_FOLDS, count_codes, dense_columns, slots_of
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.objectives import Loss, objective_for
from gpuhist_dist.objectives.labels import Labels

# Each statistic is a column that every tree must scan, so a model of more outputs has fewer.
MAX_STATISTICS = 16


class CategorySums(NamedTuple):
    """One column's sums by [fold, slot]. The average row has a weight of 1 and a residual of 0."""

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


def sum_by_category(
    shard: Shard,
    loader: BatchLoader,
    features: Sequence[int],
    folds: Array,
    residuals: list[Array],
    labels: Labels,
) -> list[CategorySums]:
    backend, group, xp = labels.backend, labels.group, labels.backend.xp
    n_codes = count_codes(shard, loader, features, labels)
    weights = xp.ones(shard.n_rows, np.float32) if labels.weights is None else labels.weights
    terms, scales = zip((weights, labels.weight_scale), *_largest(residuals, labels), strict=True)
    starts = np.cumsum([0, *(N_FOLDS * (count + 2) for count in n_codes)]).tolist()
    totals = backend.zeros((1 + len(terms), starts[-1]), np.int64)
    for first_row, batch, _ in loader:
        rows, cells = slice(first_row, first_row + len(batch)), dense_columns(batch, features)
        whole = [
            xp.rint(term[rows].astype(np.float64) * scale).astype(np.int64)
            for term, scale in zip(terms, scales, strict=True)
        ]
        whole.insert(0, (whole[0] > 0).astype(np.int64))
        own_folds = folds[rows].astype(np.int64)
        for column, start, count in zip(cells.T, starts, n_codes, strict=False):
            places = start + own_folds * (count + 2) + slots_of(column, count)
            for total, values in zip(totals, whole, strict=True):
                # CuPy adds only unsigned 64-bit integers atomically. They wrap to the same bits.
                xp.add.at(total.view(np.uint64), places, values.view(np.uint64))
        group.check()
    group.allreduce(totals)
    by_column = np.split(backend.read(totals, group.check), starts[1:-1], axis=1)
    return [_centred(own.reshape(len(own), N_FOLDS, -1)) for own in by_column]


def _largest(residuals: list[Array], labels: Labels) -> list[tuple[Array, float]]:
    """The outputs with the largest residuals, such as the commonest classes. Each comes with the
    power of two that turns its residuals into integers whose sums are below 2**61."""
    sizes = exact_sums(labels.backend, labels.group, [(abs(own), None) for own in residuals])
    if not all(map(math.isfinite, sizes)):
        raise DataError("the labels and weights are too large for float32; scale them down")
    chosen = sorted(range(len(sizes)), key=lambda output: -sizes[output])[:MAX_STATISTICS]
    return [(residuals[k], math.ldexp(1, 60 - math.frexp(sizes[k])[1])) for k in sorted(chosen)]


def _centred(totals: NDArray[np.int64]) -> CategorySums:
    """Only the order of a statistic's values matters, so the residuals stay in their own units."""
    rows, weights, *residuals = totals
    shares = weights / weights.sum()
    return CategorySums(rows, shares * rows.sum(), [own - shares * own.sum() for own in residuals])
