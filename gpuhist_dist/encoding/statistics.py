"""The passes over the training rows that give each categorical column its derived columns."""

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.data.binning.binned import keeps_rows
from gpuhist_dist.data.binning.column_stats import column_stats
from gpuhist_dist.data.binning.cuts import Cuts, find_cuts
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.encoding.additive import AdditiveModel, adjusted_residuals, fit_additive
from gpuhist_dist.encoding.codes import count_codes
from gpuhist_dist.encoding.columns import derived_table
from gpuhist_dist.encoding.pairs import Pair, choose_pairs
from gpuhist_dist.encoding.rows import RowEncoder
from gpuhist_dist.encoding.sample import MAX_FEATURES, draw_sample, lower_to_edges
from gpuhist_dist.encoding.sums import Tally, largest_residuals, sum_by_category
from gpuhist_dist.objectives import Loss

MAX_ADJUSTED_STATISTICS = 4


def derived_tables(
    shard: Shard, loss: Loss, residuals: list[Array], folds: Array
) -> dict[int, NDArray[np.uint16]]:
    """The `derived_table` of each categorical feature. All ranks call this together."""
    labels, schema = loss.labels, shard.schema
    features = list(filter(schema.is_categorical, range(schema.n_features)))
    loader = BatchLoader(shard, loss.backend, keep=keeps_rows(loss.params, loss.backend))
    n_codes = dict(zip(features, count_codes(shard, loader, features, labels), strict=True))
    residuals = largest_residuals(residuals, labels)
    models, pairs = _study_sample(shard, loader, loss, residuals, n_codes)

    plain, adjusted = list(range(len(residuals))), []
    for statistic, model in enumerate(models):  # with nothing to adjust for, it is the plain one
        adjusted.append(len(residuals) if model.adjusting else statistic)
        if model.adjusting:
            residuals.append(adjusted_residuals(model, residuals[statistic], loader, labels))
    effects = {
        feature: [
            own.of_few_categories[feature] for own in models if feature in own.of_few_categories
        ]
        for feature in features
    }
    every = range(len(residuals))
    tallies = [Tally(k, n_codes[k], plain if effects[k] else every) for k in features]
    tallies += [
        Tally(pair.feature, n_codes[pair.feature], [adjusted[pair.statistic]], pair.condition)
        for pair in pairs
    ]
    sums = sum_by_category(loader, tallies, folds, residuals, labels)
    joint = list(zip(pairs, sums[len(features) :], strict=True))
    tables = {
        feature: derived_table(own, effects[feature], [j for j in joint if j[0].feature == feature])
        for feature, own in zip(features, sums, strict=False)
    }
    if len(features) == schema.n_features and not any(own.size for own in tables.values()):
        tables[0] = np.ones((*tables[0].shape[:2], 1), np.uint16)  # a grower needs a column
    return tables


def _study_sample(
    shard: Shard, loader: BatchLoader, loss: Loss, residuals: list[Array], n_codes: dict[int, int]
) -> tuple[list[AdditiveModel], list[Pair]]:
    n_features, studied = shard.schema.n_features, residuals[:MAX_ADJUSTED_STATISTICS]
    if not 1 < n_features <= MAX_FEATURES:
        return [], []
    if not (sample := draw_sample(loader, n_features, studied, loss.params.seed, loss.labels)):
        return [], []
    if numeric := [feature for feature in range(n_features) if feature not in n_codes]:
        lower_to_edges(sample, numeric, _cuts_of(shard, numeric, loss))
    models = fit_additive(sample, n_codes)
    return models, choose_pairs(sample, models, n_codes)


def _cuts_of(shard: Shard, numeric: list[int], loss: Loss) -> Cuts:
    """This also refuses infinite values."""
    backend, group, binned = loss.backend, loss.group, shard.binned
    rows = RowEncoder({}, backend).encode(shard, numeric)
    loader = BatchLoader(rows, backend, keep=keeps_rows(loss.params, backend))
    stats = column_stats(loader, rows.n_rows, rows.schema, rows.targets.weight, backend, group)
    max_bin = binned.cuts.max_bin if binned and binned.raw_released else loss.params.max_bin
    return find_cuts(loader, stats, max_bin, backend, group)
