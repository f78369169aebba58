"""A job's result file, which is either written whole or not at all."""

import contextlib
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.files.listing import would_read
from gpuhist_dist.errors import ParameterError, StorageError
from gpuhist_dist.jobs.ids import plain_ids
from gpuhist_dist.jobs.spec import TABLE_SUFFIXES, Job
from gpuhist_dist.storage import atomic_writer, canonical, check_writable, write_atomically

DELIMITERS = {".csv": ",", ".tsv": "\t"}
# A spreadsheet would run such a cell as a formula. A signed number is harmless.
FORMULA = r"^[=+\-@\t\r]"
SIGNED_NUMBER = r"^[+-][0-9.]+([eE][+-]?[0-9]+)?$"


class Destination:
    """Made before the work starts, so that a result is never computed with nowhere to go."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.suffix = PurePosixPath(location).suffix.lower()
        check_writable(location)

    def open(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return atomic_writer(self.location)

    def write_booster(self, booster: Booster) -> None:
        self.write_model(booster.save_raw("json" if self.suffix == ".json" else "ubj"))

    def write_model(self, content: bytes | bytearray) -> None:
        """If the location fails after all the training, the model goes to a temporary folder."""
        try:
            write_atomically(self.location, bytes(content))
        except StorageError as error:
            with contextlib.suppress(OSError, StorageError):
                rescued = Path(tempfile.mkdtemp(prefix="gpuhist-"), "model" + self.suffix)
                write_atomically(rescued, bytes(content))
                error = StorageError(f"{error}; the model is in {rescued} instead")
            raise error from None

    def check_table_format(self) -> None:
        if self.suffix not in TABLE_SUFFIXES:
            raise ParameterError(f"out: {self.location} should end in .csv, .tsv or .parquet")

    def write_tables(self, tables: Iterable[pa.Table]) -> None:
        """One table at a time; there must be at least one, and all have its schema."""
        with self.open() as file, contextlib.ExitStack() as closing:
            writer = None
            for table in tables:
                if self.suffix in DELIMITERS:
                    table = _escape_formulas(table)
                if writer is None:
                    writer = closing.enter_context(self._writer(file, table.schema))
                writer.write_table(table)

    def _writer(self, file: IO[bytes], schema: pa.Schema) -> csv.CSVWriter:
        if self.suffix in DELIMITERS:
            options = csv.WriteOptions(delimiter=DELIMITERS[self.suffix])
            return csv.CSVWriter(file, schema, write_options=options)
        import pyarrow.parquet as pq

        # Scores seldom repeat, and trying a dictionary on them takes most of the time of writing.
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        return pq.ParquetWriter(file, schema, use_dictionary=repeating)


def check_output_is_no_input(job: Job) -> None:
    """The output must neither replace an input, nor be read as data when the job is run again."""
    locations = job.locations()
    out = locations.pop("out")
    for field, location in locations.items():
        if canonical(location) == canonical(out):
            raise StorageError(f"cannot write {out}: it is an input of this job")
        if field in ("data", "valid") and would_read(location, out):
            raise StorageError(
                f"cannot write {out}: it would be an input of this job, as part of {location}"
            )


def _escape_formulas(table: pa.Table) -> pa.Table:
    columns = []
    for field, cells in zip(table.schema, table.columns, strict=True):
        cells = plain_ids(cells)
        try:
            if pa.types.is_nested(cells.type):
                raise pa.ArrowInvalid
            if getattr(cells.type, "tz", None):  # the writer fails on a zone that it does not know
                pa.array([0], cells.type).cast(pa.string())
            columns.append(
                _as_text(cells) if re.search("string|binary", str(cells.type)) else cells
            )
        except pa.ArrowException:
            raise ParameterError(
                f"column {field.name!r} has type {field.type}, which only a .parquet file can hold"
            ) from None
    return pa.table(columns, _as_text(pa.array(table.column_names)).to_pylist())


def _as_text(cells: pa.Array) -> pa.Array:
    cells = cells.cast(pa.string())
    formula = pc.and_not(
        pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, SIGNED_NUMBER)
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)
