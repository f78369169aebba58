"""Parquet files, cut between row groups."""

import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from gpuhist_dist.data.files.listing import DataFile
from gpuhist_dist.data.files.plan import FilePlan, ReadOptions


def plan_parquet(file: DataFile, options: ReadOptions) -> FilePlan:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    runs: list[list[int]] = [[]]
    size = 0
    for group in range(metadata.num_row_groups):
        # Encoded sizes say little of memory: a column of few values takes a few bits a row.
        more = 4 * metadata.row_group(group).num_rows * metadata.num_columns
        if runs[-1] and options.piece_bytes and size + more > options.piece_bytes:
            runs.append([])
            size = 0
        runs[-1].append(group)
        size += more
    # pandas and Dask store an index that has no name as a column, which is no feature.
    columns = tuple(
        name
        for name in schema.names
        if not name.startswith(("__index_level_", "__null_dask_index__"))
    )
    return FilePlan("parquet", columns, tuple(functools.partial(_read, file, run) for run in runs))


def _read(file: DataFile, groups: list[int], wanted: Sequence[str]) -> pa.Table:
    with file.open() as stream:
        table = pq.ParquetFile(stream).read_row_groups(groups, list(wanted), use_threads=False)
    return table.select(list(wanted)).replace_schema_metadata()
