"""Shards with derived columns. Each pass looks their values up again, so they take no memory."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.data.convert.conform import select_sparse
from gpuhist_dist.data.convert.sparse import entry_rows
from gpuhist_dist.data.loading import load_batches
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch
from gpuhist_dist.encoding.codes import dense_columns, slots_of
from gpuhist_dist.encoding.columns import ALL_FOLDS
from gpuhist_dist.model.schema import Schema


class RowEncoder:
    """`tables` has the `derived_table` of each categorical feature."""

    def __init__(self, tables: dict[int, NDArray[np.uint16]], backend: Backend) -> None:
        self._backend = backend
        self._tables = {feature: backend.asarray(table) for feature, table in tables.items()}
        # The feature behind each derived column.
        self.origins = [feature for feature, table in tables.items() for _ in table.T]

    def encode(self, shard: Shard, kept: Sequence[int], folds: Array | None = None) -> Shard:
        """The `kept` features and then the derived columns, cross-fitted if there are `folds`."""
        origins = [*kept, *self.origins]
        # The derived rows, their parts before they are joined, and a sparse batch's indices.
        work_bytes = 32 * len(self.origins) + 8 * len(kept) * (not shard.sparse) + 32

        def batches() -> Iterator[Batch]:
            for first, batch, _ in load_batches(
                shard.batches(), self._backend, work_bytes=work_bytes
            ):
                own = None if folds is None else folds[first : first + len(batch)]
                yield _joined(batch, kept, self._derived(batch, own))

        # Errors must name a column as the user knows it, so numbers become names.
        names, weights = shard.schema.names, shard.feature_weights
        return dataclasses.replace(
            shard,
            schema=Schema(len(origins), tuple(names[f] if names else str(f) for f in origins)),
            batches=batches,
            feature_weights=weights and tuple(weights[feature] for feature in origins),
            binned=None,
        )

    def _derived(self, batch: Batch, folds: Array | None) -> Array:
        cells = dense_columns(batch, list(self._tables))
        parts = [
            table[ALL_FOLDS if folds is None else folds, slots_of(column, table.shape[1] - 2)]
            for column, table in zip(cells.T, self._tables.values(), strict=True)
        ]
        none = self._backend.empty((len(batch), 0), np.uint16)
        return self._backend.xp.concatenate([none, *parts], axis=1).astype(np.float32)


def _joined(batch: Batch, kept: Sequence[int], derived: Array) -> Batch:
    xp = array_module(derived)
    if not isinstance(batch, SparseBatch):
        return xp.concatenate([dense_columns(batch, kept), derived], axis=1)
    own, width = select_sparse(batch, list(kept)), derived.shape[1]
    row_start = own.row_start + width * xp.arange(len(own) + 1)
    n_values = len(own.values) + derived.size
    features, values = xp.empty(n_values, np.int32), xp.empty(n_values, np.float32)
    old = xp.arange(len(own.values)) + width * entry_rows(own.row_start)
    new = (row_start[1:] - width)[:, None] + xp.arange(width)
    features[old], values[old] = own.features, own.values
    features[new], values[new] = xp.arange(len(kept), len(kept) + width), derived
    return SparseBatch(row_start, features, values, len(kept) + width)
