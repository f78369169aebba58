"""One pass over all ranks' rows: what each column holds, and whether it can be used."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.records import WIDE_MISSING
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.data.loading import BatchLoader, LoadedBatch
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema

NO_ROW = np.iinfo(np.int64).max


@dataclass(frozen=True)
class ColumnStats:
    """Statistics of each feature over all ranks' rows. `first_row` is this rank's first."""

    first_row: int
    total_rows: int
    categorical: NDArray[np.bool_]
    counts: NDArray[np.int64]  # of values that are not missing
    weight_sums: NDArray[np.int64]
    max_codes: NDArray[np.int64]
    own_values: int  # how many values that are not missing this rank holds
    weights: Array | None
    weight_scale: float  # makes the weights whole numbers, so that their sums are exact

    def weights_of(self, loaded: LoadedBatch) -> Array | None:
        return _rows_of(self.weights, loaded)


def column_stats(
    loader: BatchLoader,
    n_rows: int,
    schema: Schema,
    weights: Array | None,
    backend: Backend,
    group: Group,
) -> ColumnStats:
    first_row, total_rows = group.locate(n_rows)
    scale = 0.0
    if any(group.gather_json(weights is not None)):
        weights = backend.empty(0, np.float32) if weights is None else backend.asarray(weights)
        weights = backend.xp.ascontiguousarray(weights)
        (total,) = exact_sums(backend, group, [(weights, None)])
        if not math.isfinite(total):
            raise DataError("a row's weight or hessian is not finite")
        scale = math.ldexp(1, 16 - math.frexp(total / max(total_rows, 1))[1])

    categorical = np.array(schema.types or "q").astype(str) == "c"
    categorical = np.broadcast_to(categorical, schema.n_features).copy()
    start = np.zeros((4, schema.n_features), np.int64)
    start[3] = NO_ROW
    totals, kinds = backend.asarray(start), backend.asarray(categorical.view(np.uint8))
    for loaded in loader:
        row, row_weights = first_row + loaded.first_row, _rows_of(weights, loaded)
        backend.kernels.summarise_columns(loaded.rows, row, row_weights, scale, kinds, totals)
        group.check()
    ranks: Any = backend.read(group.concatenate(backend, totals[None]), group.check)
    _refuse_bad_values(schema, ranks[:, 3].min(axis=0))
    counts, weight_sums = ranks[:, :2].sum(axis=0)
    own_values, max_codes = int(ranks[group.rank, 0].sum()), ranks[:, 2].max(axis=0)
    figures = categorical, counts, weight_sums, max_codes, own_values
    return ColumnStats(first_row, total_rows, *figures, weights, scale)


def _rows_of(weights: Array | None, loaded: LoadedBatch) -> Array | None:
    return None if weights is None else weights[loaded.first_row :][: len(loaded.batch)]


def _refuse_bad_values(schema: Schema, first_bad: NDArray[np.int64]) -> None:
    if first_bad.min(initial=NO_ROW) == NO_ROW:
        return
    feature = int(first_bad.argmin())
    where = f"{schema.column(feature)}, row {first_bad[feature]}"
    for_more = "more need category_encoding='target' and a matrix that is not a quantile matrix"
    if (count := len(schema.categories.get(feature, ()))) > WIDE_MISSING:
        raise DataError(
            f"{schema.column(feature)} has {count:,} different values, and the limit is "
            f"{WIDE_MISSING:,} categories; {for_more}. If it is an id or free text, leave it out"
        )
    if schema.is_categorical(feature):
        raise DataError(
            f"{where}: a category's code must be a whole number from 0 to {WIDE_MISSING - 1:,}; "
            + for_more
        )
    raise DataError(
        f"{where}: the value is infinite, or too large for float32; use NaN for a missing value"
    )
