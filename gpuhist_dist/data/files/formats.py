"""Which reader a file needs."""

import dataclasses
import functools
from collections.abc import Sequence

import pyarrow as pa

from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.delimited import plan_delimited
from gpuhist_dist.data.files.libsvm import looks_like_libsvm, plan_libsvm
from gpuhist_dist.data.files.lines import first_lines
from gpuhist_dist.data.files.parquet import plan_parquet
from gpuhist_dist.data.files.plan import FilePlan, Format, Piece, ReadOptions
from gpuhist_dist.errors import DataError

SUFFIXES: dict[str, Format] = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}
LARGE_FILE_BYTES = 2**28


def plan_file(file: DataFile, options: ReadOptions) -> FilePlan:
    """By the options, else by the file's extension, else by its first bytes."""
    form = options.format or SUFFIXES.get(file.suffix)
    if form is None:
        with file.open() as stream:
            form = "parquet" if stream.read(4) == b"PAR1" else None
    if form == "parquet":
        plan = plan_parquet(file, options)
    else:
        lines = first_lines(file, options.encoding)
        sparse = form == "libsvm" or (form is None and looks_like_libsvm(lines))
        plan = (plan_libsvm if sparse else plan_delimited)(file, lines, options)
        if len(plan.pieces) == 1 and file.size > LARGE_FILE_BYTES:
            note = (
                f"{file.path} is read whole by one worker, which takes about five times its "
                "unpacked size in memory; several smaller files, or Parquet, would take less"
            )
            plan = dataclasses.replace(plan, notes=(*plan.notes, note))
    keys = {name: value for name, value in file.keys if name not in plan.columns}
    for name, value in file.keys:
        if keys.get(name, value) != value:
            raise DataError(f"the folders of {file.path} give column {name!r} two values")
    if not keys or plan.format == "libsvm":
        return plan
    pieces = (functools.partial(_with_keys, piece, plan.columns[0], keys) for piece in plan.pieces)
    return dataclasses.replace(
        plan, columns=(*plan.columns, *keys), pieces=tuple(pieces), keys=tuple(keys)
    )


def _with_keys(
    piece: Piece, any_column: str, keys: dict[str, str | None], wanted: Sequence[str]
) -> pa.Table:
    table = piece([name for name in wanted if name not in keys] or [any_column])
    for name, value in keys.items():
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table.select(list(wanted))
