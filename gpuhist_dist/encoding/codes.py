"""Reads the categorical columns of a batch, and draws each training row's cross-fitting fold."""

from collections.abc import Sequence

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.random_keys import derive_keys, random_key
from gpuhist_dist.data.binning.column_stats import NO_ROW
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.data.convert.conform import select_sparse
from gpuhist_dist.data.convert.queries import run_starts
from gpuhist_dist.data.convert.sparse import entry_rows
from gpuhist_dist.data.limits import MAX_CATEGORIES
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch
from gpuhist_dist.errors import DataError
from gpuhist_dist.objectives.labels import Labels

N_FOLDS = 10


def dense_columns(batch: Batch, features: Sequence[int]) -> Array:
    """Float32 [rows, features], with NaN for missing."""
    if not isinstance(batch, SparseBatch):
        return batch[:, array_module(batch).asarray(features, np.int64)]
    own = select_sparse(batch, list(features))
    cells = array_module(own.values).full((len(own), len(features)), np.nan, np.float32)
    cells[entry_rows(own.row_start), own.features] = own.values
    return cells


def slots_of(cells: Array, n_codes: int) -> Array:
    """A table has a *slot* for each code, then one for missing and one for all unknown codes."""
    xp = array_module(cells)
    others = xp.where(xp.isnan(cells), np.float32(n_codes), np.float32(n_codes + 1))
    return xp.where((cells >= 0) & (cells < n_codes), cells, others).astype(np.int64)


def count_codes(
    shard: Shard, loader: BatchLoader, features: Sequence[int], labels: Labels
) -> list[int]:
    """One more than each column's largest code on any rank. All ranks refuse the same bad cell."""
    backend, group, xp = labels.backend, labels.group, labels.backend.xp
    largest = backend.zeros(len(features), np.int64)
    first_bad = xp.full(len(features), NO_ROW, np.int64)
    for first_row, batch, _ in loader:
        cells = dense_columns(batch, features)
        valid = (cells >= 0) & (cells < MAX_CATEGORIES) & (cells == xp.floor(cells))
        largest = xp.maximum(largest, xp.where(valid, cells, 0).max(axis=0).astype(np.int64))
        bad, offset = ~(valid | xp.isnan(cells)), labels.first_row + first_row
        rows = xp.where(bad.any(axis=0), bad.argmax(axis=0) + offset, NO_ROW)
        first_bad = xp.minimum(first_bad, rows)
        group.check()
    own = xp.stack([largest, first_bad])[None]
    ranks = backend.read(group.concatenate(backend, own), group.check)
    if (bad_rows := ranks[:, 1].min(axis=0)).min() != NO_ROW:
        raise DataError(
            f"{shard.schema.column(features[int(bad_rows.argmin())])}, row {bad_rows.min()}: "
            f"a category's code must be a whole number from 0 to {MAX_CATEGORIES - 1:,}"
        )
    return list((ranks[:, 0].max(axis=0) + 1).tolist())


def draw_folds(shard: Shard, seed: int, labels: Labels) -> Array:
    """Uint8 for each row, from its global number. A query's rows share the fold of their first."""
    backend = labels.backend
    if shard.targets.qid is None:
        rows = backend.xp.arange(shard.n_rows)
    else:
        starts = run_starts(shard.targets.qid)
        rows = backend.asarray(np.repeat(starts[:-1], np.diff(starts)))
    key = backend.asarray(np.array([random_key(seed, "cross-fitting")]))
    return (derive_keys(key, rows + labels.first_row) % N_FOLDS).astype(np.uint8)
