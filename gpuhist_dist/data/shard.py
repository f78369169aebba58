"""The rows that one rank holds, in the one form that training and prediction read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gpuhist_dist.backend import Array
from gpuhist_dist.data.column_batch import ColumnBatch
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema


@dataclass(frozen=True)
class SparseBatch:
    """CSR rows, in which an absent entry is missing. Features ascend in a row; no value is NaN."""

    row_start: Array  # int64, from 0
    features: Array  # int32
    values: Array  # float32
    n_features: int

    def __len__(self) -> int:
        return len(self.row_start) - 1

    @property
    def device(self) -> Any:
        return self.values.device


# Dense rows are a float32 matrix of any strides, with NaN for missing and codes for categories.
# A `ColumnBatch` may stand for one. Either kind may be on the host or on the device.
Batch = Array | SparseBatch


def converted(batch: Batch) -> Batch:
    return batch.converted(None) if isinstance(batch, ColumnBatch) else batch


def values_of(batch: Batch) -> Array:
    return batch.values if isinstance(batch, SparseBatch) else batch


@dataclass(frozen=True)
class Targets:
    """What goes with each row. All are float32 but `qid`, on the host or on the device."""

    label: Array | None = None  # rows x targets
    weight: Array | None = None
    base_margin: Array | None = None  # rows x outputs
    qid: Array | None = None  # int64; a query's rows are adjacent, and on one rank
    label_lower_bound: Array | None = None
    label_upper_bound: Array | None = None


@dataclass(eq=False)
class Shard:
    """Consecutive rows of a data set: rank 0 holds the first, rank 1 the next, and so on.

    All ranks have the same schema and the same kind of batch, also those with no rows.
    """

    schema: Schema
    n_rows: int
    batches: Callable[[], Iterable[Batch]]  # each call starts a new pass
    targets: Targets = field(default_factory=Targets)
    sparse: bool = False
    feature_weights: tuple[float, ...] | None = None
    page_folder: str | None = None  # for pages on disk; by default the temporary folder
    # The `Binned` pages of the last fit or of a quantile matrix; see `binning.binned.quantise`.
    binned: Any = None
    # The codes that a frame's dtypes gave to the schema's names, for models that store no names.
    dtype_codes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    # Fewer weights than rows, which wait for the queries that they belong to.
    query_weights: Array | None = None
    approx_cuts: Any = None  # the `Cuts` of the last tree that the approx method grew

    def converted_batches(self) -> Iterator[Batch]:
        """A pass for code that reads the values itself, rather than through `load_batches`."""
        return map(converted, self.batches())


def check_weights(shard: Shard) -> None:
    if shard.query_weights is not None:
        raise DataError(
            f"weight has {len(shard.query_weights):,} rows, but the data has {shard.n_rows:,}; "
            "one weight for each query needs group or qid"
        )
