"""A sample of the training rows, on the host and the same on every rank.

It decides which statistics are worth having. Their values then come from all rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.random_keys import derive_keys, random_key
from gpuhist_dist.data.binning.cuts import Cuts
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.rows import take_from_batch
from gpuhist_dist.encoding.codes import dense_columns
from gpuhist_dist.objectives.labels import Labels

MAX_ROWS, MAX_CELLS = 50_000, 4_000_000
# More would leave so few rows that nothing could be learnt from them.
MAX_FEATURES = 2000

Floats = NDArray[np.float64]


class RowSample(NamedTuple):
    """The average row has a weight of 1 and a residual of 0, and no row has a weight of 0."""

    columns: NDArray[np.float32]  # [feature, row]
    weights: Floats
    residuals: list[Floats]  # weighted; one array for each statistic


def draw_sample(
    loader: BatchLoader, n_features: int, residuals: list[Array], seed: int, labels: Labels
) -> RowSample | None:
    """None if all the rows that were drawn have no weight."""
    backend, group, xp = labels.backend, labels.group, labels.backend.xp
    rows = _spread_rows(min(MAX_ROWS, MAX_CELLS // n_features), labels.total_rows, seed)
    rows = rows[(rows >= labels.first_row) & (rows < labels.first_row + labels.n_rows)]
    rows -= labels.first_row
    parts = [backend.empty((0, n_features), np.float32)]
    for first_row, batch, _ in loader:
        if len(own := rows[(rows >= first_row) & (rows < first_row + len(batch))]):
            parts.append(dense_columns(take_from_batch(batch, own - first_row), range(n_features)))
        group.check()
    taken = backend.asarray(rows)
    own_weights = (
        xp.ones(len(rows), np.float32) if labels.weights is None else labels.weights[taken]
    )
    targets = xp.stack([own_weights, *(each[taken] for each in residuals)], axis=1)
    cells = xp.concatenate([xp.concatenate(parts), targets], axis=1)
    cells = backend.read(labels.all_gather(cells), group.check)
    columns = np.ascontiguousarray(cells[cells[:, n_features] > 0].T)
    if not columns.size:
        return None
    weights, *sampled = columns[n_features:] / columns[n_features].astype(np.float64).mean()
    centred = [each - weights * each.mean() for each in sampled]
    return RowSample(columns[:n_features], weights, centred)


def _spread_rows(count: int, total: int, seed: int) -> NDArray[np.int64]:
    """One random row from each of `count` equal ranges, or all rows if there are no more."""
    bounds = np.arange(min(count, total) + 1) * total // min(count, total)
    keys = derive_keys(np.array([random_key(seed, "encoding sample")]), bounds[:-1])
    rows: NDArray[np.int64] = bounds[:-1] + (keys >> 1).astype(np.int64) % np.diff(bounds)
    return rows


def lower_to_edges(sample: RowSample, features: Sequence[int], cuts: Cuts) -> None:
    """Give these numeric features the values that a quantile matrix would have for them, so that
    both kinds of matrix lead to the same model."""
    for feature, start, count in zip(features, cuts.starts, cuts.counts, strict=True):
        column, edges = sample.columns[feature], cuts.edges[start : start + count]
        np.copyto(
            column, edges[np.searchsorted(edges, column, "right") - 1], where=~np.isnan(column)
        )
