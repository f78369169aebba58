"""A batch of files as rows and targets, and the cache that keeps those on the device."""

import copy
import dataclasses
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, open_backend, streams, to_host
from gpuhist_dist.data.convert.arrays import array_module
from gpuhist_dist.data.convert.targets import read_targets
from gpuhist_dist.data.convert.to_shard import table_shard
from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.conversion import BatchOrigin, CellTypes, TypedBatch
from gpuhist_dist.data.files.labels import NOT_MISSING_IN_LABELS, LabelColumn, read_labels
from gpuhist_dist.data.loading import batch_bytes
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch, Targets
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Categories, Schema
from gpuhist_dist.params import Params

TRAINING_BYTES_PER_ROW = 64  # gradients, margins, row lists and targets, for one output

Move = Callable[[Array], Array]  # to the host, or to a device


@dataclass(frozen=True)
class ColumnRoles:
    """What each column is for."""

    labels: tuple[str, ...]
    weight: str | None
    query: str | None
    features: tuple[str, ...]
    sparse: bool

    def columns(self) -> list[str]:
        return [name for name in (*self.features, *self.labels, self.weight, self.query) if name]


class BatchTargets:
    """The targets of those of a batch's rows that have all their labels."""

    def __init__(self, batch: TypedBatch, roles: ColumnRoles) -> None:
        self.labels: list[LabelColumn] = []
        kept = np.ones(len(batch.table), bool)
        for name in roles.labels:
            column, missing = read_labels(batch.column(name, NOT_MISSING_IN_LABELS), name)
            self.labels.append(column)
            kept &= ~missing
        self.n_rows = int(np.count_nonzero(kept))
        self.kept = None if self.n_rows == len(kept) else kept
        for column in self.labels if self.kept is not None else ():
            column.cells = column.cells[kept]
        self.weight = _read_target(batch, "weight", roles.weight, kept)
        self.qid = _read_target(batch, "qid", roles.query, kept)

    def rows_in_batch(self) -> NDArray[np.int64]:
        return np.arange(self.n_rows) if self.kept is None else np.flatnonzero(self.kept)

    def moved(self, move: Move) -> "BatchTargets":
        """Query ids stay on the host, where rows are divided by them."""
        moved = copy.copy(self)
        moved.labels = [dataclasses.replace(one, cells=move(one.cells)) for one in self.labels]
        moved.weight = None if self.weight is None else move(self.weight)
        return moved

    def encoded(self, classes: Categories | None, origin: BatchOrigin) -> Targets:
        def describe_row(row: int) -> str:
            return origin.describe_row(int(self.rows_in_batch()[row]))

        columns = [column.encoded(classes, describe_row) for column in self.labels]
        stack = array_module(columns[0]).stack
        label = stack(columns, axis=1) if len(columns) > 1 else columns[0].reshape(-1, 1)
        return Targets(label, self.weight, qid=self.qid)


def _read_target(
    batch: TypedBatch, field: str, name: str | None, kept: NDArray[np.bool_]
) -> Array | None:
    if not name:
        return None
    cells = batch.column(name)
    bad = cells.is_null(nan_is_null=True).to_numpy()
    if field == "weight" and pa.types.is_primitive(cells.type):
        bad = bad | (cells.cast(pa.float64(), safe=False).to_numpy() < 0)
    if (bad := bad & kept).any():
        need = "a weight of 0 or more" if field == "weight" else "a query id"
        raise DataError(batch.describe(name, int(bad.argmax()), f"where it needs {need}"))
    return getattr(read_targets({field: cells.filter(kept)}, int(kept.sum())), field)


@dataclass
class ConvertedBatch:
    schema: Schema  # its own
    features: Shard | None  # None if they did not fit in the device's memory
    targets: BatchTargets
    guesses: CellTypes

    def moved(self, move: Move) -> "ConvertedBatch":
        def rows(batch: Batch) -> Batch:
            if not isinstance(batch, SparseBatch):
                return move(batch)
            starts, features, values = map(move, (batch.row_start, batch.features, batch.values))
            return SparseBatch(starts, features, values, batch.n_features)

        features = self.features and dataclasses.replace(
            self.features, batches=[rows(one) for one in self.features.batches()].__iter__
        )
        return dataclasses.replace(self, features=features, targets=self.targets.moved(move))


def convert_batch(batch: TypedBatch, roles: ColumnRoles, device: str) -> ConvertedBatch:
    targets, table = BatchTargets(batch, roles), batch.features(roles.features)
    table = table if targets.kept is None else table.filter(targets.kept)
    rows = libsvm.sparse_rows(table, libsvm.width(table)) if roles.sparse else table
    features = table_shard(rows, device)
    with open_backend(device) as backend:
        targets = targets.moved(backend.asarray)
        streams.finish(targets.labels[0].cells)  # which, unlike a back end's wait, frees the GIL
    return ConvertedBatch(features.schema, features, targets, batch.guesses)


class BatchCache:
    """Converted batches, by their origins' keys, on the device of the worker that read them.

    The features are kept only while all of them fit beside what training will need. A pickled cache
    is empty, so whatever Dask moves, spills or loses is simply read again.
    """

    def __init__(self, params: Params) -> None:
        self._params, self._lock = params, threading.Lock()
        self.batches: dict[tuple[int, int], ConvertedBatch] = {}
        self._spare_bytes = 0 if params.external_memory in ("host", "disk") else None
        self.keeps_features = True

    def __reduce__(self) -> Any:
        return BatchCache, (self._params,)

    def add(self, origin: BatchOrigin, batch: ConvertedBatch) -> None:
        assert batch.features is not None
        # Twice, for the bins and for the copies that hold out rows.
        cost = 2 * sum(map(batch_bytes, batch.features.batches()))
        with self._lock:
            if self._spare_bytes is None:
                with open_backend(self._params.device) as backend:
                    self._spare_bytes = backend.free_bytes()
            self._spare_bytes -= cost + TRAINING_BYTES_PER_ROW * batch.targets.n_rows
            if self.keeps_features and self._spare_bytes < 0:
                self.keeps_features = False
                self.batches = {key: _bare(one) for key, one in self.batches.copy().items()}
            self.batches[origin.key] = batch if self.keeps_features else _bare(batch)

    def send(self, origin: BatchOrigin, keep: bool) -> ConvertedBatch | None:
        """The batch on the host, for another worker's `receive`, unless it must be read again."""
        batch = self.batches.get(origin.key) if keep else self.batches.pop(origin.key, None)
        if batch is None or batch.features is None:
            return None
        with open_backend(self._params.device):
            return batch.moved(to_host)

    def receive(self, origin: BatchOrigin, batch: ConvertedBatch | None) -> None:
        if batch is None:
            return
        with open_backend(self._params.device) as backend:
            # A copy, since categories are recoded in place and Dask may share or lock its buffers.
            batch = batch.moved(lambda array: backend.asarray(array.copy("K")))
            backend.wait()
        self.add(origin, batch)


def _bare(batch: ConvertedBatch) -> ConvertedBatch:
    return dataclasses.replace(batch, features=None)


def used_schema(features: Shard, rows: NDArray[np.int64]) -> Schema:
    """The schema that these rows would have by themselves."""
    schema, categories = features.schema, dict[int, Any]()
    batches: list[Array] = list(features.batches())
    for feature, names in schema.categories.items():
        codes = np.concatenate([to_host(batch[:, feature]) for batch in batches])[rows]
        used = np.flatnonzero(np.bincount(codes[~np.isnan(codes)].astype(np.intp)))
        if len(used):
            categories[feature] = tuple(names[code] for code in used.tolist())
    types = schema.types and tuple(
        "c" if feature in categories else "float" for feature in range(schema.n_features)
    )
    integer_types = {one: kind for one, kind in schema.integer_types.items() if one in categories}
    return dataclasses.replace(
        schema, types=types, categories=categories, integer_types=integer_types
    )
