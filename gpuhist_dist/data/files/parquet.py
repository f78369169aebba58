"""Parquet files, cut between row groups."""

import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.plan import FilePlan, ReadOptions


def plan_parquet(file: DataFile, options: ReadOptions) -> FilePlan:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    pieces: list[list[int]] = [[]]
    size = 0
    for group in range(metadata.num_row_groups):
        # Encoded sizes say little of memory: a column of few values takes a few bits a row.
        more = 4 * metadata.row_group(group).num_rows * metadata.num_columns
        if pieces[-1] and options.piece_bytes and size + more > options.piece_bytes:
            pieces.append([])
            size = 0
        pieces[-1].append(group)
        size += more
    # pandas and Dask store an index that has no name as a column, which is no feature.
    columns = tuple(
        name
        for name in schema.names
        if not name.startswith(("__index_level_", "__null_dask_index__"))
    )
    if file.table:
        columns = tuple(file.table.schema.names)
    return FilePlan(
        "parquet", columns, tuple(functools.partial(_read, file, groups) for groups in pieces)
    )


def _read(file: DataFile, groups: list[int], wanted: Sequence[str]) -> pa.Table:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        asked = wanted
        if file.table:
            wanted = file.table.stored_names(asked, parquet.schema_arrow.names)
        table = parquet.read_row_groups(groups, list(wanted), use_threads=False)
        # INT96 times have nanoseconds, but 64 bits of those wrap around outside the years 1677 to
        # 2262. So they are kept only for a column in which they agree with the microseconds.
        for name in {c.path for c in parquet.schema if c.physical_type == "INT96"} & set(wanted):
            fine = pq.ParquetFile(stream).read_row_groups(groups, [name], use_threads=False)[name]
            coarse = pc.divide(fine.cast(pa.int64()), 1000)
            gap = pc.abs(pc.subtract(coarse, table[name].cast(pa.int64())))
            if pc.all(pc.less_equal(gap, 1), min_count=0).as_py():
                table = table.set_column(table.column_names.index(name), name, fine)
        if file.table:
            before = range(groups[0] if groups else 0)
            first_row = sum(parquet.metadata.row_group(group).num_rows for group in before)
            return file.table.restore(table, asked, first_row)
    return table.select(list(wanted)).replace_schema_metadata()
