"""Parquet files, cut between row groups."""

import functools
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuhist_dist.data.files.compression import open_parquet
from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.periods import period_frequency
from gpuhist_dist.data.files.plan import Decode, FilePlan, RawBatch, ReadOptions

# pandas and Dask store an index that has no name as a column, which is no feature.
INDEXES = ("__index_level_", "__null_dask_index__")
TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
MIN_BATCH_ROWS = 1024
BUFFER_BYTES = 2**20


def plan_parquet(file: DataFile, options: ReadOptions) -> FilePlan:
    with open_parquet(file) as stream:
        parquet = _with_footer(file, stream)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    # Encoded sizes say little of memory: a column of few values takes a few bits a row. Two bytes a
    # cell make a piece take about as much memory as one of text does.
    max_rows = max(1, options.piece_bytes // (2 * max(metadata.num_columns, 1)))
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    total = max(sum(sizes), 1)
    pieces, first_group, first_row, n_rows = [], 0, 0, 0
    for group, size in enumerate([*sizes, None]):
        if size is None or (n_rows and n_rows + size > max_rows):
            groups, n_bytes = range(first_group, group), file.size * n_rows // total
            pieces.append(ParquetPiece(file, groups, first_row, n_rows, n_bytes, max_rows))
            first_group, first_row, n_rows = group, first_row + n_rows, 0
        n_rows += size or 0
    schema = file.table.schema if file.table else schema
    return FilePlan(
        "parquet",
        tuple(name for name in schema.names if name and not name.startswith(INDEXES)),
        tuple(pieces),
        notes=(f"{file.path}: left out a column that has no name",) * ("" in schema.names),
        plain_text=[field.name for field in schema if field.type in TEXT],
        has_periods=any(map(period_frequency, schema)),
        n_rows=file.table.n_live(0, first_row) if file.table else first_row,
    )


def _with_footer(file: DataFile, stream: Any) -> pq.ParquetFile:
    """A wide file's footer takes megabytes, so its pieces share one download of it."""
    if file.system is None:
        return pq.ParquetFile(stream)
    lock, fetched = _footer_slot(file.path, file.listed_at)
    with lock:
        fetched[:] = fetched or [pq.ParquetFile(stream).metadata]
    return pq.ParquetFile(stream, metadata=fetched[0])


@functools.lru_cache(maxsize=16)
def _footer_slot(path: str, listed_at: float) -> tuple[Any, list[pq.FileMetaData]]:
    return threading.Lock(), []


@dataclass(frozen=True)
class ParquetPiece:
    file: DataFile
    groups: range
    first_row: int
    n_rows: int
    n_bytes: int
    max_batch_rows: int

    def batches(self, columns: Sequence[str], coded: Collection[str]) -> Iterator[Decode]:
        first_row, delta = self.first_row, self.file.table
        with open_parquet(self.file) as stream:
            for table in self._tables(stream, columns, coded):
                for column in table.columns:
                    if pa.types.is_dictionary(column.type):
                        column.validate(full=True)  # Arrow's reader lets damaged indices through
                n_rows, n_bytes = len(table), self.n_bytes * len(table) // max(self.n_rows, 1)
                table = delta.restore(table, columns, first_row) if delta else table
                yield functools.partial(RawBatch, table.select(list(columns)), n_bytes)
                first_row += n_rows

    def _tables(
        self, stream: Any, columns: Sequence[str], coded: Collection[str]
    ) -> Iterator[pa.Table]:
        footer, groups = _with_footer(self.file, stream), list(self.groups)
        if self.file.table:
            columns = self.file.table.stored_names(columns, footer.schema_arrow.names)
        stored = {column.path: column.physical_type for column in footer.schema}
        int96 = [name for name in columns if stored.get(name) == "INT96"]
        remote = self.file.system is not None
        parquet = pq.ParquetFile(
            stream,
            metadata=footer.metadata,
            read_dictionary=[name for name in coded if name in stored],
            buffer_size=0 if remote else BUFFER_BYTES,
            pre_buffer=remote,  # a few requests, side by side
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
        count = -(-self.n_rows // max(self.max_batch_rows, MIN_BATCH_ROWS))
        if count > 1 and not int96:
            size = -(-self.n_rows // count)
            for batch in parquet.iter_batches(size, groups, columns, use_threads=False):
                yield pa.table(batch)
            return
        table = parquet.read_row_groups(groups, list(columns), use_threads=False)
        # INT96 times have nanoseconds, but 64 bits of those wrap around outside the years 1677 to
        # 2262. So they are kept only for a column in which they agree with the microseconds.
        for name in int96:
            fine = footer.read_row_groups(groups, [name], use_threads=False)[name]
            coarse = pc.divide(fine.cast(pa.int64()), 1000)
            gap = pc.abs(pc.subtract(coarse, table[name].cast(pa.int64())))
            if pc.all(pc.less_equal(gap, 1), min_count=0).as_py():
                table = table.set_column(table.column_names.index(name), name, fine)
        yield table
