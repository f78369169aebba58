"""A sum of one effect for each column, fitted to the sample by backfitting.

A school's mean mark says as much about its pupils as about the school. The *adjusted* residual
leaves out what the numeric columns and those of few categories explain.
"""

from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.encoding.codes import dense_columns
from gpuhist_dist.encoding.groupings import ByCategory, ByValue, Grouping
from gpuhist_dist.encoding.sample import Floats, RowSample
from gpuhist_dist.objectives.labels import Labels

NUMERIC_GROUPS = 16
# Effects of so few categories, with so many rows each, hold too little of any one label to leak it.
MAX_FEW_CATEGORIES, MIN_ROWS_EACH = 32, 16
SWEEPS = 4
SMOOTHING = 10  # rows' worth of no effect
MAX_ADJUSTING_FEATURES = 64


class Effect(NamedTuple):
    grouping: Grouping
    values: Floats  # by group


class AdditiveModel(NamedTuple):
    """Of one statistic's residuals."""

    by_importance: list[int]  # all features
    adjusting: list[Effect]
    of_few_categories: dict[int, Floats]  # by feature, and then by slot
    adjusted: Floats  # the sample's weighted residuals


def fit_additive(sample: RowSample, n_codes: dict[int, int]) -> list[AdditiveModel]:
    """One for each of the sample's residuals. `n_codes` has the categorical features."""
    groupings: list[Grouping] = [
        ByCategory(feature, np.arange(n_codes[feature] + 2))
        if feature in n_codes
        else ByValue.at_quantiles(feature, column, NUMERIC_GROUPS)
        for feature, column in enumerate(sample.columns)
    ]
    groups = [own.groups(column) for own, column in zip(groupings, sample.columns, strict=True)]
    weights = [
        np.bincount(rows, sample.weights, own.n_groups)
        for own, rows in zip(groupings, groups, strict=True)
    ]
    few = min(MAX_FEW_CATEGORIES, len(sample.weights) // MIN_ROWS_EACH)
    many = {feature for feature in n_codes if np.count_nonzero(weights[feature]) > few}

    def fit(residuals: Floats) -> AdditiveModel:
        effects, left = [np.zeros(len(own)) for own in weights], residuals.copy()
        for _ in range(SWEEPS):
            for effect, rows, weight in zip(effects, groups, weights, strict=True):
                sums = np.bincount(rows, left, len(effect))
                step = (sums - SMOOTHING * effect) / (weight + SMOOTHING)
                effect += step
                left -= sample.weights * step[rows]
        sizes = [(w * effect * effect).sum() for w, effect in zip(weights, effects, strict=True)]
        order = np.argsort(np.negative(sizes), kind="stable").tolist()
        adjusting = [k for k in order if k not in many and sizes[k]][:MAX_ADJUSTING_FEATURES]
        adjusted = residuals - sample.weights * sum(effects[k][groups[k]] for k in adjusting)
        return AdditiveModel(
            order,
            [Effect(groupings[k], effects[k]) for k in adjusting],
            {feature: effects[feature] for feature in n_codes if feature not in many},
            adjusted - sample.weights * adjusted.mean(),
        )

    return list(map(fit, sample.residuals))


def adjusted_residuals(
    model: AdditiveModel, residuals: Array, loader: BatchLoader, labels: Labels
) -> Array:
    """Those of all this rank's rows."""
    backend = labels.backend
    explained = backend.zeros(labels.n_rows, np.float32)
    tables = [backend.asarray(effect.values.astype(np.float32)) for effect in model.adjusting]
    groupings = [effect.grouping for effect in model.adjusting]
    for first_row, batch, _ in loader:
        cells = dense_columns(batch, [grouping.feature for grouping in groupings])
        for table, grouping, column in zip(tables, groupings, cells.T, strict=True):
            explained[first_row : first_row + len(batch)] += table[grouping.groups(column)]
        labels.group.check()
    return residuals - (explained if labels.weights is None else explained * labels.weights)
