"""Delta Lake tables. `deltalake` reads the log, once; the Parquet files are read like any other."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.data.files.data_file import DataFile, natural_order
from gpuhist_dist.errors import DataError
from gpuhist_dist.storage import is_s3

# What a table may ask of its readers, by the names in Delta's protocol.
READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
PHYSICAL_NAME = b"delta.columnMapping.physicalName"
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True, eq=False)
class TableFile:
    """What the log says of one file: how its stored rows become the table's."""

    location: str
    schema: pa.Schema  # the table's, with its partition columns
    physical_names: Mapping[str, str]  # under column mapping, each column's name in the files
    partition: Mapping[str, Any]
    deleted: NDArray[np.int64] = field(repr=False)  # the numbers of rows in the file, ascending

    def stored_names(self, wanted: Sequence[str], in_file: Sequence[str]) -> list[str]:
        """The columns to read. An older file lacks those that were added later."""
        found = (self._stored_name(name, in_file) for name in wanted)
        return [name for name in found if name is not None] or list(in_file[:1])

    def restore(self, stored: pa.Table, wanted: Sequence[str], first_row: int) -> pa.Table:
        """The live rows among `stored`, which begin at `first_row` of the file."""
        if len(deleted := self._deleted_among(first_row, len(stored))):
            live = np.ones(len(stored), bool)
            live[deleted - first_row] = False
            stored = stored.filter(live)
        return pa.table([self._column(stored, name) for name in wanted], list(wanted))

    def n_live(self, first_row: int, n_rows: int) -> int:
        return n_rows - len(self._deleted_among(first_row, n_rows))

    def _deleted_among(self, first_row: int, n_rows: int) -> NDArray[np.int64]:
        start, end = np.searchsorted(self.deleted, [first_row, first_row + n_rows])
        return self.deleted[start:end]

    def _stored_name(self, name: str, in_file: Sequence[str]) -> str | None:
        if name in self.partition:
            return None
        physical = self.physical_names.get(name, name)
        if physical in in_file:
            return physical
        # Delta's names are not case-sensitive.
        return next((other for other in in_file if other.lower() == physical.lower()), None)

    def _column(self, stored: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
        kind = self.schema.field(name).type
        if self.physical_names and "struct<" in str(kind):
            raise DataError(
                f"{self.location}: column {name!r} is a struct under column mapping, "
                "which is not supported"
            )
        if (physical := self._stored_name(name, stored.column_names)) is None:
            return pa.repeat(pa.scalar(self.partition.get(name), kind), len(stored))
        cells = stored[physical]
        if pa.types.is_dictionary(cells.type) and cells.type.value_type == kind:
            return cells
        return cells.cast(kind, safe=not pa.types.is_timestamp(kind))  # Delta has no nanoseconds


def list_table(source: str, system: Any, root: str) -> list[DataFile]:
    """The files of the latest version: folder by folder, and in each as they were added."""
    try:
        import deltalake
    except ImportError:
        raise OSError(
            "it is a Delta Lake table, which needs its extra: pip install '.[delta]' in a clone"
        ) from None
    options = system.delta_options(root) if is_s3(root) else None
    url, log = source, Path(root, "_delta_log")
    if system is None or options:
        url = quote(root, safe=":/") if options else Path(root).resolve().as_uri()
    try:
        if unquote(unquote(url)) != unquote(url):  # it would look in another folder
            raise DataError("deltalake cannot open a path with an escape such as %20 in it")
        if system is None and any(path.is_symlink() for path in (log, *log.rglob("*"))):
            raise DataError("its log is behind a link, which could lead out of its folder")
        return _list(source, system, root, deltalake.DeltaTable(url, storage_options=options))
    except Exception as error:  # deltalake raises built-in exceptions too
        text = " ".join(TERMINAL_CODES.sub("", str(error)).split())
        raise DataError(f"cannot read the Delta Lake table {source}: {text}") from None


def _list(source: str, system: Any, root: str, table: Any) -> list[DataFile]:
    if unknown := set(table.protocol().reader_features or ()) - READER_FEATURES:
        raise DataError(f"its feature {min(unknown)} is not supported")
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    if mapping not in ("none", "name"):
        raise DataError(f"column mapping by {mapping} is not supported")
    fields = pa.schema(table.schema().to_arrow())
    schema = pa.schema((one.name, one.type) for one in fields)
    physical_names = {}
    if mapping == "name":
        physical_names = {one.name: one.metadata[PHYSICAL_NAME].decode() for one in fields}

    added = pa.table(table.get_add_actions())
    needed = {"path", "size_bytes", "modification_time", "partition", "deletion_vector"}
    actions = added.select([name for name in added.column_names if name in needed]).to_pylist()
    if not actions:
        raise DataError(f"version {table.version()} holds no rows")
    for action in actions:
        action["path"] = _relative_path(action["path"])
        if "p" in (action.get("deletion_vector") or {}).values():  # stored at an absolute path
            raise DataError("it has a deletion vector outside its folder, as a shallow clone does")
    actions.sort(key=_order)
    deleted = _deleted_rows(table) if any(a.get("deletion_vector") for a in actions) else {}

    files = []
    for action in actions:
        path, vector = action["path"], action.get("deletion_vector") or {"cardinality": 0}
        rows = deleted.get(path, np.zeros(0, np.int64))
        if len(rows) != vector["cardinality"]:
            raise DataError(f"the deletion vector of {path} does not agree with the log")
        part = TableFile(source, schema, physical_names, action.get("partition") or {}, rows)
        files.append(DataFile(system, f"{root}/{path}", action["size_bytes"], table=part))
    return files


def _relative_path(in_log: str) -> str:
    """A log must not lead out of its folder, which may be all that a job is allowed to read."""
    path = posixpath.normpath(unquote(in_log))
    if re.match(r"/|\.\.(/|$)|[a-zA-Z][\w+.-]*:/", path):
        raise DataError("it has a file outside its folder, as a shallow clone does")
    return path


def _order(action: dict[str, Any]) -> tuple[Any, ...]:
    folder, name = posixpath.split(action["path"])
    return natural_order(folder), action["modification_time"], natural_order(name)


def _deleted_rows(table: Any) -> dict[str, NDArray[np.int64]]:
    root, deleted = unquote(table.table_uri).rstrip("/") + "/", {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for url, live in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            mask = live.values.to_numpy(zero_copy_only=False)
            deleted[unquote(url).removeprefix(root)] = np.flatnonzero(~mask)
    return deleted
