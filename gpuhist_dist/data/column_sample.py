"""How large a table's histograms will be, judged from its first rows before any is binned."""

from typing import NamedTuple

import numpy as np

from gpuhist_dist.backend import to_host
from gpuhist_dist.data.loading import slice_rows
from gpuhist_dist.data.shard import Batch, SparseBatch, converted, values_of
from gpuhist_dist.model.schema import Schema

MAX_ROWS, MIN_ROWS, MAX_CELLS = 512, 64, 1 << 17
# A column whose sampled values each come this often, on average, is taken to have no others.
MIN_REPEATS = 4


class ColumnSample(NamedTuple):
    """The default is the most that a table can need."""

    entries_per_row: float | None = None  # of sparse rows
    fine_share: float = 1.0  # of the numeric columns, those that will fill `max_bin` bins
    coarse_bins: float = 0.0  # of each of the others, on average

    def count_bins(self, schema: Schema, n_rows: int, max_bin: int) -> int:
        numeric = schema.n_features - len(schema.categories)
        each = self.fine_share * max_bin + (1 - self.fine_share) * min(self.coarse_bins, max_bin)
        entries = n_rows * (self.entries_per_row or numeric)
        categorical = sum(len(names) + 1 for names in schema.categories.values())
        return round(max(min(numeric * each, entries), numeric)) + categorical


def rows_to_sample(n_features: int) -> int:
    return max(MIN_ROWS, min(MAX_ROWS, MAX_CELLS // max(n_features, 1)))


def sample_columns(batch: Batch, schema: Schema) -> ColumnSample:
    """`batch` has at least one row."""
    first = converted(slice_rows(batch, 0, min(len(batch), rows_to_sample(schema.n_features))))
    values = to_host(values_of(first))
    if isinstance(first, SparseBatch):
        # Most columns have no entry in a sample, so all are judged together.
        distinct = len(np.unique(values))
        fine = distinct * MIN_REPEATS > len(values)
        return ColumnSample(max(len(values) / len(first), 1.0), float(fine), distinct)
    values = np.sort(np.delete(values, list(schema.categories), axis=1), axis=0)
    counts = 1 + np.count_nonzero(values[1:] > values[:-1], axis=0)
    coarse = counts[counts * MIN_REPEATS <= np.count_nonzero(~np.isnan(values), axis=0)]
    if not len(coarse):
        return ColumnSample()
    return ColumnSample(None, 1 - len(coarse) / len(counts), float(coarse.mean()))
