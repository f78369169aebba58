"""A job's result file, which is either written whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from fsspec.implementations.local import LocalFileSystem
from pyarrow import csv

from gpuhist_dist.data.files.locations import locate
from gpuhist_dist.errors import ParameterError, StorageError
from gpuhist_dist.jobs.spec import TABLE_SUFFIXES

DELIMITERS = {".csv": ",", ".tsv": "\t"}
# A spreadsheet would run such a cell as a formula. A signed number is harmless.
FORMULA = r"^[=+\-@\t\r]"
SIGNED_NUMBER = r"^[+-][0-9.]+([eE][+-]?[0-9]+)?$"


class Destination:
    """Made before the work starts, so that a result is never computed with nowhere to go."""

    def __init__(self, location: str, inputs: Iterable[str] = ()) -> None:
        self.location = location
        with self._reporting():
            self._system, self._path = locate(location)
            self._local = isinstance(self._system, LocalFileSystem)
            if self._local:
                self._path = os.path.realpath(self._path)
                if any(os.path.realpath(other) == self._path for other in inputs):
                    raise OSError("it is an input of this job")
            if self._system.exists(self._path) and not self._system.isfile(self._path):
                raise OSError("it is not a regular file")
            trial = self._draft()
            self._system.touch(trial)
            self._system.rm_file(trial)
        self.suffix = PurePosixPath(location).suffix.lower()

    def _draft(self) -> str:
        return f"{self._path.rpartition('/')[0]}/.gpuhist-{secrets.token_hex(8)}.tmp"

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ImportError) as error:
            reason = getattr(error, "strerror", None) or error
            raise StorageError(f"cannot write {self.location}: {reason}") from None

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        draft = self._draft()
        try:
            with self._reporting():
                with self._system.open(draft, "wb") as file:
                    yield file
                    if self._local:
                        file.flush()
                        os.fsync(file.fileno())
                self._system.mv(draft, self._path)
        finally:
            with contextlib.suppress(OSError):
                self._system.rm_file(draft)

    def check_table_format(self) -> None:
        if self.suffix not in TABLE_SUFFIXES:
            raise ParameterError(f"out: {self.location} should end in .csv, .tsv or .parquet")

    def write_tables(self, tables: Iterable[pa.Table]) -> None:
        """One table at a time; there must be at least one."""
        with self.open() as file, contextlib.ExitStack() as closing:
            writer = None
            for table in tables:
                if self.suffix in DELIMITERS:
                    table = _inert(table)
                if writer is None:
                    schema = table.schema
                    writer = closing.enter_context(self._writer(file, schema))
                writer.write_table(table.cast(schema))

    def _writer(self, file: IO[bytes], schema: pa.Schema) -> csv.CSVWriter:
        if self.suffix in DELIMITERS:
            options = csv.WriteOptions(delimiter=DELIMITERS[self.suffix])
            return csv.CSVWriter(file, schema, write_options=options)
        import pyarrow.parquet as pq

        return pq.ParquetWriter(file, schema)


def _inert(table: pa.Table) -> pa.Table:
    for field in table.schema:
        if pa.types.is_nested(field.type):
            raise ParameterError(
                f"column {field.name!r} has type {field.type}, which only a .parquet file can hold"
            )
    columns = [_as_text(cells) if "string" in str(cells.type) else cells for cells in table.columns]
    return pa.table(columns, _as_text(pa.array(table.column_names)).to_pylist())


def _as_text(cells: pa.Array) -> pa.Array:
    cells = cells.cast(pa.string())
    formula = pc.and_not(
        pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, SIGNED_NUMBER)
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)
