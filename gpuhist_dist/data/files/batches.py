"""From a piece of a training job's files to batches for its matrices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.data.convert.targets import read_targets
from gpuhist_dist.data.files import labels, libsvm
from gpuhist_dist.data.files.conversion import ColumnConverter, PieceOrigin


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


@dataclass(frozen=True)
class BatchMaker:
    """Makes a piece's training batch and, given a fraction to hold out, its validation batch."""

    converter: ColumnConverter
    roles: ColumnRoles
    width: int
    task: labels.LearningTask
    fraction: float | None

    def targets(self, raw: pa.Table, origin: PieceOrigin) -> dict[str, NDArray[Any]]:
        """For all rows. Several labels make a matrix. A missing label is NaN."""
        roles, columns = self.roles, []
        for label in roles.labels:
            cells = self.converter.column(raw, label, origin, labels.NOT_MISSING_IN_LABELS)
            columns.append(labels.encode_labels(cells, label, self.task.classes, origin))
        targets = {"label": np.column_stack(columns) if len(columns) > 1 else columns[0]}
        kept = labelled(targets)
        for field, name in (("weight", roles.weight), ("qid", roles.query)):
            if name:
                targets[field] = self._target(raw, field, name, kept, origin)
        return targets

    def __call__(self, raw: pa.Table, origin: PieceOrigin) -> tuple[dict[str, Any], ...]:
        roles, targets = self.roles, self.targets(raw, origin)
        kept = labelled(targets)
        splits = [kept]
        if self.fraction:
            keys = targets.get("qid", origin.row_in_all + np.arange(len(raw)))
            held_out = _uniform_hash(keys, self.task.params.seed) < self.fraction
            splits = [kept & ~held_out, kept & held_out]
        table = raw if roles.sparse else self.converter.features(raw, roles.features, origin)
        return tuple(
            {"data": self._rows(table, mask), **{key: all_[mask] for key, all_ in targets.items()}}
            for mask in splits
        )

    def _rows(self, table: pa.Table, mask: NDArray[np.bool_]) -> Any:
        table = table if mask.all() else table.filter(mask)
        return libsvm.sparse_rows(table, self.width) if self.roles.sparse else table

    def _target(
        self, raw: pa.Table, field: str, name: str, kept: NDArray[np.bool_], origin: PieceOrigin
    ) -> NDArray[Any]:
        cells = self.converter.column(raw, name, origin)
        bad = cells.is_null(nan_is_null=True).to_numpy()
        if field == "weight" and pa.types.is_primitive(cells.type):
            bad = bad | (cells.cast(pa.float64(), safe=False).to_numpy() < 0)
        if (bad := bad & kept).any():
            need = "a weight of 0 or more" if field == "weight" else "a query id"
            raise origin.cell_error(raw, name, int(bad.argmax()), f"where it needs {need}")
        found = getattr(read_targets({field: cells.filter(kept)}, int(kept.sum())), field)
        values = np.zeros(len(kept), found.dtype)
        values[kept] = found
        return values


def labelled(targets: dict[str, NDArray[Any]]) -> NDArray[np.bool_]:
    """Which rows have all their labels."""
    missing = np.isnan(targets["label"])
    return ~(missing.any(axis=1) if missing.ndim > 1 else missing)


def _uniform_hash(keys: NDArray[Any], seed: int) -> NDArray[np.float64]:
    """A number in [0, 1) for each key, by SplitMix64, whichever piece it is in."""
    word = np.uint64
    mixed = (keys.view(word) + word(1)) * word(0x9E3779B97F4A7C15)
    mixed ^= word(seed * 0xD1342543DE82EF95 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> word(shift))) * word(factor)
    return (mixed >> word(11)) / 2.0**53
